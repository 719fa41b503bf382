"""Random programs with branches, loops, closures, data and aliases.

Every tensor is an i32 matrix, so results are exact and no rounding can change a branch. Sizes
differ freely: two matrices meet only through the sum of one.
"""

import itertools
import random
from dataclasses import dataclass, field

ANY = "i32[?, ?]"
FUNCTION = f"fn(i32[p, q]) -> ({ANY})"

PRELUDE = f"""
type List = Nil | Cons({ANY}, List) | Later({FUNCTION}, List)

fn @twice(%f: {FUNCTION}, %x: {ANY}) -> ({ANY}) {{ return %f(%f(%x)) }}

fn @fold(%list: List, %x: {ANY}) -> ({ANY}) {{
  return match %list {{
    Nil {{ return %x }}
    Cons(%head, %rest) {{ return @fold(%rest, sub(%head, reduce_sum(%x, axes=[0, 1]))) }}
    Later(%f, %rest) {{ return %f(@fold(%rest, %x)) }}
  }}
}}
"""


@dataclass
class Block:
    """What is in scope, and the statements so far."""

    tensors: list[str]
    functions: list[str]
    lists: list[str]
    depth: int
    lines: list[str] = field(default_factory=list)

    def nested(self, tensors=(), functions=(), lists=()):
        return Block(
            [*self.tensors, *tensors],
            [*self.functions, *functions],
            [*self.lists, *lists],
            self.depth - 1,
        )

    def returning(self, *values):
        body = "\n".join([*self.lines, f"return {', '.join(values)}"])
        return "{\n  " + body.replace("\n", "\n  ") + "\n}"


class Program:
    def __init__(self, seed, length):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        helper = self.fill(Block(["%x"], [], ["Nil"], depth=1), 2)
        main = self.fill(Block(["%x", "%y"], ["@helper"], ["Nil"], depth=2), length)
        results = [*main.tensors[-3:], self.tensor(main), self.tensor(main)]
        self.text = (
            f"{PRELUDE}\nfn @helper(%x: {ANY}) -> ({ANY}) {helper.returning(helper.tensors[-1])}\n"
            f"\nfn @main(%x: i32[a, b], %y: i32[c, 3]) {main.returning(*results)}\n"
        )

    def fill(self, block, length):
        steps = [self.arithmetic, self.arithmetic, self.grow, self.view, self.resize]
        steps += [self.through_tuple, self.apply, self.cons, self.fold]
        if block.depth:
            steps += [self.branch, self.branch, self.loop, self.loop, self.closure, self.match]
        for _ in range(length):
            self.random.choice(steps)(block)
        return block

    def inner(self, block, **names):
        return self.fill(block.nested(**names), self.random.randrange(4))

    def names(self, count, prefix="%v"):
        return [f"{prefix}{next(self.numbers)}" for _ in range(count)]

    def tensor(self, block):
        """Mostly a recent one, so that little of the program is dead."""
        return self.random.choice(block.tensors[-2:] if self.chance(0.6) else block.tensors)

    def tensors(self, block, count):
        return [self.tensor(block) for _ in range(count)]

    def chance(self, probability):
        return self.random.random() < probability

    def bind(self, block, value, count=1, among=None):
        names = self.names(count)
        block.lines.append(f"{', '.join(names)} = {value}")
        (block.tensors if among is None else among).extend(names)

    def sizes(self, block, tensor):
        (alias,), (rows, columns) = self.names(1), self.names(2, "s")
        block.lines.append(f"{alias}: i32[{rows}, {columns}] = {tensor}")
        return rows, columns

    def total(self, block):
        return f"reduce_sum({self.tensor(block)}, axes=[0, 1])"

    def small_size(self, block, limit):
        """A size below `limit` that depends on data."""
        (shape,), (size,) = self.names(1), self.names(1, "s")
        value = f"cast(abs(rem({self.total(block)}, i32({limit}))), to=i64)"
        block.lines.append(f"{shape}: shape[{size}] = read_sizes({value})")
        return size

    def arithmetic(self, block):
        x = self.tensor(block)
        _, columns = self.sizes(block, x)
        other = self.random.choice([self.total(block), f"cast(iota(size={columns}), to=i32)", x])
        self.bind(block, f"add(mul({x}, i32({self.random.randrange(2, 9)})), {other})")

    def grown(self, block, x):
        axis = self.random.randrange(2)
        return f"concat({x}, add(reduce_sum({x}, axes=[{axis}]), {self.total(block)}), axis={axis})"

    def grow(self, block):
        self.bind(block, self.grown(block, self.tensor(block)))

    def view(self, block):
        x = self.tensor(block)
        rows, columns = self.sizes(block, x)
        views = [
            x,
            f"transpose({x}, axes=[1, 0])",
            f"reshape({x}, shape=[{columns}, {rows}])",
            f"slice({x}, starts=[0, 0], steps=[1, 1], shape=[min({rows}, 2), {columns}])",
        ]
        self.bind(block, self.random.choice(views))

    def resize(self, block):
        size = self.small_size(block, 4)
        self.bind(block, f"add({self.total(block)}, cast(iota(size={size}), to=i32))")

    def through_tuple(self, block):
        self.bind(block, f"unpack(tuple({', '.join(self.tensors(block, 2))}))", 2)

    def apply(self, block):
        if block.functions:
            f, x = self.random.choice(block.functions), self.tensor(block)
            self.bind(block, f"@twice({f}, {x})" if self.chance(0.4) else f"{f}({x})")

    def cons(self, block):
        is_later = block.functions and self.chance(0.3)
        head = self.random.choice(block.functions) if is_later else self.tensor(block)
        cell = f"{'Later' if is_later else 'Cons'}({head}, {block.lists[-1]})"
        self.bind(block, cell, among=block.lists)

    def fold(self, block):
        self.bind(block, f"@fold({block.lists[-1]}, {self.tensor(block)})")

    def condition(self, block):
        if self.chance(0.5):
            return f"eq(rem(reshape({self.total(block)}, shape=[]), i32(2)), i32(0))"
        return f"shape(dims=[mod({self.sizes(block, self.tensor(block))[0]}, 2)])"

    def branch(self, block):
        condition, count = self.condition(block), self.random.randint(1, 2)
        arms = [self.inner(block), self.inner(block)]
        yes, no = (arm.returning(*self.tensors(arm, count)) for arm in arms)
        self.bind(block, f"if {condition} {yes} else {no}", count)

    def match(self, block):
        head, rest = self.names(2)
        arms = [self.inner(block, tensors=[head], lists=[rest]), self.inner(block)]
        cons, other = (arm.returning(self.tensor(arm)) for arm in arms)
        subject = self.random.choice(block.lists[-2:])
        self.bind(block, f"match {subject} {{ Cons({head}, {rest}) {cons} _ {other} }}")

    def closure(self, block):
        (x,) = self.names(1)
        body = self.inner(block, tensors=[x])
        function = f"fn({x}: {ANY}) {body.returning(self.tensor(body))}"
        self.bind(block, function, among=block.functions)
        self.apply(block)

    def loop(self, block):
        """Carries tensors that grow, stay or trade places. The call is usually a tail call."""
        count = self.random.randint(1, 3)
        (loop, left), (trips,), carried = self.names(2), self.names(1, "s"), self.names(count)
        body = self.inner(block, tensors=carried)
        following = [
            self.random.choice(
                [self.grown(body, x), self.tensor(body), self.random.choice(carried)]
            )
            for x in carried
        ]
        self.bind(body, f"{loop}(shape(dims=[{trips} - 1]), {', '.join(following)})", count)
        results = body.tensors[-count:]
        if self.chance(0.2):
            results[0] = f"add({results[0]}, reduce_sum({carried[0]}, axes=[0, 1]))"
        step = block.nested().returning(
            f"if {left} {body.returning(*results)} else {{ return {', '.join(carried)} }}"
        )
        parameters = ", ".join([f"{left}: shape[{trips}]", *(f"{x}: {ANY}" for x in carried)])
        block.lines.append(f"{loop} = fn({parameters}) -> ({', '.join([ANY] * count)}) {step}")
        first = self.small_size(block, 4) if self.chance(0.4) else 3
        initial = ", ".join(self.tensors(block, count))
        self.bind(block, f"{loop}(shape(dims=[{first}]), {initial})", count)
