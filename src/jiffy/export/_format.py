"""Exported functions as JSON, and back. `docs/exporting.md` describes the format.

Null, booleans, integers and strings are themselves, and a list is a tuple. An object with one key is something else:
a dtype, a type, a tree, a program, or the number of an entry in the table of arrays or of sizes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import is_symbolic, max_size
from jiffy._engine.base.symbolic.polynomials import Polynomial
from jiffy._engine.base.symbolic.scope import LARGEST, VARIABLE, Scope
from jiffy._engine.base.symbolic.size import SymbolicSize, size_of
from jiffy._engine.core import Array, ConcreteArray, ShapedArray, shaped
from jiffy._engine.trees.structure import PyTreeDef
from jiffy.export import _framing
from jiffy.export._framing import check_length, damaged
from jiffy.export._layouts import is_layout
from jiffy.export._operations import OPERATIONS
from jiffy.export._programs import Function, Program, Step, symbolic_sizes
from jiffy.export._shapes import SymbolicScope
from jiffy.export._trees import read_tree, write_tree

MOST_SIZES, MOST_CONSTRAINTS = 2**14, 256  # Each entry in the table takes a search, through the constraints.
_ARITHMETIC: dict[str, Any] = {"add": operator.add, "mul": operator.mul, "floordiv": operator.floordiv, "max": max_size}
_OPAQUE_DTYPES = {"float0": dtypes.float0, "threefry_key": dtypes.key_dtype}
_OPAQUE_DTYPES |= {f"{generator}_key": dtype for generator, dtype in dtypes.KEY_DTYPES.items()}
_DTYPE_NAMES = {dtype.name for dtype in dtypes.NUMPY_DTYPES} | dtypes.ML_DTYPE_NAMES
_FIELDS = {
    "name": str, "in_tree": PyTreeDef, "in_avals": [ShapedArray], "in_layouts": [tuple, type(None)],
    "out_tree": PyTreeDef, "out_avals": [ShapedArray], "out_layouts": [tuple, type(None)], "devices": int,
    "platforms": [str], "disabled_checks": [str], "assumptions": [SymbolicSize, int], "program": Program,
}  # fmt: skip


class _Writer:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.arrays, self.sizes, self.contents = scope, list[Any](), list[Any](), list[Any]()
        self._numbers: dict[Hashable, int] = {}
        self._unknowns: dict[int, Any] = {}
        for fact in scope.constraints:
            self.sizes.append(["not_negative", self._polynomial(fact)])

    def _entry(self, *entry: Any) -> Any:
        number = self._numbers.setdefault(repr(entry), len(self.sizes))
        if number == len(self.sizes):
            self.sizes.append(entry)
        return {"size": number}

    def _unknown(self, number: int) -> Any:
        if number not in self._unknowns:
            unknown = self.scope.unknowns[number]
            operands = [*map(self._polynomial, unknown.operands), 0][:2]  # A positive part is a maximum with 0.
            self._unknowns[number] = self._entry(
                unknown.kind, *([unknown.text] if unknown.kind == VARIABLE else operands)
            )
        return self._unknowns[number]

    def _polynomial(self, terms: Polynomial) -> Any:
        def folded(operation: str, operands: Sequence[Any]) -> Any:
            return reduce(lambda a, b: self._entry(operation, a, b), operands)

        factors = [[*map(self._unknown, term), *[n] * (n != 1 or not term)] for term, n in sorted(terms.items())]
        return folded("add", [folded("mul", each) for each in factors] or [0])

    def _array(self, x: Array) -> int:
        key = x.aval, x._value.tobytes() if x.nbytes <= 16 else x._value.ctypes.data
        number = self._numbers.setdefault(key, len(self.arrays))
        if number == len(self.arrays):
            self.arrays.append(self.value(x.aval))
            self.contents.append(x._value.reshape(-1).view(np.uint8) if x.nbytes else b"")
        return number

    def value(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case Program(inputs, constants, steps, results):
                written = [
                    [name, numbers, {key: self.value(x) for key, x in given.items()}] for name, numbers, given in steps
                ]
                return {"program": [inputs, list(map(self._array, constants)), written, results]}
            case tuple():
                return list(map(self.value, value))
            case SymbolicSize():
                return self._polynomial(value.terms)
            case ConcreteArray():
                return {"array": self._array(value)}
            case ShapedArray():
                return {"type": self.value((value.dtype, value.shape, value.weak_type))}
            case PyTreeDef():
                return {"tree": write_tree(value)}
        if dtypes.kind(value) == "k" and value not in _OPAQUE_DTYPES.values():
            raise NotImplementedError(f"A function that uses the dtype {value} cannot be serialised.")
        return {"dtype": next((name for name, dtype in _OPAQUE_DTYPES.items() if dtype == value), value.name)}


def write(functions: Sequence[Function]) -> bytearray:
    """A function, and then its VJP, that one's VJP and so on."""
    writer = _Writer(next((size.scope for size in symbolic_sizes(functions[0])), Scope()))
    written = [{name: writer.value(getattr(function, name)) for name in _FIELDS} for function in functions]
    check_length("symbolic sizes", len(writer.sizes), MOST_SIZES)
    check_length("constraints", len(writer.scope.constraints), MOST_CONSTRAINTS)
    return _framing.pack({"sizes": writer.sizes, "arrays": writer.arrays, "functions": written}, writer.contents)


def _entry(table: list[Any], number: Any) -> Any:
    if type(number) is not int or not 0 <= number < len(table):
        raise damaged(f"a table of {len(table)} has no entry {number!r:.100}")
    return table[number]


class _Reader:
    def __init__(self, sizes: list[Any], arrays: list[Any], contents: memoryview) -> None:
        self.scope, self.sizes, self.arrays = SymbolicScope(), list[Any](), list[Any]()
        check_length("symbolic sizes", len(sizes), MOST_SIZES)
        for entry in sizes:
            self.sizes.append(self._computed(entry))
        for aval in map(self.value, arrays):
            if type(aval) is not ShapedArray or not all(type(size) is int for size in aval.shape):
                raise damaged(f"{aval!r:.100} is not the type of an array")
            length = math.prod(aval.shape) * aval.storage.itemsize
            self.arrays.append(_array(aval, contents[:length], length))
            contents = contents[length:]
        if len(contents):
            raise damaged("it has contents that belong to no array")

    def _size(self, stored: Any) -> Any:
        size = self.value(stored)
        if not (is_symbolic(size) or (type(size) is int and abs(size) <= LARGEST)):
            raise damaged(f"{stored!r:.100} is no size")
        return size

    def _computed(self, entry: Any) -> Any:
        match entry:
            case ["variable", str(name)] if name.isidentifier():
                return size_of(self.scope, self.scope.variable(name))
            case ["not_negative", stored]:
                check_length("constraints", len(self.scope.constraints) + 1, MOST_CONSTRAINTS)
                return self.scope._require(self._size(stored), f"{self._size(stored)} >= 0")
            case [str(operation), a, b] if operation in _ARITHMETIC:
                return _ARITHMETIC[operation](self._size(a), self._size(b))
        raise damaged(f"{entry!r:.100} is no size")

    def _step(self, stored: Any) -> Step:
        match stored:
            case [str(name), list(operands), dict(parameters)] if name in OPERATIONS:
                return Step(name, tuple(operands), {key: self.value(value) for key, value in parameters.items()})
        raise damaged(f"{stored!r:.100} is no operation")

    def value(self, stored: Any) -> Any:
        match stored:
            case None | bool() | int() | str():
                return stored
            case list():
                return tuple(map(self.value, stored))
            case {"size": number}:
                return _entry(self.sizes, number)
            case {"array": number}:
                return _entry(self.arrays, number)
            case {"dtype": str(name)} if name in _OPAQUE_DTYPES or name in _DTYPE_NAMES:
                return _OPAQUE_DTYPES[name] if name in _OPAQUE_DTYPES else dtypes.named(name)
            case {"type": [{"dtype": name}, list(shape), bool(weak_type)]}:
                return shaped(tuple(map(self._size, shape)), self.value({"dtype": name}), weak_type)
            case {"tree": tree}:
                return read_tree(tree)
            case {"program": [int(inputs), list(constants), list(steps), list(results)]}:
                arrays = tuple([_entry(self.arrays, number) for number in constants])
                return Program(inputs, arrays, tuple(map(self._step, steps)), tuple(results))
        raise damaged(f"{stored!r:.100} is no value")

    def function(self, stored: Any) -> Function:
        if type(stored) is not dict or stored.keys() != _FIELDS.keys():
            raise damaged("a function has the wrong fields")
        fields = {name: self.value(value) for name, value in stored.items()}
        for name, value in fields.items():
            kind = _FIELDS[name]
            if not (
                type(value) is tuple and {*map(type, value)} <= {*kind} if type(kind) is list else type(value) is kind
            ):
                raise damaged(f"a function's {name} cannot be {stored[name]!r:.100}")
        for side in ("in", "out"):
            tree, avals, layouts = (fields[f"{side}_{part}"] for part in ("tree", "avals", "layouts"))
            if not tree.num_leaves == len(avals) == len(layouts) or not all(x is None or is_layout(x) for x in layouts):
                raise damaged("a function's tree, types and layouts do not agree")
        roots = [tree.node_data() for tree in (fields["in_tree"], *fields["in_tree"].children())]
        if [root and root[0] for root in roots] != [tuple, tuple, dict]:
            raise damaged("a function's arguments are not a tuple and a dict")
        if any(type(size) is int and size < 0 for size in fields["assumptions"]):
            raise damaged("a function assumes what can never hold")
        return Function(**fields)


def _array(aval: ShapedArray, contents: memoryview, length: int) -> ConcreteArray:
    if len(contents) != length:
        raise damaged(f"the contents of an array of {aval.str_short()} are cut short")
    value = np.zeros(aval.shape, aval.storage)
    if length:
        raw = value.reshape(-1).view(np.uint8)
        raw[:] = np.frombuffer(contents, np.uint8)
        if aval.dtype == dtypes.bool_:  # Compiled code counts on 0 and 1.
            np.minimum(raw, 1, out=raw)
    return ConcreteArray(aval, value)


def read(blob: Any) -> list[Function]:
    """Their programs are yet to be checked, by tracing them."""
    match _framing.unpack(blob):
        case {"sizes": list(sizes), "arrays": list(arrays), "functions": [_, *_] as functions}, contents:
            return list(map(_Reader(sizes, arrays, contents).function, functions))
    raise damaged("its description lacks a part")
