"""Functions, activations and reductions on hard numbers: large, tiny, infinite and NaN."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ferrule
from onnx_models import Graph, assert_agrees, floats, make_vm

HARD = [0, -0.0, 1e-20, -1e-8, 0.5, -1.5, 2.5, 1, -1, 80, -80, 1e20, -1e20, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def onnx_reference(model):
    return lambda inputs: ReferenceEvaluator(model).run(None, inputs)


def softplus(x):
    return np.logaddexp(0, x)


FORMULAS = {
    **{op: getattr(np, op.lower()) for op in ["Sin", "Cos", "Tan", "Sinh", "Cosh"]},
    **{f"A{op}": getattr(np, f"arc{op}") for op in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{op: getattr(np, op.lower()) for op in ["Ceil", "Floor", "Round", "Sign", "IsInf"]},
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Selu": lambda x: 1.05070102 * np.where(x < 0, 1.67326319 * np.expm1(x), x),
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_keep_their_digits_everywhere(random, dtype):
    g = Graph(opset=22)
    x = g.input("x", ["n"], dtype)
    vm = make_vm(g.model(*(g.node(op, x) for op in FORMULAS)))
    x = np.concatenate([HARD, floats(random, 21)]).astype(dtype)
    for (op, formula), got in zip(FORMULAS.items(), vm(x), strict=True):
        want = formula(x.astype(np.float64)).astype(got.dtype)
        np.testing.assert_allclose(got, want, rtol=2e-6, err_msg=op)


def test_activations_with_attributes(random):
    g = Graph()
    x, slope = g.input("x", ["n", 3]), g.input("slope", [3])
    model = g.model(
        g.Celu(x, alpha=2.0),
        g.Elu(x, alpha=0.3),
        g.Selu(x, alpha=2.0, gamma=3.0),
        g.HardSigmoid(x, alpha=0.4, beta=0.3),
        g.HardSwish(x),
        g.PRelu(x, slope),
        g.Shrink(x, bias=1.0, lambd=1.5),
        g.ThresholdedRelu(x, alpha=0.7),
        g.Mean(x, slope, x),
        g.IsInf(g.Div(x, 0.0), detect_negative=0),
    )
    runs = ({"x": 3 * floats(random, n, 3), "slope": floats(random, 3)} for n in (1, 19))
    assert_agrees(model, *runs)


def test_bitwise_operators_and_integer_powers(random):
    g = Graph()
    a, b = g.input("a", ["n"], np.uint32), g.input("b", ["n"], np.uint32)
    base = g.input("base", ["n"], np.int64)
    model = g.model(
        *(g.node(op, a, b) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod")),
        *(g.BitShift(a, b, direction=direction) for direction in ("LEFT", "RIGHT")),
        g.BitwiseNot(base),
        g.Sign(base),
        g.Pow(base, np.int32(5)),
        g.Pow(g.Abs(base), 1.5),
    )
    inputs = {
        "a": random.integers(0, 2**32, 37, np.uint32),
        "b": random.integers(1, 32, 37, np.uint32),
        "base": random.integers(-9, 9, 37),
    }
    assert_agrees(model, inputs)


def test_integer_powers_are_exact():
    g = Graph()
    vm = make_vm(g.model(g.Pow(g.input("a", ["n"], np.int64), g.input("b", ["n"], np.int64))))
    got = vm(np.array([3, -1, 2, 0]), np.array([39, -3, -1, 0]))
    assert got.tolist() == [3**39, -1, 0, 1]


def test_remainders_of_floats():
    g = Graph()
    a, b = g.input("a", ["n", 1]), g.input("b", ["n"])
    x = np.array(HARD, np.float32)
    got = np.array(make_vm(g.model(g.Mod(a, b, fmod=1), g.Mod(a, b)))(x[:, None], x))
    want = np.array([np.fmod(x[:, None], x), np.mod(x[:, None], x)])
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_log_sum_exp_neither_overflows_nor_invents_nan():
    g = Graph()
    vm = make_vm(g.model(g.ReduceLogSumExp(g.input("x", ["a", "b"]), [1], keepdims=0)))
    x = np.array(np.meshgrid(HARD, HARD), np.float32).reshape(2, -1).T
    np.testing.assert_allclose(vm(x), np.logaddexp(*x.T), rtol=1e-6, atol=1e-7)
    assert vm(np.zeros((2, 0), np.float32)).tolist() == [-np.inf, -np.inf]


def test_reductions_through_real_numbers(random):
    g = Graph()
    x, i = g.input("x", ["n", 3]), g.input("i", ["n", 3], np.int32)
    model = g.model(g.ReduceLogSum(g.Abs(x), [0]), g.ReduceLogSumExp(x), g.ReduceL2(i, [1]))
    assert_agrees(
        model, {"x": floats(random, 9, 3), "i": random.integers(-99, 99, (9, 3), np.int32)}
    )


@pytest.mark.parametrize("axis", [0, -1])
def test_positions_of_extremes_break_ties_and_find_nan(random, axis):
    g = Graph()
    x = g.input("x", ["a", "b"])
    model = g.model(
        g.ArgMax(x, axis=axis),
        g.ArgMin(x, axis=axis, keepdims=0),
        g.ArgMax(x, axis=axis, select_last_index=1),
        g.Hardmax(x, axis=axis),
    )
    choices = np.array([-np.inf, 0, 1, np.inf, np.nan], np.float32)
    runs = [
        {"x": random.choice(choices[:count], shape)}
        for count in (1, 3, 5)
        for shape in [(1, 1), (3, 37), (37, 3)]
    ]
    assert_agrees(model, *runs, reference=onnx_reference(model))
    with pytest.raises(ferrule.InputError, match="ArgMax"):
        make_vm(model)(np.zeros((0, 0), np.float32))


def test_hardmax_of_old_opsets_sees_a_matrix(random):
    g = Graph(opset=11)
    assert_agrees(g.model(g.Hardmax(g.input("x", ["a", "b", 3]))), {"x": floats(random, 2, 4, 3)})


def test_a_long_cumulative_sum_does_not_drift():
    g = Graph()
    x = np.full(2_000_000, 0.1, np.float32)
    got = make_vm(g.model(g.CumSum(g.input("x", ["n"]), 0)))(x)
    np.testing.assert_allclose(got, np.cumsum(x, dtype=np.float64), rtol=1e-7)
