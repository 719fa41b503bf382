"""Sequences and optionals: in graphs, through loops, and to and from Python."""

import numpy as np
import pytest

import ferrule
from onnx_models import assert_same, counting, from_text, make_vm, onnx_runtime

PARTS = [counting(2, 3), -counting(1, 3), counting(0, 3), 2 * counting(4, 3)]


def assert_alike(got, want):
    if isinstance(want, list):
        assert isinstance(got, list)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    else:
        assert_same(got, want)


def assert_agrees(text, *runs):
    model = from_text(text)
    vm, reference = make_vm(model), onnx_runtime(model)
    for inputs in runs:
        assert_alike(list(vm.run(inputs)), reference(inputs))


EDITS = """g (seq(float[?,3]) s, int64 i, float[5,3] x) => (n, at, more, fewer, shorter) {
  n = SequenceLength(s)
  at = SequenceAt(s, i)
  more = SequenceInsert(s, x, i)
  fewer = SequenceErase(s, i)
  shorter = SequenceErase(s) }"""


def test_positions_count_from_either_end():
    runs = [{"s": PARTS, "i": np.array(i), "x": counting(5, 3)} for i in range(-4, 4)]
    assert_agrees(EDITS, *runs)


def test_a_position_out_of_range_is_an_error():
    vm = make_vm(from_text(EDITS))
    for parts, position in [(PARTS, 4), (PARTS, -5), ([], 0)]:
        with pytest.raises(ferrule.RunError, match="SequenceAt node 'at'"):
            vm(parts, np.array(position), counting(5, 3))


@pytest.mark.parametrize(
    ("split", "concat"),
    [
        ("<axis = 1, keepdims = 0>(x)", "<axis = -1, new_axis = 1>"),
        ("(x)", "<axis = 1>"),
        ("<keepdims = 0>(x, one)", "<axis = 0>"),
        ("<axis = 0>(x, two)", "<axis = 0>"),
        ("<axis = -1>(x, sizes)", "<axis = 1>"),
    ],
)
def test_split_and_concat(split, concat):
    text = f"""g (float[n,4] x) => (s, y)
      <int64 one = {{1}}, int64 two = {{2}}, int64[2] sizes = {{1, 3}}> {{
      s = SplitToSequence{split}
      y = ConcatFromSequence{concat}(s) }}"""
    assert_agrees(text, {"x": counting(5, 4)}, {"x": counting(1, 4)})


def test_a_loop_fills_a_sequence():
    text = """g (int64 n, float[2] x) => (s, y) <bool go = {1}> {
      none = SequenceEmpty()
      s, y = Loop(n, go, none, x) <body = b (int64 i, bool c, seq(float[?]) a, float[?] v)
                                          => (d, a2, v2) {
        d = Identity(c)
        a2 = SequenceInsert(a, v)
        v2 = Concat<axis = 0>(v, x) }> }"""
    assert_agrees(text, *({"n": np.array(n), "x": counting(2)} for n in (0, 1, 300)))


def test_elements_may_differ_in_rank():
    text = """g (float[n] x, float[n,2] y, int64 i) => (s, z) {
      first = SequenceConstruct(x, x)
      s = SequenceInsert(first, y)
      at = SequenceAt(s, i)
      z = Neg(at) }"""
    assert_agrees(
        text, *({"x": counting(3), "y": counting(3, 2), "i": np.array(i)} for i in (0, 2))
    )


def test_an_input_need_not_give_the_rank_of_its_elements():
    text = "g (seq(float[]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"
    assert_agrees(text, {"s": PARTS}, {"s": [counting(2), counting(3)]})
    with pytest.raises(ferrule.RunError, match="the elements differ in rank"):
        make_vm(from_text(text))([counting(2), counting(2, 2)])


def test_sequence_map():
    text = """g (seq(float[?,3]) s, seq(float[?,3]) t, float[3] bias) => (sums, shapes) {
      sums, shapes = SequenceMap<body = b (float[?,3] u, float[?,3] v, float[3] k)
                                        => (float[?,3] w, int64[2] shape) {
        w = Sum(u, v, k)
        shape = Shape(u) }>(s, t, bias) }"""
    assert_agrees(text, {"s": PARTS, "t": PARTS, "bias": counting(3)})


def test_an_optional_is_none_or_its_element():
    vm = make_vm(
        from_text("""g (optional(float[?]) maybe) => (has, same, opposite) {
          has = OptionalHasElement(maybe)
          same = Identity(maybe)
          opposite = If(has) <
            then_branch = t () => (a) { a = Optional<type = float[?]>() },
            else_branch = e () => (b) { one = Constant<value_floats = [1.0]>()  b = Optional(one) }>
        }""")
    )
    has, same, opposite = vm(counting(3))
    assert (has, same.tolist(), opposite) == (True, [0, 1, 2], None)
    has, same, opposite = vm(None)
    assert (has, same, opposite.tolist()) == (False, None, [1])


def test_a_loop_carries_an_optional_sequence():
    vm = make_vm(
        from_text("""g (int64 n, optional(seq(float[2])) start, float[2] x) => (s, size) {
          s = Loop(n, "", start) <body = b (int64 i, bool c, maybe) => (c, longer) {
            has = OptionalHasElement(maybe)
            old = If(has) <then_branch = t () => (a) { a = OptionalGetElement(maybe) },
                           else_branch = e () => (b) { b = SequenceEmpty() }>
            longer = SequenceInsert(old, x) }>
          size = SequenceLength(s) }""")
    )
    x = counting(2)
    assert_alike(vm(np.array(2), None, x)[0], [x, x])
    assert_alike(vm(np.array(1), [-x], x)[0], [-x, x])
    with pytest.raises(ferrule.RunError, match="the optional has no element"):
        vm(np.array(0), None, x)


def test_the_number_of_parts_may_vary():
    text = "g (float[2,n] x, int32[k] sizes) => (s) { s = SplitToSequence<axis = 1>(x, sizes) }"
    splits = [np.array(each, np.int32) for each in ([2, 0, 3], [5], [1] * 5)]
    assert_agrees(text, *({"x": counting(2, 5), "sizes": sizes} for sizes in splits))
    vm = make_vm(from_text(text))
    for sizes in ([2, 2], [6, -1], [-1, 6], []):
        with pytest.raises(ferrule.InputError, match="SplitToSequence node 's'"):
            vm(counting(2, 5), np.array(sizes, np.int32))


def test_equal_parts_keep_their_size():
    text = """g (int64[n] repeats, float x) => (y) <int64 last = {-1}> {
      count = Shape(repeats)
      ones = ConstantOfShape<value = int64[1] {1}>(count)
      parts = SplitToSequence(repeats, ones)
      shape = SequenceAt(parts, last)
      y = Expand(x, shape) }"""
    x = np.array(7, np.float32)
    assert_agrees(text, *({"repeats": np.array(each), "x": x} for each in ([2], [1, 0, 3])))


@pytest.mark.parametrize("split", ["<keepdims = 0>(x)", "(x, three)", "(x, each)"])
def test_parts_are_read_from_the_tensor_that_was_split(split):
    text = f"""g (float[n,2] x, int64 each, int64 i) => (count, part) <int64 three = {{3}}> {{
      s = SplitToSequence{split}
      count = SequenceLength(s)
      part = SequenceAt(s, i) }}"""
    x, each = counting(7, 2), np.array(2)
    assert_agrees(text, *({"x": x, "each": each, "i": np.array(i)} for i in range(-3, 3)))
    vm = make_vm(from_text(text))
    for rows, position in [(7, 7), (7, -8), (0, 0), (0, -1)]:
        with pytest.raises(ferrule.RunError, match="SequenceAt node 'part'"):
            vm(counting(rows, 2), each, np.array(position))


@pytest.mark.parametrize("operator", ["SequenceAt", "SequenceErase"])
def test_the_last_element(operator):
    text = f"g (seq(float[?,3]) s) => (y) <int64 last = {{-1}}> {{ y = {operator}(s, last) }}"
    assert_agrees(text, {"s": PARTS}, {"s": PARTS[:1]})
    with pytest.raises(ferrule.RunError, match="node 'y', whose sequence may not be empty"):
        make_vm(from_text(text))([])


READS_EARLIER_ELEMENTS = """g (int64 n, int64 extra, float[2] x) => (s, y) {
  none = SequenceEmpty()
  s, y = Loop(n, "", none, x) <body = b (int64 i, bool c, seq(float[2]) a, float[2] v)
                                      => (d, a2, v2) {
    d = Identity(c)
    count = Add(i, extra)
    v2, seen = Loop(count, "", v) <body = inner (int64 j, bool e, float[2] w)
                                          => (f, w2, float[2] element) {
      f = Identity(e)
      element = SequenceAt(a, j)
      w2 = Add(w, element) }>
    a2 = SequenceInsert(a, v2) }> }"""


def test_an_inner_loop_reads_a_sequence_that_begins_empty():
    runs = [{"n": np.array(n), "extra": np.array(0), "x": counting(2)} for n in (0, 1, 4)]
    assert_agrees(READS_EARLIER_ELEMENTS, *runs)
    with pytest.raises(ferrule.RunError, match="SequenceAt node 'element'"):
        make_vm(from_text(READS_EARLIER_ELEMENTS))(np.array(1), np.array(1), counting(2))
