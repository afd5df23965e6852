"""An exported function, as it is kept in memory and in files. It holds nothing of the engine's but types and arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from jiffy._engine.base.symbolic.size import SymbolicSize
from jiffy._engine.core import Array, ShapedArray
from jiffy._engine.trees.structure import PyTreeDef

# The names and sizes of a mesh's axes, and for each axis of an array the names that cut it.
Layout = tuple[tuple[str, ...], tuple[int, ...], tuple[tuple[str, ...], ...]]


class Step(NamedTuple):
    operation: str  # A key of `OPERATIONS`.
    operands: tuple[int, ...]
    parameters: dict[str, Any]


class Program(NamedTuple):
    """Values are numbered in order: the inputs, the constants, and each step's results. Their types are inferred."""

    inputs: int
    constants: tuple[Array, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]


class Function(NamedTuple):
    name: str
    in_tree: PyTreeDef
    in_avals: tuple[ShapedArray, ...]
    in_layouts: tuple[Layout | None, ...]
    out_tree: PyTreeDef
    out_avals: tuple[ShapedArray, ...]
    out_layouts: tuple[Layout | None, ...]
    devices: int
    platforms: tuple[str, ...]
    disabled_checks: tuple[str, ...]
    assumptions: tuple[Any, ...]  # Sizes that tracing took not to be negative.
    program: Program


def symbolic_sizes(value: Any) -> Iterator[SymbolicSize]:
    """Those anywhere in a function, or in a part of one."""
    if type(value) is SymbolicSize:
        yield value
    elif isinstance(value, ShapedArray):
        yield from symbolic_sizes(value.shape)
    elif isinstance(value, (tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from symbolic_sizes(part)
