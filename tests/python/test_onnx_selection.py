"""Operators that pick elements by their values: on the VM, and on the reference evaluator."""

import numpy as np
import pytest

import ferrule
from ferrule import _compiler
from onnx_models import Graph, assert_agrees, assert_same, counting, floats, make_vm, onnx_runtime


def assert_both_agree(model, *runs, reference=None):
    reference, module = reference or onnx_runtime(model), ferrule.from_onnx(model)
    assert_agrees(model, *runs, reference=reference)
    for inputs in runs:
        results = _compiler.evaluate(module, list(inputs.values()))
        for got, want in zip(results, reference(inputs), strict=True):
            assert_same(got, np.asarray(want))


@pytest.mark.parametrize("rank", [1, 3])
def test_nonzero(random, rank):
    g = Graph()
    model = g.model(g.NonZero(g.input("x", list("abc"[:rank]))))
    choices = np.array([0, -0.0, 2, np.nan], np.float32)
    runs = [{"x": random.choice(choices, random.integers(0, 6, rank))} for _ in range(20)]
    assert_both_agree(model, *runs, reference=lambda inputs: [np.array(inputs["x"].nonzero())])


def test_what_follows_nonzero_fuses(random):
    g = Graph()
    x = g.input("x", ["n", 8])
    found = g.NonZero(g.Greater(g.ReduceSum(x, [1], keepdims=0), 0.0))
    rows = g.Gather(x, g.Squeeze(found, [0]))
    model = g.model(g.Softmax(g.Tanh(g.Mul(rows, 2.0))))
    launches = ferrule.compile(ferrule.from_onnx(model))._native.launches()
    before, after = (ops for _, ops, _ in launches)
    assert "reduce_sum" in before
    assert all(op in after for op in ("gather", "tanh", "exp"))
    assert_agrees(model, *({"x": floats(random, n, 8)} for n in (9, 40)))
    assert make_vm(model)(-np.ones((3, 8), np.float32)).shape == (0, 8)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_compress(random, axis):
    g = Graph()
    model = g.model(g.Compress(g.input("x", ["a", "b"]), g.input("keep", ["k"], bool), axis=axis))
    runs = [{"x": counting(5, 6), "keep": random.random(k) < 0.6} for k in (0, 1, 3, 5)]
    assert_both_agree(model, *runs)
    with pytest.raises(ferrule.InputError, match="index 30 is out of range"):
        make_vm(model)(counting(5, 6), np.arange(31) == 30)


@pytest.mark.parametrize(("dtype", "axis", "largest"), [(np.float32, -1, 1), (np.int64, 0, 0)])
def test_top_k_is_stable(random, dtype, axis, largest):
    g = Graph()
    x, k = g.input("x", ["a", "b"], dtype), g.input("k", [1], np.int64)
    model = g.model(*g.TopK(x, k, axis=axis, largest=largest, outputs=2))

    def reference(inputs):
        order = np.argsort(-inputs["x"] if largest else inputs["x"], axis, kind="stable")
        positions = order.take(range(*inputs["k"]), axis)
        return [np.take_along_axis(inputs["x"], positions, axis), positions]

    cases = [(0, 0), (1, 1), (7, 0), (7, 3), (7, 4), (7, 7), (700, 1), (700, 30)]
    runs = [
        {
            "x": np.moveaxis(random.integers(-40, 40, (n, 2)), 0, axis).astype(dtype, "C"),
            "k": np.array([k]),
        }
        for n, k in cases
    ]
    assert_both_agree(model, *runs, reference=reference)
    vm = make_vm(model)
    for wrong in (-1, 4):
        with pytest.raises(ferrule.InputError, match="TopK"):
            vm(np.zeros((3, 3), dtype), np.array([wrong]))


def test_top_k_puts_nan_above_infinity_and_ties_the_zeros():
    g = Graph(opset=9)
    model = g.model(g.TopK(g.input("x", ["n"]), k=6, outputs=2)[1])
    x = np.array([-0.0, np.inf, 0.0, -np.nan, -np.inf, -1e-45], np.float32)
    assert_both_agree(model, {"x": x}, reference=lambda _: [[3, 1, 0, 2, 5, 4]])


@pytest.mark.parametrize(("axis", "is_sorted"), [(None, 1), (None, 0), (0, 0), (-1, 1)])
def test_unique(random, axis, is_sorted):
    g = Graph()
    model = g.model(*g.Unique(g.input("x", ["a", "b"]), axis=axis, sorted=is_sorted, outputs=4))
    shapes = [(1, 1), (2, 30), (30, 2), (5, 5)]
    runs = [{"x": random.integers(-1, 2, shape).astype(np.float32)} for shape in shapes]
    assert_both_agree(model, *runs)


def test_unique_of_nothing_and_of_nans():
    g = Graph()
    model = g.model(*g.Unique(g.input("x", ["n"]), outputs=4))
    runs = [{"x": np.array(x, np.float32)} for x in ([], [np.nan, 0, np.nan, -0.0, -np.inf])]
    assert_both_agree(
        model, *runs, reference=lambda inputs: np.unique(inputs["x"], True, True, True)
    )


@pytest.mark.parametrize("center_point_box", [0, 1])
def test_non_max_suppression(random, center_point_box):
    g = Graph()
    boxes, scores = g.input("boxes", ["b", "n", 4]), g.input("scores", ["b", "c", "n"])
    limit, overlap = g.input("limit", [1], np.int64), g.input("overlap", [1])
    model = g.model(
        *(
            g.NonMaxSuppression(boxes, scores, *rest, center_point_box=center_point_box)
            for rest in [(), (limit,), (limit, overlap), (limit, overlap, [0.1])]
        )
    )
    runs = [
        {
            "boxes": random.random((b, n, 4), np.float32),
            "scores": floats(random, b, c, n).round(1),
            "limit": np.array([most]),
            "overlap": random.random(1, np.float32) / 2,
        }
        for b, c, n, most in [(1, 1, 0, 5), (1, 1, 1, 5), (2, 3, 40, 4), (2, 2, 40, 2**62)]
    ]
    assert_both_agree(model, *runs)


def test_gather_and_scatter_by_index_tuples():
    g = Graph()
    x, at = g.input("x", [3, "b", "c"]), g.input("at", [3, 2], np.int64)
    rows = g.GatherND(x, at)
    model = g.model(rows, g.GatherND(x, at, batch_dims=1), g.ScatterND(x, at, g.Neg(rows)))
    assert_both_agree(model, {"x": counting(3, 4, 5), "at": np.array([[0, 3], [-1, 0], [1, -2]])})
    with pytest.raises(ferrule.InputError, match="index 4 is out of range for an axis of size 4"):
        make_vm(model)(counting(3, 4, 5), np.array([[0, 4], [0, 0], [0, 0]]))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_scatters_combine_repeated_positions(random, dtype):
    g = Graph()
    x, at = g.input("x", ["a", 3], dtype), g.input("at", ["k", 3], np.int32)
    updates = g.input("updates", ["k", 3], dtype)
    reductions = ["none", "add", "mul", "max", "min"]
    model = g.model(*(g.ScatterElements(x, at, updates, reduction=each) for each in reductions))
    runs = [
        {
            "x": random.integers(-4, 5, (a, 3)).astype(dtype),
            "at": random.integers(-a, a, (k, 3), np.int32),
            "updates": random.integers(-4, 5, (k, 3)).astype(dtype),
        }
        for a, k in [(2, 0), (1, 1), (4, 9)]
    ]
    assert_both_agree(model, *runs)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_running_totals_along_any_axis(random, dtype):
    g = Graph()
    x = g.input("x", ["a", "b", "c"], dtype)
    model = g.model(*(g.CumSum(x, axis) for axis in (0, 1, -1)))
    shapes = [(0, 2, 2), (1, 1, 1), (3, 2, 300)]
    runs = [{"x": random.integers(-(2**31), 2**31, shape).astype(dtype)} for shape in shapes]
    assert_both_agree(
        model,
        *runs,
        reference=lambda inputs: [inputs["x"].cumsum(axis, dtype) for axis in range(3)],
    )


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(upper):
    g = Graph()
    x, k = g.input("x", [2, "n", "m"]), g.input("k", [], np.int64)
    model = g.model(g.Trilu(x, k, upper=upper), g.Trilu(g.Greater(x, 3.0), upper=upper))
    runs = [{"x": counting(2, 3, 4) + 1, "k": np.array(k)} for k in (-9, -1, 0, 2, 9)]
    assert_agrees(model, *runs, {"x": counting(2, 0, 4), "k": np.array(0)})
