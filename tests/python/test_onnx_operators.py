"""Each operator against ONNX Runtime, at several sizes from one compile."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from onnx_models import Graph, assert_agrees, counting, floats, make_vm, tensor

SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 90.0, -90.0, np.inf, -np.inf, np.nan], np.float32)


def test_unary(random):
    g = Graph(opset=20)
    x = g.input("x", ["n"])
    positive = g.Abs(x)
    model = g.model(
        *(g.node(op, x) for op in ("Neg", "Exp", "Erf", "Tanh", "Relu", "Sigmoid", "Softplus")),
        *(g.node(op, positive) for op in ("Sqrt", "Log", "Reciprocal", "Identity")),
        g.Gelu(x),
        g.Gelu(x, approximate="tanh"),
        g.LeakyRelu(x),
        g.LeakyRelu(x, alpha=1.5),
    )
    assert_agrees(model, *({"x": 3 * floats(random, n)} for n in (0, 1, 37)))


def test_activations_do_not_overflow():
    g = Graph()
    x = g.input("x", ["n"])
    model = g.model(g.Softplus(x), g.Sigmoid(x), g.Tanh(x), g.IsNaN(x))
    assert_agrees(model, {"x": SPECIAL[:6]}, {"x": np.array([1e4, -1e4, np.nan], np.float32)})


def test_softplus_keeps_the_digits_of_tiny_results():
    g = Graph()
    x = np.linspace(-80, 20, 401, dtype=np.float32)
    got = make_vm(g.model(g.Softplus(g.input("x", ["n"]))))(x)
    np.testing.assert_allclose(got, np.logaddexp(0, x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_arithmetic_and_comparisons(random, dtype):
    g = Graph()
    a, b = g.input("a", ["n", 3], dtype), g.input("b", [3], dtype)
    ops = "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
    model = g.model(*(g.node(op, a, b) for op in ops.split()), g.Max(a), g.Min(b, a, g.Neg(a)))
    divisors = np.array([-3, 2, 5], dtype)
    assert_agrees(model, {"a": random.integers(-7, 8, (11, 3)).astype(dtype), "b": divisors})


def test_logic():
    g = Graph()
    a, b = g.input("a", [2, 1], bool), g.input("b", [2], bool)
    model = g.model(g.And(a, b), g.Or(a, b), g.Xor(a, b), g.Not(a), g.Where(a, [1.0, 2.0], 3.0))
    assert_agrees(model, {"a": np.array([[False], [True]]), "b": np.array([False, True])})


@pytest.mark.parametrize("fmod", [0, 1])
def test_mod_follows_the_right_sign(fmod):
    g = Graph()
    model = g.model(g.Mod(g.input("a", ["n", 1], np.int64), [-4, -1, 3, 4], fmod=fmod))
    assert_agrees(model, {"a": np.arange(-9, 10)[:, np.newaxis]})


def test_pow_and_sum(random):
    g = Graph()
    x = g.input("x", ["n"])
    model = g.model(g.Pow(x, 2.0), g.Pow(x, 3), g.Pow(g.Abs(x), x), g.Sum(x, 1.0, x))
    assert_agrees(model, {"x": floats(random, 19)})


def test_casts():
    g = Graph(opset=19)
    x = g.input("x", ["n"])
    targets = (TensorProto.BOOL, TensorProto.INT8, TensorProto.INT64, TensorProto.DOUBLE)
    casts = [g.Cast(x, to=target) for target in (*targets, TensorProto.FLOAT)]
    model = g.model(*casts, *(g.CastLike(each, x) for each in casts))
    assert_agrees(model, {"x": np.array([-100.9, -1.5, -0.5, 0, 0.5, 2.5, 126.9], np.float32)})


def test_clip_with_inputs():
    g = Graph(opset=13)
    x, low = g.input("x", ["n"]), g.input("low", [])
    model = g.model(g.Clip(x, low, 0.5), g.Clip(x, None, 0.5), g.Clip(x, 2.0, 1.0), g.Clip(x, low))
    assert_agrees(model, {"x": SPECIAL[:8], "low": np.array(-0.5, np.float32)})


def test_clip_with_attributes():
    g = Graph(opset=9)
    x = g.input("x", ["n"])
    assert_agrees(g.model(g.Clip(x, min=-0.5, max=2.0), g.Clip(x, max=0.0)), {"x": SPECIAL[:8]})


def test_dropout_drops_nothing(random):
    g = Graph()
    model = g.model(*g.Dropout(g.input("x", ["n", 2]), 0.5, False, outputs=2))
    assert_agrees(model, {"x": floats(random, 3, 2)})


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare"])
def test_reductions(random, name, opset):
    g = Graph(opset)
    x = g.input("x", ["a", 3, "b"])

    def reduce(axes, **attributes):
        if opset >= (13 if name == "Sum" else 18):
            return g.node(f"Reduce{name}", x, axes, **attributes)
        return g.node(f"Reduce{name}", x, axes=axes, **attributes)

    model = g.model(reduce([-1]), reduce([2, 0], keepdims=0), reduce(None, keepdims=0))
    assert_agrees(model, *({"x": floats(random, *shape)} for shape in [(1, 3, 1), (2, 3, 5)]))


def test_a_mean_of_integers_does_not_wrap():
    g = Graph()
    model = g.model(g.ReduceMean(g.input("x", ["n", 3], np.int32), [1]))
    assert_agrees(model, {"x": np.array([[2**30, 2**30, 2**30 + 7], [-3, -4, -4]], np.int32)})


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("axis", [0, -1])
def test_cumulative_sums(random, dtype, axis):
    g = Graph()
    x = g.input("x", ["a", "b"], dtype)
    model = g.model(*(g.CumSum(x, axis, exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)))
    shapes = [(1, 1), (3, 37), (0, 2), (2, 0)]
    assert_agrees(model, *({"x": (9 * floats(random, *each)).astype(dtype)} for each in shapes))


def test_a_cumulative_sum_is_finite_until_it_meets_infinity():
    g = Graph()
    assert_agrees(g.model(g.CumSum(g.input("x", ["n"]), 0)), {"x": SPECIAL})


def test_reductions_over_no_axes_or_no_elements():
    g = Graph()
    x, none = g.input("x", ["a", "b"]), np.zeros(0, np.int64)
    model = g.model(
        g.ReduceSum(x, none),
        g.ReduceSum(x, none, noop_with_empty_axes=1),
        g.ReduceSum(x, noop_with_empty_axes=1, keepdims=0),
        g.ReduceSumSquare(x, noop_with_empty_axes=1),
        g.ReduceProd(x, [1]),
        g.ReduceMax(x, [1]),
    )
    assert_agrees(model, {"x": counting(2, 3)}, {"x": counting(2, 0)})


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_flattens_only_before_opset_13(random, op, opset):
    g = Graph(opset)
    x = g.input("x", ["a", 3, "b"])
    model = g.model(g.node(op, x), g.node(op, x, axis=0), g.node(op, x, axis=-2))
    assert_agrees(model, {"x": 30 * floats(random, 2, 3, 5)}, {"x": floats(random, 1, 3, 1)})


@pytest.mark.parametrize("axis", [-1, 1])
def test_layer_normalization(random, axis):
    g = Graph()
    x = g.input("x", ["n", 3, 5])
    scale, bias = (floats(random, *(0, 3, 5)[axis:]) for _ in range(2))
    model = g.model(
        g.LayerNormalization(x, scale, axis=axis),
        *g.LayerNormalization(x, scale, bias, axis=axis, epsilon=0.1, outputs=3),
    )
    assert_agrees(model, {"x": 5 + floats(random, 4, 3, 5)})


def test_rms_normalization(random):
    g = Graph(opset=23)
    model = g.model(g.RMSNormalization(g.input("x", ["n", 5]), floats(random, 5), epsilon=0.1))
    assert_agrees(model, {"x": floats(random, 4, 5)})


@pytest.mark.parametrize(
    ("left", "right"),
    [("k", "k"), ("k", "bkn"), ("bmk", "k"), ("mk", "kn"), ("bmk", "kn"), ("b1mk", "ckn")],
)
def test_matmul_of_every_rank(random, left, right):
    g = Graph()
    declared = {"a": left, "b": right}
    operands = [g.input(x, [1 if s == "1" else s for s in shape]) for x, shape in declared.items()]
    runs = []
    for values in [(2, 3, 4, 5, 6), (1, 1, 1, 1, 1), (2, 3, 4, 0, 6), (2, 3, 0, 5, 6)]:
        sizes = dict(zip("bcmkn1", (*values, 1), strict=True))
        runs.append({x: floats(random, *map(sizes.get, shape)) for x, shape in declared.items()})
    model = g.model(g.MatMul(*operands))
    assert_agrees(model, *runs, reference=lambda inputs: [inputs["a"] @ inputs["b"]])


def test_gemm(random):
    g = Graph()
    x, w = g.input("x", ["n", 7]), g.weight(floats(random, 7, 20))
    model = g.model(
        g.Gemm(x, w),
        g.Gemm(x, g.weight(floats(random, 20, 7)), floats(random, 20), transB=1),
        g.Gemm(x, x, floats(random, 7, 1), transA=1, alpha=0.5, beta=-2.0),
        g.Gemm(x, w, np.nan, beta=0.0),
    )
    assert_agrees(model, {"x": floats(random, 1, 7)}, {"x": floats(random, 9, 7)})


def test_gathers_count_negative_indices_from_the_end(random):
    g = Graph()
    x, indices = g.input("x", ["n", 3]), g.input("indices", ["k", 2], np.int32)
    model = g.model(
        g.Gather(x, indices),
        g.Gather(x, indices, axis=-1),
        g.Gather(x, -1, axis=1),
        g.GatherElements(x, indices),
        g.GatherElements(x, indices, axis=1),
    )
    picks = [random.integers(-3, 3, (k, 2), np.int32) for k in (0, 1, 4)]
    assert_agrees(model, *({"x": counting(4, 3), "indices": each} for each in picks))


def test_gather_elements_checks_the_axis_and_not_only_the_buffer():
    g = Graph()
    model = g.model(g.GatherElements(g.input("x", [2, 3]), g.input("i", [2, 1], np.int64), axis=1))
    with pytest.raises(ferrule.InputError, match="index 3 is out of range for an axis of size 3"):
        make_vm(model)(counting(2, 3), np.array([[3], [0]]))


@pytest.mark.parametrize("opset", [11, 13])
def test_axes_as_attribute_or_input(opset):
    g = Graph(opset)

    def apply(op, x, name, values, **rest):
        if opset >= 13:
            return g.node(op, x, values, **rest)
        return g.node(op, x, **{name: values}, **rest)

    x = g.input("x", ["n", 5])
    wide = apply("Unsqueeze", x, "axes", [-1, 0])
    parts = apply("Split", x, "split", [2, 0, 3], axis=-1, outputs=3)
    assert_agrees(g.model(wide, apply("Squeeze", wide, "axes", [3]), *parts), {"x": counting(2, 5)})


def test_even_splits():
    old, new = Graph(opset=13), Graph(opset=18)
    assert_agrees(old.model(*old.Split(old.input("x", ["n"]), outputs=3)), {"x": counting(6)})
    model = new.model(*new.Split(new.input("x", ["n"]), num_outputs=3, outputs=3))
    assert_agrees(model, {"x": counting(6)}, {"x": counting(7)})


def test_rearranging():
    g = Graph()
    x = g.input("x", ["a", 2, "b"])
    model = g.model(
        g.Transpose(x),
        g.Transpose(x, perm=[1, 2, 0]),
        *(g.Flatten(x, axis=axis) for axis in (0, -1, 3)),
        g.Concat(x, g.Neg(x), x, axis=-1),
        g.Tile(x, [2, 1, 3]),
        g.Squeeze(g.ReduceSum(x, [0, 2])),
    )
    assert_agrees(model, *({"x": counting(*shape)} for shape in [(3, 2, 4), (1, 2, 1), (0, 2, 3)]))


def test_tensors_made_from_sizes():
    g = Graph()
    x = g.input("x", ["a", "b"])
    length = g.Gather(g.Shape(x), 1)
    model = g.model(
        g.Shape(x, start=-1),
        g.Shape(x, start=-9, end=1),
        g.Size(x),
        g.ConstantOfShape(g.Shape(x)),
        g.ConstantOfShape(np.zeros(0, np.int64), value=tensor([7], np.int32)),
        g.Range(2, length, 3),
        g.Range(length, -1, -2),
        g.Range(0.5, 2.0, 0.25),
        g.Constant(value_ints=[1, 2]),
        g.Constant(value_float=1.5),
    )
    assert_agrees(model, *({"x": counting(2, n)} for n in (0, 1, 9)))


def test_a_range_of_floats_whose_end_is_barely_past_a_step():
    g = Graph()
    ranges = [(0.0, 0.3, 0.1), (0.0, 1.0, 0.1), (0.0, 2.1, 0.3), (1.0, 1.6, 0.2), (0.7, 0.0, -0.1)]
    assert_agrees(g.model(*(g.Range(*each) for each in ranges)), {})
