"""A key for a traced program that is the same in every process, and differs whenever its compiled code might.

It is written only from values of kinds that are known here. A program with anything else has no key.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import os
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import config, dtypes, settings
from jiffy._engine.base.source import PACKAGE_FOLDER, STARTED_NS, Source
from jiffy._engine.core import ClosedJaxpr, ConcreteArray, Primitive, ShapedArray, replaced_rules
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, Literal
from jiffy._engine.core.tracing import builtin_primitives
from jiffy._engine.primitives.calls.control import LaneStep, running_of
from jiffy._engine.topology.target import Target

_PLAIN = frozenset([int, bool, str, bytes, type(None), float, complex])
_NOT_COMPILED = {("custom_jvp_call", "rule"), ("checkpoint", "policy"), ("sharding_constraint", "sharding")}


class ProgramKey(NamedTuple):
    """`objects` are those that the code may refer to but does not depend on: large constants, callbacks and lines."""

    digest: str
    objects: list[Any]


class _Unknown(Exception):
    pass


@cache
def _release() -> str | None:
    """Stands for jiffy's own source. It has none if a file has changed since this process might have read it."""
    stamps, folders = [], [PACKAGE_FOLDER]
    try:
        for folder in folders:
            for entry in os.scandir(folder):
                if entry.name.endswith((".py", ".ll")):
                    status = entry.stat()
                    stamps.append((entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    except OSError:
        return None
    if not stamps or max(stamp[-1] for stamp in stamps) >= STARTED_NS:
        return None
    return hashlib.sha256(ascii((sys.version, np.__version__, sorted(stamps))).encode()).hexdigest()


def _is_own(kind: type) -> bool:
    return getattr(sys.modules.get(kind.__module__), "__name__", "").partition(".")[0] in ("jiffy", "jax")


def identity(value: Any) -> Any:
    """What tells the objects of a key apart. A line is a new object each time that it is noted."""
    return (id(value[0]), value[1]) if type(value) is Source else id(value)


class _Describer:
    """Turns a program into nested tuples of plain values."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._programs: dict[int, int] = {}
        self._types: dict[ShapedArray, str] = {}

    def _number(self, value: Any) -> int:
        number = self._numbers.setdefault(identity(value), len(self.objects))
        if number == len(self.objects):
            self.objects.append(value)
        return number

    def _type(self, aval: Any) -> str:
        if type(aval) is not ShapedArray:
            raise _Unknown
        if aval not in self._types:
            self._types[aval] = f"{aval.marked()} {aval.storage} {sorted(map(repr, map(self.value, aval.vma)))}"
        return self._types[aval]

    def _constant(self, array: Any) -> Any:
        if not isinstance(array, ConcreteArray) or array.is_cut:
            raise _Unknown
        contents = array._value.tobytes() if array.aval.size <= Target.small_constant else None
        if array.aval.size <= 1:
            return self._type(array.aval), contents
        # The compiler tells constants apart as arrays, and hands on their memory.
        return (
            self._type(array.aval),
            contents,
            self._number(array),
            self._number(array._value),
        )

    def value(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN and value == value:  # As text, all NaNs are alike.
            return value
        if kind is tuple or kind is list:
            return [self.value(item) for item in value]
        if kind is ClosedJaxpr or kind is LaneStep:
            if id(value) in self._programs:
                return "again", self._programs[id(value)]
            self._programs[id(value)] = len(self._programs)
            return "closed", running_of(value), list(map(self._constant, value.consts)), self.value(value.jaxpr)
        if kind is Jaxpr:
            return self._jaxpr(value)
        if kind is ShapedArray:
            return "type", self._type(value)
        if isinstance(value, (np.dtype, dtypes.ExtendedDType)):
            return "dtype", str(value), str(dtypes.storage(value))
        if (isinstance(value, np.generic) or kind in _PLAIN or kind is np.ndarray) and not (
            array := np.asarray(value)
        ).dtype.hasobject:
            return kind.__name__, str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()
        if kind is frozenset:
            return "set", sorted(map(repr, map(self.value, value)))
        if isinstance(value, enum.Enum) and _is_own(kind):
            return kind.__qualname__, value.name
        if isinstance(value, tuple) and _is_own(kind) and hasattr(kind, "_fields"):
            return kind.__qualname__, self.value(tuple(value))
        if dataclasses.is_dataclass(kind) and _is_own(kind):
            return kind.__qualname__, [self.value(getattr(value, field.name)) for field in dataclasses.fields(kind)]
        raise _Unknown

    def _parameters(self, eqn: JaxprEqn) -> Any:
        primitive, described = eqn.primitive, list[Any]()
        is_of_own_class = type(primitive) is not Primitive and type(primitive).__module__.startswith("jiffy._engine.")
        if builtin_primitives.get(primitive.name) is not primitive and not is_of_own_class:
            raise _Unknown
        for name, value in eqn.params.items():
            if (primitive.name, name) in _NOT_COMPILED:
                continue
            try:
                described.append((name, self.value(value)))
            except _Unknown:
                if primitive.form or primitive.expand or not callable(value):
                    raise
                described.append((name, "called", self._number(value)))  # Only `evaluate` will see it.
        return described

    def _jaxpr(self, jaxpr: Jaxpr) -> Any:
        numbers = {var: n for n, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def atoms(given: list[Any]) -> list[Any]:
            return [self._constant(atom.array) if type(atom) is Literal else numbers[atom] for atom in given]

        steps, inputs = [], [self._type(var.aval) for var in numbers]
        for eqn in jaxpr.eqns:
            source = eqn.source_info and self._number(eqn.source_info)
            steps.append((eqn.primitive.name, self._parameters(eqn), atoms(eqn.invars), bool(eqn.effects), source))
            for var in eqn.outvars:
                numbers[var] = len(numbers)
        return "program", inputs, steps, atoms(jaxpr.outvars), list(map(self._type, jaxpr.out_avals))


def program_key(program: ClosedJaxpr, *circumstances: Any) -> ProgramKey | None:
    """`circumstances` are plain values that the back end's code also depends on."""
    if _release() is None:
        return None
    describer = _Describer()
    try:
        given = sorted(config.program_settings(settings.trace_key).items())
        described = _release(), describer.value((program, given, sorted(replaced_rules.names), circumstances))
    except (_Unknown, RecursionError):
        return None
    return ProgramKey(hashlib.sha256(ascii(described).encode()).hexdigest(), describer.objects)
