"""`Ref`s among the arguments and residuals of a `custom_vjp` function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.api.refs.passing import Paths, refuse_aliases
from jiffy._engine.api.refs.ref import Ref
from jiffy._engine.base import flagged, here, merge, unflagged
from jiffy._engine.core import Array
from jiffy._engine.core.cells import standing_in
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.primitives.basic.families import zero_tangent
from jiffy._engine.primitives.calls.control import custom_jvp_call_p
from jiffy._engine.transforms.derivatives.jvp import nonzero
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.registry import register_pytree_node


class RuleRefs:
    """The call takes their contents, and gives back those that it writes. The rules see the Refs themselves."""

    def __init__(self, leaves: Sequence[Any], paths: Paths) -> None:
        refuse_aliases(leaves, paths)
        self.flags = [type(leaf) is Ref for leaf in leaves]
        self.refs: list[Ref] = flagged(self.flags, leaves)
        self.cells = [ref._cell for ref in self.refs]
        self.indices, self.parts = tree_flatten(list(map(Saved, self.refs)))  # Traced ones follow the arguments.
        self.written: list[bool] | None = None  # Decided by the function or the rule, whichever runs first.
        for cell in self.cells:
            cell.is_saved = True

    def contents(self, leaves: Sequence[Any]) -> list[Any]:
        return merge(self.flags, [cell.read() for cell in self.cells], unflagged(self.flags, leaves))

    def put_back(self, leaves: Sequence[Any]) -> list[Any]:
        return merge(self.flags, self.refs, unflagged(self.flags, leaves))

    def _run(self, function: Callable[[], Any], inputs: Sequence[Array]) -> tuple[list[Array], Any]:
        self.refs = self.parts.unflatten(inputs[len(self.flags) :])
        with standing_in(self.cells, flagged(self.flags, inputs)) as local:
            result = function()
        self.written = self.written or [cell.is_written for cell in local]
        if any(cell.is_written for cell in unflagged(self.written, local)):
            raise ValueError(f"{here()}: a forward rule writes to a Ref that its custom_vjp function only reads.")
        return [cell.value for cell in flagged(self.written, local)], result

    def bind(self, inputs: Sequence[Array], function: Callable[..., Any], rule: Callable[..., Any]) -> list[Array]:
        count = len(inputs)

        def pure_function(*args: Array) -> list[Array]:
            return sum(self._run(partial(function, *args[:count]), args), [])

        def pure_rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
            finals, (results, derivatives) = self._run(partial(rule, primals[:count], tangents[:count]), primals)
            if any(nonzero(flagged(self.written or (), flagged(self.flags, tangents)))):
                raise NotImplementedError(
                    f"{here()}: jiffy does not support a custom_vjp function that writes to a differentiated Ref."
                )
            return finals + results, [*map(zero_tangent, finals), *derivatives]

        indices, self.indices = self.indices, []  # The rule lasts, and must not keep them alive.
        results = custom_jvp_call_p.bind(*inputs, *indices, call_jaxpr=pure_function, rule=pure_rule)
        cells = flagged(self.written or (), self.cells)
        for cell, value in zip(cells, results):
            cell.write(value)
        return results[len(cells) :]


class Saved:
    """A Ref among a rule's residuals. It is taken apart into its traced indices, and put together as a Ref again."""

    def __init__(self, ref: Ref) -> None:
        self.ref = ref


def _take_apart(saved: Saved) -> tuple[list[Any], Any]:
    leaves, tree = tree_flatten(saved.ref._path)
    traced = [isinstance(leaf, Tracer) for leaf in leaves]
    fixed, cell, kind = unflagged(traced, leaves), saved.ref._cell, saved.ref._kind
    return flagged(traced, leaves), lambda indices: Ref(cell, tree.unflatten(merge(traced, indices, fixed)), kind)


register_pytree_node(Saved, _take_apart, lambda rebuild, indices: rebuild(indices))
