"""The text of a function as it grows: its values, operations and regions."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.backends.xla.stablehlo import syntax
from jiffy._engine.base.source import file_and_line
from jiffy._engine.core import Array, ConcreteArray, ShapedArray, as_array, state
from jiffy._engine.core.tracing import Trace, Tracer, leaked

Lines = list[str]


class Value(Tracer):
    """A result or an argument, known by its name in the text."""

    __slots__ = ("name", "operands")

    def __init__(self, writer: Trace, aval: ShapedArray, name: str, operands: Sequence[Array] = ()) -> None:
        self._trace, self.aval, self.name, self.operands = writer, aval, name, operands


def origins(x: Array, wanted: Callable[[Array], bool] = lambda _: True) -> set[str]:
    """The names of a value and of those it was computed from, as far back as they are `wanted`."""
    names, stack = set(), [x]
    while stack:
        value = stack.pop()
        if type(value) is Value and value.name not in names and wanted(value):
            names.add(value.name)
            stack += value.operands
    return names


class ModuleWriter(Trace):
    """Writes operations in MLIR's generic form, which does not change from one version to the next."""

    __slots__ = ("lines", "written", "held", "numbers", "with_locations")

    def __init__(self, with_locations: bool) -> None:
        self.lines: Lines = []
        self.written: ChainMap[Any, str] = ChainMap()  # No operation has an effect, so an equal one in scope will do.
        self.held: list[Array] = []  # Keeps alive the constants that are known by their id.
        self.numbers, self.with_locations = itertools.count(), with_locations

    def _define(self, text: Lines, count: int) -> str:
        key = tuple(text)
        name = self.written.get(key)
        if name is None:
            name = self.written[key] = f"%{next(self.numbers)}"
            if self.with_locations and state.source is not None:
                file, line = file_and_line(state.source)
                text[-1] += f" loc({syntax.quoted(file)}:{line}:0)"
            self.lines += [f"{name}{f':{count}' * (count > 1)} = {text[0]}", *text[1:]]
        return name

    def name(self, x: Any) -> str:
        if type(x) is Value and x._trace is self:
            return x.name
        if not isinstance(x, ConcreteArray):
            raise leaked(x)
        if id(x) not in self.written:
            self.held.append(x)
            text = f"stablehlo.constant {syntax.dense(x._value)} : {syntax.tensor_type(x.aval)}"
            self.written[id(x)] = self._define([text], 1)
        return self.written[id(x)]

    def operation(
        self, op: str, operands: Sequence[Array], avals: Sequence[ShapedArray], regions: Sequence[Lines], **fields: Any
    ) -> list[Array]:
        if not avals:
            return []
        text = [f'"stablehlo.{op}"({", ".join(map(self.name, operands))})']
        for n, region in enumerate(regions):
            text[-1] += ", {" if n else " ({"
            text += [*region, "})" if n == len(regions) - 1 else "}"]
        if fields:
            text[-1] += f" {{{', '.join([f'{key} = {syntax.attribute(value)}' for key, value in fields.items()])}}}"
        results = syntax.tensor_types(avals)
        text[-1] += f" : ({syntax.tensor_types([x.aval for x in operands])}) -> "
        text[-1] += results if len(avals) == 1 else f"({results})"
        name = self._define(text, len(avals))
        names = [name] if len(avals) == 1 else [f"{name}#{n}" for n in range(len(avals))]
        return [Value(self, aval, each, operands) for aval, each in zip(avals, names)]

    def body(self, build: Callable[..., Any], args: Sequence[Array], ending: str, sees_outside: bool) -> Lines:
        """The indented lines that compute `build(*args)` and return it."""
        outer = self.lines, self.written
        self.lines, self.written = [], self.written.new_child() if sees_outside else ChainMap()
        results = list(map(as_array, build(*args)))
        names, types = ", ".join(map(self.name, results)), syntax.tensor_types([x.aval for x in results])
        lines = [*self.lines, f"{ending} {names} : {types}" if results else ending]
        self.lines, self.written = outer
        return [f"  {line}" for line in lines]


def _writer() -> ModuleWriter:
    assert isinstance(state.trace, ModuleWriter)
    return state.trace


def declared(args: Sequence[Value]) -> str:
    return ", ".join([f"{x.name}: {syntax.tensor_type(x.aval)}" for x in args])


def region(build: Callable[..., Any], avals: Sequence[ShapedArray], sees_outside: bool = False) -> Lines:
    """A function of values of these types. XLA lets only loops and branches use values from around them."""
    writer = _writer()
    args = [Value(writer, aval, f"%{next(writer.numbers)}") for aval in avals]
    return [f"^bb0({declared(args)}):"] * bool(args) + writer.body(build, args, "stablehlo.return", sees_outside)


def emit_many(
    op: str, operands: Sequence[Array], avals: Sequence[ShapedArray], *regions: Lines, **fields: Any
) -> list[Array]:
    return _writer().operation(op, operands, avals, regions, **fields)


def emit(op: str, operands: Sequence[Array], aval: ShapedArray, *regions: Lines, **fields: Any) -> Array:
    """Write an operation that has one result."""
    return emit_many(op, operands, [aval], *regions, **fields)[0]


def retyped(x: Array, aval: ShapedArray) -> Array:
    """The same value under a type that is spelt the same: a key as its bits, or a weak type as a strong one."""
    if x.aval is aval:
        return x
    assert syntax.tensor_type(x.aval) == syntax.tensor_type(aval), (x.aval, aval)
    return Value(_writer(), aval, _writer().name(x), x.operands if type(x) is Value else ())
