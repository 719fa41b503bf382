"""Random programs over symbolic sizes, each value with a NumPy function that computes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

SYMBOLS = ["a", "b", "c"]
MAX_ELEMENTS = 30_000


def _softmax(x, axes):
    e = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return e / e.sum(axes, keepdims=True)


# None of these makes much of a small change in its operand, so errors stay small.
UNARY = {
    "neg({})": np.negative,
    "abs({})": np.abs,
    "tanh({})": np.tanh,
    "relu({})": lambda x: np.maximum(x, 0),
    "sigmoid({})": lambda x: (1 + np.tanh(x / 2)) / 2,
    "mul({}, f32(0.75))": lambda x: x * 0.75,
}
BINARY = {
    "add({}, {})": np.add,
    "sub({}, {})": np.subtract,
    "max({}, {})": np.maximum,
    "mul(tanh({}), tanh({}))": lambda x, y: np.tanh(x) * np.tanh(y),
}
ALONG_AXES = {
    "tanh(mul(reduce_sum({}, axes={}), f32(0.1)))": lambda x, axes: np.tanh(
        x.sum(axes, keepdims=True) * 0.1
    ),
    "max(reduce_max({}, axes={}), f32(-1))": lambda x, axes: x.max(axes, keepdims=True, initial=-1),
    "softmax({}, axes={})": _softmax,
}


@dataclass
class Value:
    name: str
    shape: list[str]  # Python can evaluate each size, given the symbols.
    compute: Callable  # From the symbols and the earlier values, by name.


def size_of(text, symbols):
    return eval(text, {"floordiv": lambda x, y: x // y}, symbols)


def sizes_of(shape, symbols):
    return [size_of(size, symbols) for size in shape]


def spell(items):
    return f"[{', '.join(map(str, items))}]"


class Program:
    def __init__(self, seed, length):
        self.random = np.random.default_rng(seed)
        self.largest = {name: self.pick([3, 7, 18, 35]) for name in SYMBOLS}
        self.parameters = [Value("sizes", SYMBOLS, None)]
        self.values = []
        self.lines = []
        self.values.append(self.parameter([self.size() for _ in range(self.pick([1, 2, 3, 3]))]))
        steps = [self.unary, self.binary, self.binary, self.along_axes, self.along_axes]
        steps += [self.transpose, self.reshape, self.slice, self.concat, self.gather]
        steps += [self.matmul, self.matmul]
        while len(self.lines) < length:
            self.pick(steps)(self.values[-1] if self.chance(0.7) else self.pick(self.values))
        self.results = [self.values[-1], *(v for v in self.values if self.chance(0.15))]

    def text(self):
        parameters = ", ".join(f"%{p.name}: f32{spell(p.shape)}" for p in self.parameters)
        results = ", ".join(f"%{value.name}" for value in self.results)
        return "\n".join([f"fn @main({parameters}) {{", *self.lines, f"return {results}", "}"])

    def run(self, symbols):
        """Random inputs, and the results for them in float64."""
        inputs = {
            p.name: self.random.normal(size=sizes_of(p.shape, symbols)).astype(np.float32)
            for p in self.parameters
        }
        known = {name: array.astype(np.float64) for name, array in inputs.items()}
        for value in self.values:
            if value.compute:
                known[value.name] = value.compute(symbols, known)
        return inputs, [np.asarray(known[value.name]) for value in self.results]

    def pick(self, items):
        return list(items)[self.random.integers(len(items))]

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        return self.pick([*SYMBOLS, *SYMBOLS, "1", "2", "6", "16", "20", "32"])

    def parameter(self, shape):
        shape = [size if size.isalnum() else "1" for size in shape]
        self.parameters.append(Value(f"p{len(self.parameters)}", shape, None))
        return self.parameters[-1]

    def add(self, pattern, operands, shape, function):
        if math.prod(sizes_of(shape, self.largest)) > MAX_ELEMENTS or len(shape) > 5:
            return None
        name = f"v{len(self.lines)}"
        self.lines.append(f"%{name} = " + pattern.format(*(f"%{x.name}" for x in operands)))

        def compute(symbols, known):
            return function(symbols, *(known[x.name] for x in operands))

        self.values.append(Value(name, shape, compute))
        return self.values[-1]

    def unary(self, x):
        pattern = self.pick(UNARY)
        self.add(pattern, [x], x.shape, lambda _, x: UNARY[pattern](x))

    def binary(self, x):
        def joined(y):
            rank = max(len(x.shape), len(y.shape))
            pairs = list(
                zip(*(["1"] * (rank - len(v.shape)) + v.shape for v in (x, y)), strict=True)
            )
            fits = all(p == q or "1" in (p, q) for p, q in pairs)
            return [q if p == "1" else p for p, q in pairs] if fits else None

        y = self.pick([y for y in self.values if joined(y) is not None])
        if self.chance(0.3):
            y = self.parameter([size if self.chance(0.6) else "1" for size in x.shape])
        pattern = self.pick(BINARY)
        self.add(pattern, [y, x], joined(y), lambda _, y, x: BINARY[pattern](y, x))

    def along_axes(self, x):
        rank = len(x.shape)
        axes = (
            (rank - 1,) if self.chance(0.5) else tuple(i for i in range(rank) if self.chance(0.5))
        )
        pattern = self.pick(ALONG_AXES)
        shape = ["1" if i in axes and "reduce" in pattern else s for i, s in enumerate(x.shape)]
        text = pattern.format("{}", spell(axes))
        self.add(text, [x], shape, lambda _, x: ALONG_AXES[pattern](x, axes))

    def transpose(self, x):
        axes = self.random.permutation(len(x.shape)).tolist()
        shape = [x.shape[axis] for axis in axes]
        self.add(f"transpose({{}}, axes={axes})", [x], shape, lambda _, x: x.transpose(axes))

    def reshape(self, x):
        shape = list(x.shape)
        at = self.random.integers(len(shape))
        if shape[at].isdigit() and int(shape[at]) % 2 == 0:
            shape[at : at + 1] = self.random.permutation(["2", str(int(shape[at]) // 2)]).tolist()
        elif at > 0 and self.chance(0.7):
            pair = shape[at - 1 : at + 1]
            shape[at - 1 : at + 1] = (
                [f"({pair[0]})*({pair[1]})"] if self.chance(0.7) else pair[::-1]
            )
        else:
            shape.insert(at, "1")
        text = f"reshape({{}}, shape={spell(shape)})"
        self.add(text, [x], shape, lambda symbols, x: x.reshape(sizes_of(shape, symbols)))

    def slice(self, x):
        at = self.random.integers(len(x.shape))
        step = self.pick([-1, 2, -2])
        starts, steps, shape = ["0"] * len(x.shape), [1] * len(x.shape), list(x.shape)
        starts[at], steps[at] = (f"{shape[at]} - 1" if step < 0 else "0"), step
        if abs(step) == 2:
            shape[at] = f"floordiv({shape[at]} + 1, 2)"
        text = f"slice({{}}, starts={spell(starts)}, steps={steps}, shape={spell(shape)})"
        self.add(text, [x], shape, lambda _, x: x[tuple(slice(None, None, s) for s in steps)])

    def concat(self, x):
        at = self.random.integers(len(x.shape))

        def others(value):
            return len(value.shape), value.shape[:at], value.shape[at + 1 :]

        y = self.pick([y for y in self.values if others(y) == others(x)])
        shape = [f"({s} + {y.shape[at]})" if i == at else s for i, s in enumerate(x.shape)]
        self.add(f"concat({{}}, {{}}, axis={at})", [x, y], shape, lambda _, *xs: np.concat(xs, at))

    def gather(self, x):
        at = self.random.integers(len(x.shape))
        if not x.shape[at].isdigit():
            return
        size = int(x.shape[at])
        positions = self.random.integers(-size, size, self.pick([1, 3, 20])).tolist()
        literal = f"i64[{len(positions)}]({spell(positions)[1:-1]})"
        shape = [*x.shape[:at], str(len(positions)), *x.shape[at + 1 :]]
        self.add(
            f"gather({{}}, {literal}, axis={at})", [x], shape, lambda _, x: x.take(positions, at)
        )

    def matmul(self, x):
        if len(x.shape) < 2:
            return
        *batch, rows, depth = x.shape
        fitting = [y for y in self.values if y.shape[:-1] in ([*batch, depth], [depth])]
        if fitting and self.chance(0.5):
            y = self.pick(fitting)
        elif depth.isalnum():
            y = self.parameter([*(batch if self.chance(0.6) else []), depth, self.size()])
        else:
            return
        shape = [*batch, rows, y.shape[-1]]
        self.add("mul(matmul({}, {}), f32(0.2))", [x, y], shape, lambda _, x, y: x @ y * 0.2)
