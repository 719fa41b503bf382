"""Reductions, and the normalisations that are built on them."""

from collections.abc import Callable

from onnx import TensorProto

from ferrule._compiler import Expr
from ferrule._errors import ProgramError
from ferrule._onnx.context import (
    CONVERTERS,
    Context,
    Converter,
    Integers,
    converts,
    normalize_axis,
    number,
)

_Step = Callable[[Context, Expr], Expr]


def _unchanged(_: Context, x: Expr) -> Expr:
    return x


def _square(c: Context, x: Expr) -> Expr:
    return c.call("mul", x, x)


def _widen(c: Context, x: Expr) -> Expr:
    """A sum of 32-bit integers may wrap, though their mean always fits."""
    return c.cast(x, "int64") if x.dtype in ("int32", "uint32") else x


def _reduction(op: str, before: _Step = _unchanged, after: _Step = _unchanged) -> Converter:
    def convert(
        c: Context,
        x: Expr,
        axes: Integers | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Expr:
        reduced = [] if axes is None else sorted(c.axes(axes, x.rank))
        if not reduced and not noop_with_empty_axes:
            reduced = list(range(x.rank))
        result = after(c, c.call(op, before(c, x), axes=reduced) if reduced else before(c, x))
        result = c.cast(result, x.dtype)
        if keepdims or not reduced:
            return result
        return c.reshape(result, [n for axis, n in enumerate(c.shape(x)) if axis not in reduced])

    return convert


def _axes_from(axis: int, x: Expr) -> list[int]:
    return list(range(normalize_axis(axis, x.rank), x.rank))


def _softmax(op: str) -> Converter:
    def convert(c: Context, x: Expr, *, axis: int | None = None) -> Expr:
        if c.opset < 13:  # The input counts as a matrix, whose rows begin at `axis`.
            return c.call(op, x, axes=_axes_from(1 if axis is None else axis, x))
        return c.call(op, x, axes=[normalize_axis(-1 if axis is None else axis, x.rank)])

    return convert


CONVERTERS.update(
    LogSoftmax=_softmax("log_softmax"),
    ReduceL1=_reduction("reduce_sum", before=lambda c, x: c.call("abs", x)),
    ReduceL2=_reduction("reduce_sum", before=_square, after=lambda c, x: c.call("sqrt", x)),
    ReduceMax=_reduction("reduce_max"),
    ReduceMean=_reduction("mean", before=_widen),
    ReduceMin=_reduction("reduce_min"),
    ReduceProd=_reduction("reduce_prod"),
    ReduceSum=_reduction("reduce_sum"),
    ReduceSumSquare=_reduction("reduce_sum", before=_square),
    Softmax=_softmax("softmax"),
)


@converts("CumSum")
def cumulative_sum(
    c: Context, x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0
) -> Expr:
    """Sums each prefix afresh, so the time is quadratic in the length of the axis."""
    axes, shape = c.axes(axis, x.rank), c.shape(x)
    if len(axes) != 1:
        raise ProgramError(f"expected one axis, got {axes}")
    [along] = axes
    positions, trailing = c.shared(c.call("iota", size=shape[along])), [1] * (x.rank - along - 1)
    source = c.reshape(positions, [shape[along], *trailing])
    destination = c.reshape(positions, [shape[along], 1, *trailing])
    pair = (destination, source) if reverse else (source, destination)
    counts = c.call("lt" if exclusive else "le", *pair)
    spread = c.reshape(x, [*shape[:along], 1, *shape[along:]])
    terms = c.call("select", counts, spread, number(0, x.dtype))
    return c.reshape(c.call("reduce_sum", terms, axes=[along + 1]), shape)


@converts("LayerNormalization")
def layer_normalization(
    c: Context,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> list[Expr]:
    _require_float_stash(stash_type)
    axes = _axes_from(axis, x)
    result = c.apply_in_shape("mul", c.call("standardize", x, axes=axes, epsilon=epsilon), scale)
    if bias is not None:
        result = c.apply_in_shape("add", result, bias)
    if c.output_count == 1:
        return [result]
    mean = c.shared(c.call("mean", x, axes=axes))
    deviation = _root_mean_square(c, c.shared(c.call("sub", x, mean)), axes, epsilon)
    inverse = c.call("div", number(1, x.dtype), deviation)
    return [result, c.cast(mean, "float32"), c.cast(inverse, "float32")]


@converts("RMSNormalization")
def rms_normalization(
    c: Context,
    x: Expr,
    scale: Expr,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Expr:
    _require_float_stash(stash_type)
    normalized = c.call("div", x, _root_mean_square(c, x, _axes_from(axis, x), epsilon))
    return c.apply_in_shape("mul", c.cast(normalized, scale.dtype), scale)


def _root_mean_square(c: Context, x: Expr, axes: list[int], epsilon: float) -> Expr:
    mean_square = c.call("mean", _square(c, x), axes=axes)
    return c.call("sqrt", c.call("add", mean_square, number(epsilon, x.dtype)))


def _require_float_stash(stash_type: int) -> None:
    if stash_type != TensorProto.FLOAT:
        raise ProgramError(f"stash_type must be 1 (float), got {stash_type}")
