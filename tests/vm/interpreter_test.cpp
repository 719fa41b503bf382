#include <gtest/gtest.h>

#include <limits>
#include <thread>

#include "support/errors.h"
#include "support/images.h"
#include "vm/signature.h"
#include "vm/virtual_machine.h"

namespace ferrule::vm {
namespace {

using test::contains;
using test::message_of;
using test::SampleProgram;
using enum ErrorKind;
using enum Opcode;

using Numbers = std::vector<int64_t>;

constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

// The registers of the symbols.
constexpr int64_t kN = 0;
constexpr int64_t kM = 1;

class Machine {
 public:
  explicit Machine(const SampleProgram& program, int threads = 1)
      : vm_(std::make_shared<Executable>(program.image()), std::make_shared<ThreadPool>(threads)) {}

  std::vector<Tensor> run(const std::vector<Tensor>& inputs = {}) {
    return vm_.run(vm_.executable().function("main"), inputs);
  }

  std::string error(ErrorKind kind, const std::vector<Tensor>& inputs = {}) {
    return message_of(kind, [&] { run(inputs); });
  }

 private:
  VirtualMachine vm_;
};

Tensor vector_of(const Numbers& numbers) {
  const auto owner = std::make_shared<Numbers>(numbers);
  return {
      ElementType::I64, {std::ssize(numbers)}, reinterpret_cast<std::byte*>(owner->data()), owner};
}

// For programs that read no element.
Tensor shaped(const Numbers& shape) { return {ElementType::I64, shape}; }

Numbers numbers_in(const Tensor& vector) {
  const auto* data = reinterpret_cast<const int64_t*>(vector.data);
  return {data, data + vector.shape.at(0)};
}

Numbers multiples(int64_t step, int64_t count) {
  Numbers numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = i * step;
  return numbers;
}

// Multiplies its input by 2, 3 and 5 in turn, through two arenas.
SampleProgram times_thirty() {
  SampleProgram program{.inputs = {{"x", {'n'}}}};
  const int64_t cycles = program.compute(kMultiply, kN, program.integer(100));
  const int64_t block = program.integer(16);
  const int64_t scratch = program.compute(kMultiply, block, program.integer(8));
  int64_t value = 0;
  for (const auto& [allocator, factor] :
       {std::pair{kAllocArena, 2}, {kAllocArena, 3}, {kAllocStorage, 5}}) {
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
  EXPECT_EQ(viewing(7, 16).error(kRun), "a tensor does not fit its storage");
  EXPECT_EQ(viewing(1, -8).error(kRun), "a tensor does not fit its storage");
  EXPECT_TRUE(contains(viewing(kHighest, 0).error(kResource), "overflows"));
}

TEST(Memory, WhatTheMachineRefusesIsAResourceError) {
  for (const size_t size : {size_t{1} << 62, std::numeric_limits<size_t>::max()}) {
    const std::string message = concatenate("cannot allocate ", size, " bytes");
    EXPECT_EQ(message_of(kResource, [&] { const Pages pages(size); }), message);
    EXPECT_EQ(message_of(kResource, [&] { allocate(size); }), message);
  }
}

}  // namespace
}  // namespace ferrule::vm
