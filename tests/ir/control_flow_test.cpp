// Branches, functions and data, in the text form and in the evaluator.
#include <gtest/gtest.h>

#include "support/programs.h"
#include "support/random.h"

namespace ferrule::ir {
namespace {

using test::contains;
using test::parse_error;

constexpr std::string_view kEverything = R"(ferrule 1

type Tree = Leaf(f32[?]) | Node(Tree, Forest)
type Forest = Nil | Cons(Tree, Forest)
union Maybe = Nil | just((f32[2], fn(f32[k]) -> (f32[k])))
state %past = present along 0

fn @main(%past: f32[n], %flag: bool[], %t: Tree) -> (present: f32[?], kept: Maybe) {
  %a: f32[m] = match %t {
    Leaf(%w: f32[w]) {
      return %w
    }
    Node(%first, %rest) {
      %ints: i64[1] = sizes(values=[n], shape=[1])
      %s: shape[u] = read_sizes(%ints)
      return broadcast(f32(0), shape=[u])
    }
  }
  %loop = fn(%v: f32[k], %left: shape[i]) -> (f32[?]) {
    %r: f32[r] = if %left {
      check 1 <= i
      %j: shape[i - 1] = shape(dims=[i - 1])
      %longer: f32[l] = %loop(concat(%v, %a, axis=0), %j)
      return %longer
    } else {
      return %v
    }
    return %r
  }
  %count: shape[3] = shape(dims=[3])
  %b: f32[b] = %loop(%past, %count)
  %pair = tuple(%b, %t)
  %c: f32[b], %same = unpack(%pair)
  @nothing(%same)
  %g = closure(@lifted, %count)
  %none = Maybe::Nil
  return %c, %none
}

fn @nothing(%t: Tree) -> () {
  %nil = Forest::Nil
  %forest = Cons(%t, %nil)
  return
}

fn @lifted(%x: shape[3], %y: f32[2*p], %z: shape[p]) -> (y: f32[2*p]) {
  return %y
}
)";

constexpr std::string_view kList = "type List = Nil | Cons(i64[], List)\n";

std::string printed(std::string_view text) { return print(parse(text), {.spans = false}); }

// The results of @main, printed.
std::string run(std::string_view text, const std::vector<std::string_view>& inputs = {}) {
  std::vector<Tensor> tensors;
  for (const std::string_view input : inputs) tensors.push_back(test::tensor_of(input));
  std::vector<std::string> results;
  for (const Tensor& result : evaluate(parse(text), tensors)) results.push_back(print(result));
  return fmt::format("{}", fmt::join(results, " "));
}

TEST(ControlText, PrintsAsItWasRead) {
  EXPECT_EQ(printed(kEverything), kEverything);
  const std::string with_origins = print(parse(kEverything));
  EXPECT_EQ(print(parse(with_origins)), with_origins);
  EXPECT_EQ(printed(print(parse(kEverything), {.types = false})), kEverything);
}

TEST(ControlText, NestedCallsAreBoundAndSizesAreNamed) {
  EXPECT_TRUE(contains(printed(R"(
    fn @main(%x: f32[n]) { %y: f32[3] = neg(@any(%x)); return @two(%y) }
    fn @any(%x: f32[?]) -> (f32[?]) { return %x }
    fn @two(%x: f32[k]) -> (f32[k], f32[?]) { return %x, %x })"),
                       R"(fn @main(%x: f32[n]) -> (output0: f32[3], output1: f32[?]) {
  %any: f32[any.0] = @any(%x)
  %y: f32[any.0] = neg(%any)
  check 3 == any.0
)"));
}

TEST(ControlText, ANameUsedInTwoBlocksBecomesTwoSymbols) {
  const std::string text = printed(R"(
    fn @main() {
      %f = fn(%x: f32[k]) { return iota(size=k) }
      %g = fn(%x: f32[k]) { return iota(size=k + 1) }
      return
    })");
  EXPECT_TRUE(contains(text, "%g = fn(%x: f32[k.1]) -> (i64[k.1 + 1])"));
  EXPECT_EQ(printed(text), text);
}

TEST(ControlText, ErrorsGivePlaceAndCause) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"fn @f(%l: List) { return match %l { Nil { return } } }",
       "26: this match has no arm for Cons"},
      {"fn @f(%l: List) { match %l { Nil { return } Nil {", "45: this variant already has an arm"},
      {"fn @f(%l: List) { match %l { _ { return } _ {", "43: every variant already has an arm"},
      {"fn @f(%l: List) { match %l { Leaf {", "30: List has no such variant"},
      {"fn @f(%l: List) { match %l { Cons(%x) {", "30: this variant has 2 fields, not 1"},
      {"fn @f(%x: f32[]) { match %x {", "26: expected a value of a data type, got f32[]"},
      {"fn @f(%l: List) { if %l {", "22: expected bool[] or shape[n], got List"},
      {"fn @f() { if f32(1) { return } else { return } }", "11: expected bool[], shape[n] or"},
      {"fn @f() { if bool(true) { return } return }", "36: expected 'else'"},
      {"fn @f() { return if bool(true) { return Nil } else { return i8(1) } }",
       "18: no type here can stand for"},
      {"fn @f() { return @g() }", "18: this function is not defined"},
      {"fn @f() { return @f() }", "18: a function must declare its result types"},
      {"fn @f() { %g = fn() { return %g() } }", "30: this variable is not defined"},
      {"fn @f() { return Cons(f32(1), Nil) }", "18: Cons(f32[], List): argument 1: expected i64[]"},
      {"fn @f() { return Conz }", "18: no type has such a variant"},
      {"fn @f(%x: f32[]) { return %x() }", "27: x(): expected a function, got f32[]"},
      {"fn @f() { return neg(unpack(tuple())) }", "22: expected one value, got 0"},
      {"fn @f() { %g = fn() -> (List) { return i8(1) } }", "25: declared as List, but it is i8[]"},
      {"fn @f() { %g = fn(%x: f32[k]) { return } return iota(size=k) }", "59: nothing binds k"},
      {"fn @f(%t: (Tree, List)) { return }", "7: there is no type Tree"},
      {"type A = Nil fn @f() { return Nil }", "31: several types have this variant"},
      {"type A = B(f32[n])", "10: nothing binds n"},
      {"type A = B | B", "14: it is defined twice"},
      {"type List = A", "6: it is defined twice"},
      {"type f32 = A", "6: this name is taken by a built-in type"},
      {"union A = B(i8[], i8[])", "11: a variant of a union has at most one field"},
  };
  for (const auto& [text, message] : cases) {
    const std::string error = parse_error(fmt::format("{}{}", kList, text));
    EXPECT_TRUE(contains(error, fmt::format("model.fir:2:{}", message)));
    EXPECT_TRUE(contains(error, fmt::format("\n  {}\n", text)));
  }
}

TEST(ControlText, LimitsNesting) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"fn @f(%x: ", "("},
      {"fn @f(%x: ", "fn("},
      {"fn @f() { return ", "if "},
      {"fn @f() { return ", "match "},
      {"fn @f() { return ", "Cons("},
      {"fn @f() { return ", "fn() { return "},
      {"fn @f() { return ", "if bool(true) { return } else "},
  };
  for (const auto& [start, piece] : cases) {
    std::string text = fmt::format("{}{}", kList, start);
    for (int i = 0; i < 1000; ++i) text += piece;
    EXPECT_TRUE(contains(parse_error(text), "nesting may not exceed 100"));
  }
}

TEST(ControlText, LimitsTypesThatGrowWithEachBinding) {
  for (const std::string_view value : {"tuple(%{0})", "tuple(%{0}, %{0})", "fn() {{ return %{0} }}",
                                       "fn() {{ return %{0}, %{0} }}"}) {
    std::string text = "fn @f(%0: f32[]) {";
    for (int i = 0; i < 60; ++i)
      text += fmt::format("%{} = {}\n", i + 1, fmt::format(fmt::runtime(value), i));
    EXPECT_TRUE(contains(parse_error(text), "a type may nest 50 deep and have 1000 parts"));
  }
}

TEST(ControlText, NestedDefaultArmsDoNotMultiply) {
  std::string text = "type T = A | B | C fn @main() { %t = C return ";
  for (int i = 0; i < 40; ++i) text += "match %t { A { return i8(0) } _ { return ";
  text += "i8(1)" + std::string(2 * 40 + 1, '}');
  EXPECT_EQ(run(text), "i8(1)");
}

TEST(ControlText, DamagedTextIsRefusedOrReadConsistently) {
  test::Random random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string text(kEverything);
    const int64_t position = random.between(0, std::ssize(text) - 1);
    const std::string piece = text.substr(random.between(0, position), random.between(0, 4));
    text.replace(position, random.between(0, 4), piece);
    std::string once;
    try {
      once = printed(text);
    } catch (const ProgramError&) {
      ++refused;
      continue;
    }
    ASSERT_EQ(printed(once), once);
  }
  EXPECT_GT(refused, 500);
}

TEST(ControlEvaluator, RunsOnlyTheArmThatIsChosen) {
  constexpr std::string_view kText = R"(
    fn @main(%x: i8[n], %at: i64[]) {
      return if lt(%at, i64(0)) { return %x }
        else if eq(%at, i64(9)) { return concat(%x, %x, axis=0) }
        else { return reshape(gather(%x, %at, axis=0), shape=[1]) }
    })";
  EXPECT_EQ(run(kText, {"i8[2](4, 5)", "i64(-7)"}), "i8[2](4, 5)");
  EXPECT_EQ(run(kText, {"i8[2](4, 5)", "i64(9)"}), "i8[4](4, 5, 4, 5)");
  EXPECT_EQ(run(kText, {"i8[2](4, 5)", "i64(1)"}), "i8[1](5)");
}

TEST(ControlEvaluator, ClosuresKeepTheValuesAndSizesOfTheirOwnCall) {
  EXPECT_EQ(run(R"(
    fn @adder(%x: i64[n]) {
      return fn(%y: i64[k]) { return add(%y, add(reduce_sum(%x, axes=[0]), sizes(values=[n], shape=[]))) }
    }
    fn @scale(%by: i64[], %x: i64[n]) { return mul(%by, %x) }
    fn @twice(%f: fn(i64[k]) -> (i64[k]), %x: i64[n]) { return %f(%f(%x)) }
    fn @main() {
      %f, %g = unpack(tuple(@adder(i64[1](10)), @adder(i64[2](100, 100))))
      return @twice(%f, iota(size=2)), %g(iota(size=1)), @twice(closure(@scale, i64(3)), iota(size=3))
    })"),
            "i64[2](22, 23) i64[1](202) i64[3](0, 9, 18)");
}

TEST(ControlEvaluator, FieldsAndDataOpenSizes) {
  EXPECT_EQ(run(R"(
    fn @main(%size: i64[]) {
      %s: shape[n] = read_sizes(%size)
      return @lengths(More(iota(size=n), More(iota(size=1), End)))
    }
    fn @lengths(%l: Vectors) -> (i64[?]) {
      return match %l {
        More(%v: i64[k], %rest) { return concat(@lengths(%rest), sizes(values=[k], shape=[1]), axis=0) }
        _ { return i64[0]() }
      }
    }
    type Vectors = End | More(i64[?], Vectors))",
                {"i64(5)"}),
            "i64[2](1, 5)");
}

// Builds a list of `count` cells by tail calls, and walks it by calls that are not.
std::string walk_list(size_t count, std::string_view walk) {
  return run(fmt::format(R"({}
    fn @build(%left: shape[n], %list: List) -> (List) {{
      return if %left {{ return @build(shape(dims=[n - 1]), Cons(i64(1), %list)) }}
        else {{ return %list }}
    }}
    fn @sum(%list: List) -> (i64[]) {{
      return match %list {{ Nil {{ return i64(0) }} Cons(%x, %rest) {{ return add(%x, @sum(%rest)) }} }}
    }}
    fn @main() {{ %list = @build(shape(dims=[{}]), Nil); return {} }})",
                         kList, count, walk));
}

TEST(ControlEvaluator, TailCallsAndLongListsTakeNoStack) {
  EXPECT_EQ(walk_list(2 * kMaxEvaluationDepth, "i8(1)"), "i8(1)");
}

TEST(ControlEvaluator, OtherCallsNestToAStatedDepth) {
  EXPECT_EQ(walk_list(10'000, "@sum(%list)"), "i64(10000)");
  EXPECT_TRUE(contains(
      test::message_of<ProgramError>([] { walk_list(kMaxEvaluationDepth, "@sum(%list)"); }),
      "calls may nest 100000 deep"));
}

TEST(ControlEvaluator, TakesAndReturnsOnlyTensors) {
  EXPECT_EQ(test::message_of<ProgramError>([] { run("fn @main() { return tuple() }"); }),
            "the evaluator returns only tensors, not ()");
  EXPECT_EQ(
      test::message_of<ProgramError>([] { run("fn @main(%s: shape[n]) { return }", {"i8(1)"}); }),
      "input 's': expected shape[n], got i8[]");
}

}  // namespace
}  // namespace ferrule::ir
