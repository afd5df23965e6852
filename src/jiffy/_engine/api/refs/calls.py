"""Calling a jitted function that takes `Ref`s or closes over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from jiffy._engine.api.functions import as_arrays
from jiffy._engine.api.refs.passing import Paths, refuse_aliases
from jiffy._engine.api.refs.ref import Ref, any_refs
from jiffy._engine.base import flagged, here, merge, unflagged
from jiffy._engine.base.interrupts import HeldInterrupt
from jiffy._engine.core import Array, ClosedJaxpr
from jiffy._engine.core.avals import AbstractRef
from jiffy._engine.core.cells import Cell, touches_refs
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import eval_trace, has_side_effects, state
from jiffy._engine.transforms.purity import threaded, uses_of
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.structure import PyTreeDef

# Libraries' mutable classes, which are leaves of pytrees. Each has a function that gives a pytree of its Refs.
made_of_refs: dict[type, Callable[[Any], Any]] = {}
_FINISHING = "Stopping when this call has updated its Refs. Another Ctrl-C stops it now, and loses their contents."


def flatten_arguments(arguments: Any) -> tuple[list[Any], PyTreeDef]:
    leaves, tree = tree_flatten(arguments)
    if not made_of_refs or made_of_refs.keys().isdisjoint(map(type, leaves)):
        return leaves, tree
    return tree_flatten(tree.unflatten([made_of_refs[type(x)](x) if type(x) in made_of_refs else x for x in leaves]))


class NeedsEagerMode(NotImplementedError):
    """What no program can do, such as changing a variable's type. `jit` then runs that one call as plain Python."""


class RefCall:
    """One signature of such a function. Its program takes only the arrays among the arguments."""

    def __init__(self, avals: Sequence[Any]) -> None:
        self.flags = [type(aval) is AbstractRef for aval in avals]
        self.given = [Ref(Cell(aval.inner_aval), (), aval.kind) for aval in flagged(self.flags, avals)]
        self.arguments = [ref._cell for ref in self.given]

    def leaves(self, arrays: Sequence[Array]) -> list[Any]:
        """What the function is traced on."""
        return merge(self.flags, self.given, arrays)

    def types(self, arrays: Sequence[Any]) -> list[Any]:
        return merge(self.flags, [ref.aval for ref in self.given], arrays)

    def settle(self, program: ClosedJaxpr) -> ClosedJaxpr:
        """The pure program."""
        self.uses = uses_of(program)
        self.pure = threaded(program, self.uses)
        self.closed_over = [cell for cell in self.uses.cells if cell not in self.arguments]
        return self.pure

    @property
    def must_be_inlined(self) -> bool:
        """Whether a backward rule may write to an argument after the call, and so needs the caller's own Ref."""
        return any(cell.is_saved for cell in self.arguments)

    def donated(self, leaves: Sequence[int]) -> tuple[int, ...]:
        """Of the pure program's inputs, given the leaves that the user donates.

        A Ref's memory is reused, unless a callback or a check could raise halfway and leave it with nothing.
        """
        count, arrays = len(self.uses.cells), unflagged(self.flags, range(len(self.flags)))
        written = () if has_side_effects(self.pure.effects) else range(len(self.uses.read), count)
        return *written, *[count + n for n, leaf in enumerate(arrays) if leaf in leaves]

    def _refs(self, leaves: Sequence[Any]) -> list[Ref]:
        given = dict(zip(self.arguments, flagged(self.flags, leaves)))
        if any(ref._cell in self.closed_over for ref in given.values()):
            raise ValueError(f"{here()}: a jitted function is given a Ref that it also closes over. Use one of them.")
        return [given[cell] if cell in given else Ref(cell) for cell in self.uses.cells]

    def call(self, leaves: Sequence[Any], run: Callable[[list[Array], list[Array]], list[Array]]) -> list[Array]:
        """`run` takes the Refs' contents and the other arguments, and runs or binds the pure program."""
        refs = self._refs(leaves)
        written = refs[len(self.uses.read) :]
        contents = [ref[...] for ref in refs[: len(self.uses.read)]] + list(map(_own_array, written))
        is_in_place = written and state.trace is eval_trace and not has_side_effects(self.pure.effects)
        with HeldInterrupt(_FINISHING) if is_in_place else nullcontext():
            try:
                results = run(contents, unflagged(self.flags, leaves))
            except BaseException:
                for cell in [ref._cell for ref in written]:
                    if getattr(cell.value, "is_deleted", bool)():
                        cell.close("a call that was updating it in place was interrupted")
                raise
            for ref, value in zip(written, results):
                ref[...] = value
        return results[len(written) :]


def arrays_and_refs(leaves: Sequence[Any], paths: Paths, advice: str = "") -> list[Any]:
    """As `as_arrays`, but Refs stay."""
    if not any_refs(leaves):
        return as_arrays(leaves, paths, advice)
    refuse_aliases(leaves, paths)
    flags = [type(leaf) is Ref for leaf in leaves]
    arrays = as_arrays(unflagged(flags, leaves), lambda: unflagged(flags, paths()), advice)
    return merge(flags, flagged(flags, leaves), arrays)


def trace_with_refs(
    function: Callable[..., Sequence[Array]], avals: Sequence[Any], name: str, paths: Callable[[], list[str]]
) -> tuple[ClosedJaxpr, RefCall | None]:
    """As `trace_flat`. There is a `RefCall` if the function takes a Ref or closes over one."""
    if AbstractRef not in map(type, avals):
        program = trace_flat(function, avals, name, paths)
        return program, RefCall(avals) if touches_refs(program.effects) else None
    refs = RefCall(avals)
    arrays, names = unflagged(refs.flags, avals), lambda: unflagged(refs.flags, paths())
    return trace_flat(lambda *xs: function(*refs.leaves(xs)), arrays, name, names), refs


def _own_array(ref: Ref) -> Array:
    """Not a copy, which would share the memory and so keep it from being reused."""
    cell = None if ref._path else ref._cell.at_hand()
    return cell.value if cell is not None and state.trace is eval_trace else ref[...]
