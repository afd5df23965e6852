"""LLVM text for a function that the thread pool runs, from loops and branches that carry their values in registers.

LLVM's optimiser is not run, so a variable in a stack slot would stay there. Hence the `phi`s.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

SIGNATURE = "void {}(ptr %words, i64 %begin, i64 %end, ptr %scratch) nounwind"
BITS = {"i1": 1, "i32": 32, "i64": 64, "float": 32, "double": 64}

Values = Sequence["Value"]


def _type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Value:
    """A number or a vector. Operators emit instructions, and integers are signed."""

    def __init__(self, routine: Routine, element: str, lanes: int, name: str) -> None:
        self.routine, self.element, self.lanes, self.name = routine, element, lanes, name
        self.type, self.is_float = _type(element, lanes), element in ("float", "double")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def apply(self, operation: str, other: Value | int, element: str | None = None) -> Value:
        text = f"{operation} {self}, {other.name if isinstance(other, Value) else other}"
        return self.routine.emit(element or self.element, self.lanes, text)

    def __add__(self, other: Value | int) -> Value:
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Value | int) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Value | int) -> Value:
        return self.apply("fmul" if self.is_float else "mul", other)

    def __floordiv__(self, other: Value | int) -> Value:
        return self.apply("udiv", other)

    def __and__(self, other: Value | int) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.apply("or", other)

    def test(self, relation: str, other: Value | int) -> Value:
        return self.apply(f"icmp {relation}", other, "i1")

    def select(self, if_true: Value, if_false: Value) -> Value:
        return self.routine.emit(if_true.element, if_true.lanes, f"select {self}, {if_true}, {if_false}")

    def at_most(self, other: Value) -> Value:
        return self.test("slt", other).select(self, other)

    def at_least(self, other: Value) -> Value:
        return self.test("sgt", other).select(self, other)

    def to(self, element: str) -> Value:
        if element == self.element:
            return self
        narrowing, widening = ("fptrunc", "fpext") if self.is_float else ("trunc", "sext")
        operation = widening if BITS[element] > BITS[self.element] else narrowing
        return self.routine.emit(element, self.lanes, f"{operation} {self} to {_type(element, self.lanes)}")

    def pick(self, lanes: Sequence[int]) -> Value:
        chosen = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {self}, {self.type} poison, <{len(lanes)} x i32> <{chosen}>"
        return self.routine.emit(self.element, len(lanes), text)

    def spread(self, lanes: int) -> Value:
        if lanes == 1:
            return self
        first = f"insertelement {_type(self.element, lanes)} poison, {self}, i32 0"
        return self.routine.emit(self.element, lanes, first).pick([0] * lanes)


class Memory:
    """Elements of one type, from an address on."""

    def __init__(self, routine: Routine, element: str, address: Value) -> None:
        self.routine, self.element, self.address = routine, element, address

    def __add__(self, offset: Value | int) -> Memory:
        text = f"getelementptr {self.element}, {self.address}, {self.routine.integer(offset)}"
        return Memory(self.routine, self.element, self.routine.emit("ptr", 1, text))

    def load(self, lanes: int = 1) -> Value:
        return self.routine.emit(self.element, lanes, f"load {_type(self.element, lanes)}, {self.address}, align 4")

    def store(self, value: Value) -> None:
        self.routine.lines.append(f"store {value}, {self.address}, align 4")

    def clear(self, count: Value) -> None:
        size = count * (BITS[self.element] // 8)
        self.routine.call("void", "memset.p0.i64", str(self.address), "i8 0", str(size), "i1 false")


class Routine:
    """Its arguments are words: addresses, and then sizes, so that one function serves for all sizes."""

    def __init__(self) -> None:
        self.lines, self._block = ["entry:"], "entry"
        self.declarations: dict[str, None] = {}
        self._names, self._words = itertools.count(), itertools.count()
        self.begin, self.end = Value(self, "i64", 1, "%begin"), Value(self, "i64", 1, "%end")

    def text(self) -> str:
        return "\n".join([*self.lines, "ret void"])

    def emit(self, element: str, lanes: int, instruction: str) -> Value:
        value = Value(self, element, lanes, f"%v{next(self._names)}")
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def call(self, result: str, intrinsic: str, *args: str) -> Any:
        self.declarations[f"declare {result} @llvm.{intrinsic}({', '.join(arg.split()[0] for arg in args)})"] = None
        text = f"call {result} @llvm.{intrinsic}({', '.join(args)})"
        return self.lines.append(text) if result == "void" else self.emit(result, 1, text)

    def integer(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self, "i64", 1, str(value))

    def zero(self, element: str, lanes: int = 1) -> Value:
        return Value(self, element, lanes, "zeroinitializer")

    def _word(self, element: str) -> Value:
        place = self.emit("ptr", 1, f"getelementptr ptr, ptr %words, i64 {next(self._words)}")
        return self.emit(element, 1, f"load {element}, {place}")

    def arrays(self, *elements: str) -> list[Memory]:
        return [Memory(self, element, self._word("ptr")) for element in elements]

    def sizes(self, count: int) -> list[Value]:
        return [self._word("i64") for _ in range(count)]

    def _labels(self, count: int) -> list[str]:
        return [f"block{next(self._names)}" for _ in range(count)]

    def _go(self, jump: str, next_block: str) -> str:
        """End this block, whose label is returned, and start another."""
        ended, self._block = self._block, next_block
        self.lines += [f"br {jump}", f"{next_block}:"]
        return ended

    def repeat(self, init: Values, test: Callable[..., Value], step: Callable[..., Values]) -> list[Value]:
        """`while test(*state): state = step(*state)`."""
        body, after = self._labels(2)
        before, first = self._go(f"{test(*init)}, label %{body}, label %{after}", body), len(self.lines)
        following = step(*[self.emit(x.element, x.lanes, f"phi {x.type} [{x.name}, %{before}]") for x in init])
        last = self._go(f"{test(*following)}, label %{body}, label %{after}", after)
        for line, x in enumerate(following, first):
            self.lines[line] += f", [{x.name}, %{last}]"
        return self._merged(init, before, following, last)

    def _merged(self, ours: Values, one: str, theirs: Values, other: str) -> list[Value]:
        return [
            self.emit(x.element, x.lanes, f"phi {x.type} [{x.name}, %{one}], [{y.name}, %{other}]")
            for x, y in zip(ours, theirs, strict=True)
        ]

    def fold(
        self, start: Value | int, stop: Value | int, init: Values, body: Callable[..., Any], by: int = 1
    ) -> list[Value]:
        """`for n in range(start, stop, by): state = body(n, *state)`."""

        def step(n: Value, *state: Value) -> Values:
            following = body(n, *state) or ()
            return [n + by, *following]

        return self.repeat([self.integer(start), *init], lambda n, *_: n.test("slt", stop), step)[1:]

    def choose(self, test: Value, usual: Callable[[], Any], otherwise: Callable[[], Any]) -> list[Value]:
        """The values that one of two functions gives. The first is laid out as the likely one."""
        first, second, after = self._labels(3)
        self._go(f'{test}, label %{first}, label %{second}, !prof !{{!"branch_weights", i32 20, i32 1}}', first)
        ours, one = usual() or (), self._go(f"label %{after}", second)
        theirs, other = otherwise() or (), self._go(f"label %{after}", after)
        return self._merged(ours, one, theirs, other)

    def when(self, test: Value, usual: Callable[[], None]) -> None:
        self.choose(test, usual, lambda: None)

    @contextmanager
    def seldom(self, test: Value) -> Iterator[None]:
        inside, after = self._labels(2)
        self._go(f'{test}, label %{inside}, label %{after}, !prof !{{!"branch_weights", i32 1, i32 50}}', inside)
        yield
        self._go(f"label %{after}", after)

    def each_item(self, length: Value, body: Callable[[Value, Value, Value], Any]) -> None:
        """The steps are `length` for each item. `body(item, low, high)` does this call's part of one."""

        def part(item: Value) -> None:
            before = item * length
            body(item, (self.begin - before).at_least(self.integer(0)), (self.end - before).at_most(length))

        self.fold(self.begin // length, (self.end + length - 1) // length, [], part)
