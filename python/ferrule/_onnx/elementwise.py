"""Operators that work on each element separately."""

import numpy as np

from ferrule._compiler import Expr
from ferrule._errors import ProgramError
from ferrule._onnx.context import CONVERTERS, Context, Converter, converts, number
from ferrule._onnx.tensors import to_dtype

_SAME_MEANING = {
    "Abs": "abs",
    "Add": "add",
    "And": "and",
    "Div": "div",
    "Equal": "eq",
    "Erf": "erf",
    "Exp": "exp",
    "IsNaN": "isnan",
    "Less": "lt",
    "LessOrEqual": "le",
    "Log": "log",
    "Mul": "mul",
    "Neg": "neg",
    "Not": "not",
    "Or": "or",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sqrt": "sqrt",
    "Sub": "sub",
    "Tanh": "tanh",
    "Where": "select",
}


def _direct(op: str) -> Converter:
    return lambda c, *operands: c.call(op, *operands)


def _variadic(op: str) -> Converter:
    def convert(c: Context, total: Expr, *rest: Expr) -> Expr:
        for operand in rest:
            total = c.call(op, c.shared(total), operand)
        return total

    return convert


CONVERTERS.update({op_type: _direct(op) for op_type, op in _SAME_MEANING.items()})
CONVERTERS.update(
    Greater=lambda c, a, b: c.call("lt", b, a),
    GreaterOrEqual=lambda c, a, b: c.call("le", b, a),
    Identity=lambda c, x: x,
    Max=_variadic("max"),
    Min=_variadic("min"),
    Reciprocal=lambda c, x: c.call("div", number(1, x.dtype), x),
    Sum=_variadic("add"),
    Xor=lambda c, a, b: c.call("not", c.call("eq", a, b)),
)


@converts("Cast")
def cast(c: Context, x: Expr, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> Expr:
    del saturate, round_mode  # They apply only to 8-bit floats.
    return c.cast(x, to_dtype(to))


@converts("CastLike")
def cast_like(
    c: Context, x: Expr, like: Expr, *, saturate: int = 1, round_mode: bytes = b"up"
) -> Expr:
    del saturate, round_mode
    return c.cast(x, like.dtype)


@converts("Pow")
def power(c: Context, base: Expr, exponent: Expr) -> Expr:
    return c.call("pow", base, c.cast(exponent, base.dtype))


@converts("Mod")
def modulo(c: Context, a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    if a.dtype.startswith("float"):
        raise ProgramError(f"only integers are supported, not {a.dtype}")
    remainder = c.call("sub", a, c.call("mul", c.call("div", a, b), b))
    if fmod:
        return remainder
    # Division rounds toward zero, so the remainder has the sign of a. It should have that of b.
    remainder, zero = c.shared(remainder), number(0, a.dtype)
    wrong_sign = c.call(
        "or",
        c.call("and", c.call("lt", remainder, zero), c.call("lt", zero, b)),
        c.call("and", c.call("lt", zero, remainder), c.call("lt", b, zero)),
    )
    return c.call("select", wrong_sign, c.call("add", remainder, b), remainder)


@converts("Clip")
def clip(
    c: Context, x: Expr, min: Expr | float | None = None, max: Expr | float | None = None
) -> Expr:
    # A bound that is left out is the largest finite number, which infinities are clipped to.
    is_float = x.dtype.startswith("float")
    largest = float(np.finfo(x.dtype if is_float and c.opset >= 11 else np.float32).max)
    for op, given, default in (("max", min, -largest), ("min", max, largest)):
        if isinstance(given, Expr):
            x = c.call(op, x, c.reshape(given, []) if given.rank else given)
        elif given is not None or is_float:
            x = c.call(op, x, number(default if given is None else given, x.dtype))
    return x


@converts("Gelu")
def gelu(c: Context, x: Expr, *, approximate: bytes = b"none") -> Expr:
    if approximate not in (b"none", b"tanh"):
        raise ProgramError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    return c.call("gelu" if approximate == b"none" else "gelu_tanh", x)


@converts("LeakyRelu")
def leaky_relu(c: Context, x: Expr, *, alpha: float = 0.01) -> Expr:
    return c.call("select", c.call("lt", x, number(0, x.dtype)), c.scale(x, alpha), x)


@converts("Softplus")
def softplus(c: Context, x: Expr) -> Expr:
    # max(x, 0) + log(1 + exp(-|x|)), which cannot overflow as log(1 + exp(x)) does.
    tail = c.shared(c.call("exp", c.call("neg", c.call("abs", x))))
    return c.call("add", c.call("relu", x), _log_one_plus(c, tail))


def _log_one_plus(c: Context, x: Expr) -> Expr:
    """For x from 0 to 1. Adds back what rounding drops from 1 + x, which may be all of x."""
    one = number(1, x.dtype)
    rounded = c.shared(c.call("add", x, one))
    dropped = c.call("sub", x, c.call("sub", rounded, one))
    return c.call("add", c.call("log", rounded), c.call("div", dropped, rounded))


@converts("Dropout")
def dropout(
    c: Context,
    x: Expr,
    ratio: Expr | float | None = None,
    training_mode: Expr | None = None,
    *,
    seed: int = 0,
) -> list[Expr]:
    del ratio, seed  # Outside training, nothing is dropped.
    if training_mode is not None and c.symbolic_values(training_mode) != [0]:
        raise ProgramError("training mode is not supported")
    kept = number(1, "bool" if c.opset >= 10 else x.dtype)
    return [x, c.call("broadcast", kept, shape=c.shape(x))]
