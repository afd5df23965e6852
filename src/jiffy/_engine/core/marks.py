"""Adding mesh axes to the types that type rules give: those that a result varies along, and those that cut it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.core import upper
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.jaxpr import subprograms
from jiffy._engine.core.tracing import Params, Primitive


def marked(primitive: Primitive, operands: Sequence[ShapedArray], typed: Any, params: Params) -> Any:
    """`typed` is what the primitive's type rule gave."""
    results = list(typed) if primitive.multiple_results else [typed]
    if primitive.mark is None and any(True for _ in subprograms(params)):
        return typed  # Its programs were marked as they were traced.
    vma = frozenset().union(*[aval.vma for aval in operands])
    cuts = upper.result_cuts(primitive, operands, results, params) if any(x.cut for x in operands) else None
    results = [aval.marked(vma, cuts[n] if cuts else None) for n, aval in enumerate(results)]
    if primitive.mark is not None:
        results = [primitive.mark(aval, *operands, **params) for aval in results]
    return results if primitive.multiple_results else results[0]
