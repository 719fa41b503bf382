"""Seeded property tests of the operators whose result sizes depend on their operands' values."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from onnx_models import Graph, assert_agrees, assert_same, counting, make_vm
from test_onnx_sizes import BOUNDS, INT64, STEPS, onnx_slice


def integers(*values):
    return np.array(values, np.int64)


def with_computed(op, *lengths, rank=2, **attributes):
    """A model of `op` on `x`, and on an int64 input of each of `lengths`."""
    g = Graph(opset=19)
    x = g.input("x", list("abc"[:rank]))
    operands = [g.input(f"v{i}", [length], np.int64) for i, length in enumerate(lengths)]
    results = g.node(op, x, *operands, **attributes)
    return g.model(*([results] if isinstance(results, str) else results))


def test_reshape_resolves_zero_and_minus_one():
    shapes = [(4, 3, 2), (0, 0, 1), (0, -1, 2), (-1, 0, 1), (1, 1, -1), (2, -1, 3)]
    model = with_computed("Reshape", 3)
    assert_agrees(model, *({"x": counting(6, 4), "v0": integers(*each)} for each in shapes))
    assert make_vm(model)(counting(0, 4), integers(0, -1, 2)).shape == (0, 2, 2)
    literal = make_vm(with_computed("Reshape", 2, allowzero=1))
    assert literal(counting(3, 0), integers(0, 7)).shape == (0, 7)


def test_a_reshape_that_does_not_fit_is_an_input_error():
    vm = make_vm(with_computed("Reshape", 3))
    wrong = [(5, 5, 1), (-1, 5, 1), (-1, -1, 24), (-2, -12, 1), (0, 0, 0), (2**20, 2**20, -1)]
    for shape in [*wrong, (2**62, 4, 1)]:
        with pytest.raises(ferrule.InputError, match="Reshape"):
            vm(counting(6, 4), integers(*shape))
    with pytest.raises(ferrule.ResourceError, match="overflows"):
        vm(counting(6, 4), integers(2**40, 2**40, 2**40))
    assert_same(vm(counting(6, 4), integers(2, 3, 4)), counting(2, 3, 4))


def test_the_rank_may_not_depend_on_data():
    with pytest.raises(ferrule.ProgramError, match="the shape must have a constant length, got n"):
        ferrule.from_onnx(with_computed("Reshape", "n"))


def test_expand_tile_and_constant_of_shape():
    g = Graph()
    x, v = g.input("x", ["a", 1]), g.input("v", [2], np.int64)
    model = g.model(g.Expand(x, v), g.Tile(x, v), g.ConstantOfShape(v))
    cases = [(1, 0, 0), (1, 3, 2), (3, 1, 19), (3, 3, 1), (0, 1, 2)]
    assert_agrees(model, *({"x": counting(a, 1), "v": integers(*v)} for a, *v in cases))
    vm = make_vm(model)
    for wrong in [(1, -1), (2, 1)]:
        with pytest.raises(ferrule.InputError, match="Expand"):
            vm(counting(3, 1), integers(*wrong))


def test_slices_with_computed_bounds_and_steps(random):
    vm = make_vm(with_computed("Slice", 1, 1, 1, 1, rank=1))
    for _ in range(1500):
        x = counting(random.integers(9))
        start, end, step = (int(random.choice(each)) for each in (BOUNDS, BOUNDS, STEPS))
        got = vm(x, integers(start), integers(end), integers(0), integers(step))
        assert_same(got, onnx_slice(x, start, end, step))
    with pytest.raises(ferrule.InputError, match=r"step_is_nonzero = 0.*Slice"):
        vm(counting(3), *map(integers, (0, 1, 0, 0)))


@pytest.mark.parametrize("step", [INT64.min, -2, 1, 3, 2**40])
def test_slices_with_computed_bounds_and_a_constant_step(step):
    g = Graph()
    start, end = (g.input(name, [1], np.int64) for name in ("start", "end"))
    vm = make_vm(g.model(g.Slice(g.input("x", ["n"]), start, end, [0], [step])))
    for n, start, end in itertools.product([0, 1, 5], BOUNDS, BOUNDS):
        got = vm(integers(start), integers(end), counting(n))
        assert_same(got, onnx_slice(counting(n), start, end, step))


def test_slices_of_computed_axes():
    model = with_computed("Slice", 2, 2, 2, rank=3)
    fixed = {"x": counting(3, 4, 5), "v0": integers(1, -3), "v1": integers(9, -1)}
    assert_agrees(model, *({**fixed, "v2": integers(*axes)} for axes in [(0, 1), (2, 0), (-2, -1)]))
    vm = make_vm(model)
    for axes, message in [((0, 3), "index 3 is out of range"), ((2, -1), "uses_of_one_axis = 2")]:
        with pytest.raises(ferrule.InputError, match=message):
            vm.run({**fixed, "v2": integers(*axes)})


def test_split():
    model = with_computed("Split", 3, axis=1, outputs=3)
    splits = [(1, 2, 3), (0, 6, 0)]
    assert_agrees(model, *({"x": counting(2, 6), "v0": integers(*each)} for each in splits))
    vm = make_vm(model)
    for wrong in [(1, 2, 4), (7, 0, -1)]:
        with pytest.raises(ferrule.InputError, match="Split"):
            vm(counting(2, 6), integers(*wrong))


def numpy_pad(x, pads, mode):
    pairs = np.reshape(pads, (2, -1)).T
    kept = x[
        tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(pairs, x.shape, strict=True))
    ]
    return np.pad(kept, np.maximum(pairs, 0), mode)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_with_computed_and_constant_amounts(random, mode):
    g = Graph(opset=19)
    x, pads = g.input("x", ["a", "b"]), g.input("pads", [4], np.int64)
    vm = make_vm(g.model(g.Pad(x, pads, mode=mode), g.Pad(x, [0, 7, 2, 1], mode=mode)))
    for _ in range(200):
        pads = random.integers(-2, 9, 4)
        x = 1 + counting(*random.integers(1, 4, 2) - np.minimum(pads, 0).reshape(2, 2).sum(0))
        computed, constant = vm(x, pads)
        assert_same(computed, numpy_pad(x, pads, mode))
        assert_same(constant, numpy_pad(x, [0, 7, 2, 1], mode))
    for wrong in [(-4, 0, 0, 0), (INT64.max, 0, INT64.max, 0)]:
        with pytest.raises(ferrule.InputError, match="Pad"):
            vm(counting(3, 3), integers(*wrong))


def test_pad_with_a_value_and_axes():
    g, old = Graph(), Graph(opset=10)
    x, axes = g.input("x", ["a", "b"]), g.input("axes", [1], np.int64)
    model = g.model(g.Pad(x, [1, 2], 7.0, axes), g.Pad(x, [-1, 3], None, [-1]))
    assert_agrees(model, *({"x": counting(2, 3), "axes": integers(axis)} for axis in (0, -1)))
    model = old.model(old.Pad(old.input("x", ["n"]), pads=[2, 1], value=1.5))
    assert_agrees(model, {"x": counting(0)}, {"x": counting(3)})


def test_an_empty_axis_has_no_edge_to_repeat():
    vm = make_vm(with_computed("Pad", 2, rank=1, mode="edge"))
    assert vm(counting(0), integers(0, 0)).shape == (0,)
    with pytest.raises(ferrule.InputError, match="Pad"):
        vm(counting(0), integers(1, 0))


def range_model(dtype):
    g = Graph()
    return g.model(g.Range(*(g.input(name, [], dtype) for name in ("start", "limit", "delta"))))


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_ranges_of_integers(dtype):
    vm, limits = make_vm(range_model(dtype)), np.iinfo(dtype)
    small = itertools.product([-4, 0, 5], [-4, 0, 1, 5], [-3, -1, 1, 2])
    huge = [(limits.min, limits.max, limits.max), (limits.max, limits.min, limits.min)]
    for bounds in [*small, *huge]:
        assert_same(vm(*(np.array(x, dtype) for x in bounds)), np.array(range(*bounds), dtype))


def test_ranges_of_floats():
    model = range_model(np.float32)
    ranges = [(0, 0.3, 0.1), (0, 2.1, 0.3), (0.7, 0, -0.1), (1, 1, 1), (2, 1, 0.5)]

    def inputs(bounds):
        names = ("start", "limit", "delta")
        return {name: np.array(x, np.float32) for name, x in zip(names, bounds, strict=True)}

    assert_agrees(model, *map(inputs, ranges))
    vm = make_vm(model)
    for endless in [(0, 1, 0), (0, np.inf, 1), (0, np.nan, 1)]:
        with pytest.raises(ferrule.InputError, match="Range"):
            vm.run(inputs(endless))


def test_sizes_through_floats_and_uncertain_divisions():
    g = Graph()
    x, y = g.input("x", ["n"]), g.input("y", ["m"])
    real = g.Cast(g.Shape(x), to=TensorProto.FLOAT)
    root = g.Cast(g.Ceil(g.Sqrt(real)), to=TensorProto.INT64)
    narrow = g.Cast(g.Cast(g.Shape(x), to=TensorProto.INT32), to=TensorProto.INT64)
    sizes = (root, narrow, g.Div(g.Shape(x), g.Shape(y)), g.BitwiseAnd(g.Shape(x), 6))
    model = g.model(*(g.Slice(x, [0], size) for size in sizes))
    assert_agrees(model, *({"x": counting(n), "y": counting(3)} for n in (0, 1, 10)))
