"""Handing `Ref`s to a transformed function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jiffy._engine.api.refs.ref import Ref
from jiffy._engine.base import flagged, here, merge, unflagged
from jiffy._engine.core import Array
from jiffy._engine.core.cells import Cell, out_of_use
from jiffy._engine.trees.flattening import tree_flatten

Paths = Callable[[], Sequence[str]]


def refuse_aliases(leaves: Sequence[Any], paths: Paths) -> None:
    """Each argument is given contents of its own, so a write through one would not show through another."""
    first: dict[Cell, int] = {}
    for n, leaf in enumerate(leaves):
        if type(leaf) is Ref and first.setdefault(leaf._cell, n) != n:
            raise ValueError(f"{here()}: {paths()[first[leaf._cell]]} and {paths()[n]} are the same Ref. Pass it once.")


class Loan:
    """Among a function's arguments, the Refs that a transformation takes as arrays and then updates.

    Those that are `wanted` are replaced by their contents in `leaves`, and are out of use while the function runs.
    """

    def __init__(self, leaves: Sequence[Any], paths: Paths, wanted: Sequence[Any] | None = None) -> None:
        refuse_aliases(leaves, paths)
        self.flags = [type(x) is Ref and (wanted is None or bool(wanted[n])) for n, x in enumerate(leaves)]
        self.refs: list[Ref] = flagged(self.flags, leaves)
        self.leaves = [x[...] if flag else x for x, flag in zip(leaves, self.flags)]

    def run(self, function: Callable[[list[Any]], Any], leaves: Sequence[Any]) -> tuple[Any, list[Array | None]]:
        """Call a function of the leaves, with new Refs. Also gives what each ends up with, if it was written."""
        cells, originals = [Cell(x.aval, x) for x in flagged(self.flags, leaves)], [ref._cell for ref in self.refs]
        with out_of_use(originals, "it is also an argument of the transformed function"):
            lent = [Ref(cell, (), ref._kind) for cell, ref in zip(cells, self.refs)]
            result = function(merge(self.flags, lent, unflagged(self.flags, leaves)))
        finals = [cell.read() if cell.is_written else None for cell in cells]
        for cell in cells:
            cell.close("the transformed function that it was passed to has returned")
        return result, finals

    def repay(self, finals: Sequence[Array | None]) -> None:
        for ref, value in zip(self.refs, finals):
            if value is not None:
                ref[...] = value


def closing_over_refs(args: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The pytree with None for each Ref, and a function that puts them back into one like it."""
    leaves, tree = tree_flatten(args)
    flags = [type(leaf) is Ref for leaf in leaves]
    refs = flagged(flags, leaves)
    others = tree.unflatten([None if flag else leaf for flag, leaf in zip(flags, leaves)])
    return others, lambda given: tree.unflatten(merge(flags, refs, tree_flatten(given)[0]))


@dataclass(frozen=True)
class GradValue:
    """Given to `with_refs`, it asks for a cotangent as an array."""


@dataclass(frozen=True)
class DontWant:
    """Given to `with_refs`, it asks for no cotangent."""


@dataclass(frozen=True)
class DidntWant:
    """In place of a cotangent that was not asked for."""


@dataclass(frozen=True)
class GradRef:
    """In place of a cotangent that was added to a Ref."""
