"""Asking, in the middle of a program, how a value is laid out."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from jiffy._engine.core import Primitive
from jiffy._engine.core.tracing import Effect


class InspectionEffect(Effect):
    """Keeps the question in its program."""


@dataclass(eq=False)
class Inspection:
    """Cutting the program along a mesh axis notes in `cuts` which axis of the value that cuts, if any."""

    callback: Callable[[Any], None]
    cuts: dict[Hashable, int | None] = field(default_factory=dict)


effect = InspectionEffect()
inspect_sharding_p: Primitive = Primitive(
    "inspect_sharding",
    multiple_results=True,
    type_rule=lambda x, inspection: [],
    expand=lambda x, inspection: [],
    jvp=lambda primals, tangents, **params: (inspect_sharding_p.bind(*primals, **params), []),
    transpose=lambda cotangents, x, inspection: [None],
    batch=lambda operands, dims, **params: (inspect_sharding_p.bind(*operands, **params), []),
    effects=lambda x, inspection: frozenset([effect]),
)
inspect_sharding_p.def_impl(lambda x, inspection: inspection.callback(x.sharding) or [])
