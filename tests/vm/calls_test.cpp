// Calls, closures and records, and the limits that stop a run.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/machine.h"

namespace ferrule::vm {
namespace {

using namespace test;
using enum ErrorKind;
using enum Opcode;

const Numbers kNone;
constexpr int64_t kLoop = 1;

// loop(count, carried) returns `carried` if the shape `count` is [0]. Otherwise `step` goes on,
// given a register with the count less one. `main` starts it at the length of its input.
template <typename Step>
SampleProgram counting_down(Step step) {
  SampleProgram loop{.inputs = {{"count", {}}, {"carried", {}}}};
  const int64_t count = loop.size(0, 0);
  loop.emit(kJumpUnlessEqual, {count, 0, 0});
  const size_t target = loop.code.size() - 1;
  loop.finish({1});
  loop.code[target] = std::ssize(loop.code);
  step(loop, loop.shape({loop.compute(kAdd, count, loop.integer(-1))}));

  SampleProgram main{.inputs = {{"x", {'n'}}}, .callees = {loop}};
  const int64_t table = main.new_object();
  main.emit(kLoadWeight, {table, 0});
  main.emit(kCall, {main.new_object(), kLoop, Numbers{0, table}, 0});
  main.finish({table});
  return main;
}

void recurse(SampleProgram& loop, int64_t rest) {
  loop.emit(kCall, {1, kLoop, Numbers{rest, 1}, Numbers{0, 1, rest}});
  loop.finish({1});
}

void build_a_list(SampleProgram& loop, int64_t rest) {
  loop.emit(kMakeRecord, {1, 1, Numbers{rest, 1}});
  loop.emit(kTailCall, {kLoop, Numbers{rest, 1}});
}

TEST(Calls, TailCallsTakeConstantSpace) {
  const SampleProgram direct = counting_down(
      [](SampleProgram& loop, int64_t rest) { loop.emit(kTailCall, {kLoop, Numbers{rest, 1}}); });
  const SampleProgram closed = counting_down([](SampleProgram& loop, int64_t rest) {
    loop.emit(kMakeRecord, {0, kLoop, rest});
    loop.emit(kTailCallClosure, {0, 1});
  });
  EXPECT_NO_THROW(Machine(direct, 1, /*memory_limit=*/1 << 16).run({shaped({10'000'000})}));
  EXPECT_NO_THROW(Machine(closed, 1, /*memory_limit=*/1 << 16).run({shaped({100'000})}));
}

TEST(Calls, RecursionGoesExactlyAsDeepAsStated) {
  Machine machine(counting_down(recurse));
  EXPECT_EQ(machine.error(kResource, {shaped({kMaxCallDepth})}),
            "calls are nested more than 2500000 deep, in 'callee'");
  EXPECT_NO_THROW(machine.run({shaped({kMaxCallDepth - 1})}));
}

TEST(Calls, AMillionCellsAreFreedWithoutRecursion) {
  EXPECT_NO_THROW(Machine(counting_down(build_a_list)).run({shaped({1'000'000})}));
}

TEST(Calls, AClosureTakesItsFieldsAndThenItsArguments) {
  SampleProgram swap{.inputs = {{"a", {}}, {"b", {}}}};
  swap.emit(kMove, {Numbers{0, 1}, Numbers{1, 0}});
  swap.finish({0, 1});
  const auto applying = [&](int64_t function, const Numbers& arguments) {
    SampleProgram main{.inputs = {{"x", {1}}, {"y", {1}}}, .callees = {swap}};
    const int64_t closure = main.new_object();
    main.emit(kMakeRecord, {closure, function, 0});
    main.emit(kCallClosure, {Numbers{0, 1}, closure, arguments, Numbers{0, 1, closure}});
    main.emit(kMakeRecord, {0, 0, Numbers{0, 1}});
    main.emit(kUnpack, {Numbers{0, 1}, 0});
    main.finish({0, 1});
    return Machine(main);
  };
  const std::vector inputs = {vector_of({1}), vector_of({2})};
  const std::vector<Tensor> results = applying(1, {1}).run(inputs);
  EXPECT_EQ(numbers_in(results[0]), Numbers{2});
  EXPECT_EQ(numbers_in(results[1]), Numbers{1});
  EXPECT_TRUE(contains(applying(1, kNone).error(kRun, inputs), "does not match its call"));
  EXPECT_TRUE(contains(applying(2, {1}).error(kRun, inputs), "does not match its call"));
}

TEST(Limits, ObjectsAndFramesCountAgainstTheMemoryLimit) {
  for (const auto step : {recurse, build_a_list}) {
    Machine machine(counting_down(step), 1, /*memory_limit=*/1 << 20);
    for (int round = 0; round < 3; ++round) {
      EXPECT_TRUE(contains(machine.error(kResource, {shaped({100'000})}), "limit is 1048576"));
      EXPECT_NO_THROW(machine.run({shaped({1000})}));
    }
  }
}

TEST(Limits, TheArenaCountsAgainstTheMemoryLimitOnlyOnce) {
  SampleProgram program{.inputs = {{"x", {'n'}}}};
  for (int round = 0; round < 4; ++round) program.allocate(kAllocArena, program.size(0, 0));
  program.finish({});
  Machine machine(program, 1, /*memory_limit=*/1 << 20);
  EXPECT_NO_THROW(machine.run({shaped({100'000})}));
  EXPECT_TRUE(contains(machine.error(kResource, {shaped({140'000})}), "allocate 1120000 bytes"));
}

TEST(Limits, AnEndlessLoopCanBeStopped) {
  SampleProgram program;
  program.emit(kJump, {0});
  Machine machine(program);
  EXPECT_EQ(message_of(kCancelled, [&] { machine.run({}, {.timeout = 0.001}); }),
            "the run did not finish within its timeout of 0.001 s");
  const auto interrupt = [] { throw std::domain_error("interrupted"); };
  EXPECT_THROW(machine.run({}, {.check_interrupt = interrupt}), std::domain_error);
}

}  // namespace
}  // namespace ferrule::vm
