"""Operators that select, cut and join."""

from ferrule._compiler import Expr
from ferrule._errors import ProgramError
from ferrule._onnx.context import Context, Integers, Size, converts, normalize_axis, product

# No axis is this long. Exporters write INT64_MAX for "to the end", and sums with that overflow.
_BEYOND_ANY_AXIS = 2**60


@converts("Concat")
def concat(c: Context, *parts: Expr, axis: int) -> Expr:
    return c.call("concat", *parts, axis=normalize_axis(axis, parts[0].rank))


@converts("Gather")
def gather(c: Context, x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return c.call("gather", x, indices, axis=normalize_axis(axis, x.rank))


@converts("GatherElements")
def gather_elements(c: Context, x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    if indices.rank != x.rank:
        raise ProgramError(f"the indices have rank {indices.rank}, and the data {x.rank}")
    along, shape = normalize_axis(axis, x.rank), c.shape(x)
    offset = c.call("sizes", values=[0], shape=[])
    for each, count in enumerate(c.shape(indices)):
        if each == along:
            # Looking the indices up in 0, 1, ... checks their range and resolves negative ones.
            position = c.call("gather", c.call("iota", size=shape[each]), indices, axis=0)
        else:
            c.require_at_most(count, shape[each])
            position = c.reshape(c.call("iota", size=count), [count, *[1] * (x.rank - each - 1)])
        scaled = c.call("mul", offset, c.call("sizes", values=[shape[each]], shape=[]))
        offset = c.call("add", scaled, position)
    return c.call("gather", c.reshape(x, [product(shape)]), offset, axis=0)


@converts("Slice")
def slice_(
    c: Context,
    x: Expr,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Expr:
    begins, stops = c.sizes(starts, "the starts"), c.sizes(ends, "the ends")
    sliced = c.axes(range(len(begins)) if axes is None else axes, x.rank)
    strides = [1] * len(begins) if steps is None else c.integers(steps, "the steps")
    if not len(begins) == len(stops) == len(sliced) == len(strides):
        raise ProgramError("starts, ends, axes and steps must have one length")
    if 0 in strides:
        raise ProgramError("a step may not be 0")

    ranges: list[tuple[Size, int, Size]] = [(0, 1, size) for size in c.shape(x)]
    for axis, begin, stop, stride in zip(sliced, begins, stops, strides, strict=True):
        ranges[axis] = _resolve_range(c, c.shape(x)[axis], begin, stop, stride)
    return _take_ranges(c, x, ranges)


def _resolve_range(
    c: Context, size: Size, start: Size, end: Size, step: int
) -> tuple[Size, int, Size]:
    """The first position, the step and the count of a slice of an axis of `size`."""
    if step > 0:
        # A start past the end gives an empty slice as it is, and a simpler size than if clamped.
        is_plain = isinstance(start, int) and 0 <= start < _BEYOND_ANY_AXIS
        first = start if is_plain else _clamp_position(c, start, size, 0, size)
        distance = _clamp_position(c, end, size, 0, size) - first
    else:
        first = _clamp_position(c, start, size, 0, size - 1)
        distance = first - _clamp_position(c, end, size, -1, size - 1)
    distance = c.max(distance, 0)
    if abs(step) >= _BEYOND_ANY_AXIS:
        return first, 1, c.min(distance, 1)
    return first, step, c.ceil_div(distance, abs(step))


def _clamp_position(c: Context, position: Size, size: Size, low: Size, high: Size) -> Size:
    """Counts a negative position from the end, then clamps it. If they cross, `high` wins."""
    if isinstance(position, int) and abs(position) >= _BEYOND_ANY_AXIS:
        return high if position > 0 else c.min(low, high)
    is_negative = c.min(c.max(-position, 0), 1)
    return c.min(c.max(position + is_negative * size, low), high)


def _take_ranges(c: Context, x: Expr, ranges: list[tuple[Size, int, Size]]) -> Expr:
    return c.call(
        "slice",
        x,
        starts=[first for first, _, _ in ranges],
        steps=[step for _, step, _ in ranges],
        shape=[count for _, _, count in ranges],
    )


@converts("Split")
def split_(
    c: Context,
    x: Expr,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Expr]:
    along, parts = normalize_axis(axis, x.rank), c.output_count
    total = c.shape(x)[along]
    if split is not None:
        counts = c.sizes(split, "the split")
    elif num_outputs is None:
        counts = [c.floor_div(total, parts)] * parts
    else:
        each = c.ceil_div(total, parts)
        counts = [*[each] * (parts - 1), total - each * (parts - 1)]
    if len(counts) != parts or num_outputs not in (None, parts):
        raise ProgramError(f"it has {parts} outputs for {num_outputs or len(counts)} parts")
    c.require_equal(sum(counts), total)

    ranges: list[tuple[Size, int, Size]] = [(0, 1, size) for size in c.shape(x)]
    results = []
    first: Size = 0
    for count in counts:
        ranges[along] = (first, 1, count)
        results.append(_take_ranges(c, x, ranges))
        first = first + count
    return results
