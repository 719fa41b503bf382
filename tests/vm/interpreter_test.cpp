#include <gtest/gtest.h>

#include <limits>
#include <set>
#include <thread>

#include "support/errors.h"
#include "support/machine.h"

namespace ferrule::vm {
namespace {

using namespace test;
using enum ErrorKind;
using enum Opcode;

constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

// The registers of the symbols.
constexpr int64_t kN = 0;
constexpr int64_t kM = 1;

Numbers multiples(int64_t step, int64_t count) {
  Numbers numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = i * step;
  return numbers;
}

// Multiplies its input by 2, 3 and 5 in turn, through the arena and through storage.
SampleProgram times_thirty() {
  SampleProgram program{.inputs = {{"x", {'n'}}}};
  program.emit(kLoadSize, {kN, 0, 0});
  const int64_t cycles = program.compute(kMultiply, kN, program.integer(100));
  const int64_t block = program.integer(16);
  const int64_t scratch = program.compute(kMultiply, block, program.integer(8));
  int64_t value = 0;
  for (const auto& [allocator, factor] :
       {std::pair{kAllocArena, 2}, {kAllocStorage, 3}, {kAllocArena, 5}}) {
    const int64_t next = program.allocate(allocator, kN);
    program.emit(kLaunch, {SampleProgram::kScale, kN, cycles, scratch, Numbers{value, next},
                           Numbers{program.integer(factor), block}});
    value = next;
  }
  program.finish({value});
  return program;
}

// Whether `opcode` takes a and b to `want`, as the program itself checks.
void expect_result(Opcode opcode, int64_t a, int64_t b, int64_t want) {
  SampleProgram program;
  const int64_t got = program.compute(opcode, program.integer(a), program.integer(b));
  program.emit(kRequireEqual, {got, program.integer(want), 0});
  program.finish({});
  EXPECT_NO_THROW(Machine(program).run())
      << opcodes()[static_cast<size_t>(opcode)].name << ' ' << a << ", " << b;
}

TEST(Interpreter, Arithmetic) {
  expect_result(kAdd, 3, -5, -2);
  expect_result(kMultiply, 3, -5, -15);
  expect_result(kMinimum, 3, -5, -5);
  expect_result(kMaximum, 3, -5, 3);
  expect_result(kFloorDivide, 7, 2, 3);
  expect_result(kFloorDivide, -7, 2, -4);
  expect_result(kFloorDivide, -8, 2, -4);
  expect_result(kFloorDivide, 7, 0, 7);
  expect_result(kBroadcast, 1, 0, 0);
  expect_result(kBroadcast, 4, 1, 4);
}

TEST(Interpreter, OverflowIsAnError) {
  for (const Opcode opcode : {kAdd, kMultiply}) {
    SampleProgram program;
    program.compute(opcode, program.integer(kHighest), program.integer(2));
    program.finish({});
    EXPECT_TRUE(contains(Machine(program).error(kResource), "overflows 64 bits"));
  }
}

TEST(Interpreter, AFailedCheckNamesTheInputsBehindIt) {
  const auto checking = [](Opcode opcode) {
    SampleProgram program{.inputs = {{"x", {'n'}}, {"y", {2, 'm'}}}};
    program.emit(kLoadSize, {kN, 0, 0});
    program.emit(kLoadSize, {kM, 1, 1});
    program.emit(opcode, {kN, kM, 0});
    program.finish({});
    return Machine(program);
  };
  const auto sizes = [](int64_t n, int64_t m) { return std::vector{shaped({n}), shaped({2, m})}; };
  EXPECT_EQ(checking(kRequireEqual).error(kInput, sizes(3, 4)),
            "expected n fits m, got n = 3 (axis 0 of input 'x') and m = 4 (axis 1 of input 'y'); "
            "required by /Add");
  EXPECT_NO_THROW(checking(kRequireAtMost).run(sizes(4, 4)));
  EXPECT_THROW(checking(kRequireAtMost).run(sizes(5, 4)), Error);
  EXPECT_NO_THROW(checking(kRequireBroadcast).run(sizes(1, 0)));
  EXPECT_NO_THROW(checking(kRequireBroadcast).run(sizes(4, 1)));
  EXPECT_NO_THROW(checking(kRequireBroadcast).run(sizes(4, 4)));
  EXPECT_THROW(checking(kRequireBroadcast).run(sizes(0, 4)), Error);
}

TEST(Signature, ErrorsSayWhatWasExpectedAndWhatCame) {
  SampleProgram program{.inputs = {{"ids", {2, 'n'}}, {"mask", {'n'}}}};
  program.finish({});
  Machine machine(program);
  const Tensor mask = shaped({7});
  EXPECT_EQ(machine.error(kInput, {mask}), "expected 2 inputs, got 1");
  EXPECT_EQ(machine.error(kInput, {{ElementType::F32, {2, 7}}, mask}),
            "input 'ids': expected int64[2, n], got float32[2, 7]");
  EXPECT_EQ(machine.error(kInput, {mask, mask}),
            "input 'ids': expected int64[2, n], got int64[7], which has rank 1, not 2");
  EXPECT_EQ(machine.error(kInput, {shaped({3, 7}), mask}),
            "input 'ids': expected int64[2, n], got int64[3, 7]");
  EXPECT_EQ(machine.error(kInput, {shaped({2, 0}), mask}),
            "input 'mask': expected int64[n], got int64[7], but n = 0 (axis 1 of input 'ids')");
  EXPECT_TRUE(contains(machine.error(kInput, {shaped({2, kMaxSize + 1}), mask}), "may exceed"));
  EXPECT_NO_THROW(machine.run({shaped({2, 7}), mask}));
}

TEST(Interpreter, ResultsOutliveLaterCallsAndTheMachine) {
  const Numbers lengths = {5, 0, 1, 100'000, 33};
  for (const int threads : {1, 3}) {
    std::vector<Tensor> results;
    {
      Machine machine(times_thirty(), threads);
      for (const int64_t n : lengths)
        results.push_back(machine.run({vector_of(multiples(1, n))})[0]);
    }
    for (size_t i = 0; i < lengths.size(); ++i) {
      EXPECT_EQ(numbers_in(results[i]), multiples(30, lengths[i]));
    }
  }
}

TEST(Interpreter, ManyThreadsMayCallOneMachine) {
  Machine machine(times_thirty(), 2);
  std::vector<std::jthread> callers;
  for (int64_t step = 1; step <= 4; ++step) {
    callers.emplace_back([&machine, step] {
      for (int64_t n = 0; n < 2000; n += 41) {
        EXPECT_EQ(numbers_in(machine.run({vector_of(multiples(step, n))})[0]),
                  multiples(30 * step, n));
      }
    });
  }
}

TEST(Interpreter, AFaultIsReportedAndTheNextCallIsServed) {
  SampleProgram program{.inputs = {{"at", {'n'}}}};
  program.emit(kLoadSize, {kN, 0, 0});
  const int64_t table = program.new_object();
  program.emit(kLoadWeight, {table, 0});
  const int64_t result = program.allocate(kAllocStorage, kN);
  program.emit(kLaunch, {SampleProgram::kLookUp, kN, program.integer(kHighest), program.integer(0),
                         Numbers{table, 0, result}, Numbers{program.integer(3)}});
  program.finish({result});
  Machine machine(program, 2);
  EXPECT_EQ(machine.error(kInput, {vector_of({0, 1, 2, 3})}),
            "index 3 is out of range for an axis of size 3 at /Gather");
  EXPECT_EQ(numbers_in(machine.run({vector_of({2, 0})})[0]), (Numbers{30, 10}));
}

TEST(Interpreter, AViewMustFitItsStorage) {
  const auto viewing = [](int64_t length, int64_t offset) {
    SampleProgram program;
    const int64_t storage = program.new_object();
    program.emit(kAllocStorage, {storage, program.integer(64)});
    program.finish({program.view(storage, {program.integer(length)}, program.integer(offset))});
    return Machine(program);
  };
  EXPECT_EQ(describe(viewing(6, 16).run()[0]), "int64[6]");
  EXPECT_EQ(describe(viewing(0, 64).run()[0]), "int64[0]");
  EXPECT_EQ(viewing(7, 16).error(kRun),
            "the bytecode is faulty: a tensor does not fit its storage");
  EXPECT_EQ(viewing(1, -8).error(kRun),
            "the bytecode is faulty: a tensor does not fit its storage");
  EXPECT_TRUE(contains(viewing(kHighest, 0).error(kResource), "overflows"));
}

TEST(Interpreter, TheWrongKindOfObjectIsAnError) {
  const auto fault = [](Opcode opcode, std::initializer_list<Operand> operands) {
    SampleProgram program{.inputs = {{"x", {'n'}}}};
    program.new_object();
    program.emit(opcode, operands);
    program.finish({});
    return Machine(program).error(kRun, {vector_of({1, 2})});
  };
  EXPECT_EQ(fault(kLoadTag, {0, 0}), "the bytecode is faulty: expected a record, got a tensor");
  EXPECT_TRUE(contains(fault(kLoadSize, {0, 1, 0}), "got an empty register"));
  EXPECT_TRUE(contains(fault(kLoadSize, {0, 0, 1}), "an axis is out of range"));
  EXPECT_TRUE(contains(fault(kLoadTruth, {0, 0}), "not one bool"));
  EXPECT_TRUE(contains(fault(kView, {1, 0, 0, 0, 0}), "expected storage"));
  EXPECT_TRUE(contains(fault(kUnpack, {1, 0}), "expected a record"));
  EXPECT_TRUE(contains(fault(kTailCallClosure, {0, 0}), "expected a record"));
  EXPECT_TRUE(contains(fault(kLaunch, {0, 0, 0, 0, 1, 0}), "expected a tensor"));
  EXPECT_TRUE(contains(fault(kBuiltin, {SampleProgram::kAppend, 1, 0, 0}), "too few operands"));
}

TEST(Interpreter, ResultsShareNoMemory) {
  SampleProgram program{.inputs = {{"x", {'n'}}}};
  const int64_t table = program.new_object();
  program.emit(kLoadWeight, {table, 0});
  const int64_t fresh = program.allocate(kAllocStorage, program.integer(2));
  program.finish({0, table, table, fresh, fresh});
  const Tensor input = vector_of({1, 2});
  const std::vector<Tensor> results = Machine(program).run({input});
  std::set<const std::byte*> addresses = {input.data};
  for (const Tensor& result : results) EXPECT_TRUE(addresses.insert(result.data).second);
  EXPECT_EQ(numbers_in(results[0]), (Numbers{1, 2}));
  EXPECT_EQ(numbers_in(results[2]), (Numbers{10, 20, 30}));
}

// Doubles its input, and then triples that into memory that it may take from the doubled tensor.
TEST(Interpreter, StorageIsReusedOnlyIfNothingElseHoldsIt) {
  const auto doubled_afterwards = [](bool keep_an_alias) {
    SampleProgram program{.inputs = {{"x", {'n'}}}};
    const int64_t n = program.size(0, 0);
    const int64_t one = program.integer(1);
    const auto scale = [&](int64_t from, int64_t to, int64_t factor) {
      program.emit(kLaunch, {SampleProgram::kScale, n, one, program.integer(8), Numbers{from, to},
                             Numbers{program.integer(factor), one}});
    };
    const int64_t storage = program.new_object();
    const int64_t bytes = program.compute(kMultiply, n, program.integer(8));
    program.emit(kReuseStorage, {storage, 0, bytes});  // An input is never written.
    const int64_t doubled = program.view(storage, {n}, program.integer(0));
    scale(0, doubled, 2);
    program.emit(kDrop, {storage});
    if (keep_an_alias) program.emit(kMove, {program.new_object(), doubled});
    program.emit(kReuseStorage, {storage, doubled, bytes});
    scale(doubled, program.view(storage, {n}, program.integer(0)), 3);
    program.finish({doubled});
    const Tensor input = vector_of({1, 2});
    const Numbers result = numbers_in(Machine(program).run({input})[0]);
    EXPECT_EQ(numbers_in(input), (Numbers{1, 2}));
    return result;
  };
  EXPECT_EQ(doubled_afterwards(true), (Numbers{2, 4}));
  EXPECT_EQ(doubled_afterwards(false), (Numbers{6, 12}));
}

}  // namespace
}  // namespace ferrule::vm
