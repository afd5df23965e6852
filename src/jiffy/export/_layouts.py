"""How an exported function's arguments and results are laid out on a mesh. Its program is on whole arrays."""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.core.jaxpr import Jaxpr, subprograms
from jiffy._engine.primitives.across_devices.constraints import asked_for, sharding_constraint_p
from jiffy._engine.topology.mesh import PartitionSpec, mesh_axes
from jiffy._engine.topology.sharding import NamedSharding, is_spread
from jiffy.export._programs import Layout


def _layout_of(sharding: Any) -> Layout | None:
    if not is_spread(sharding):
        return None
    named = sharding.plain.settled
    cuts = tuple([tuple(map(str, mesh_axes(entry))) for entry in named.spec])
    return tuple(map(str, named.mesh.axis_names)), tuple(map(int, named.mesh.shape.values())), cuts


def _most_devices(jaxpr: Jaxpr) -> int:
    own = [eqn.params["sharding"].mesh.size for eqn in jaxpr.eqns if eqn.primitive is sharding_constraint_p]
    return max([1, *own, *[_most_devices(inner) for eqn in jaxpr.eqns for inner in subprograms(eqn.params)]])


def layouts_of(program: ClosedJaxpr, given: list[Any]) -> tuple[Any, Any, int]:
    """Those of the arguments and of the results, and the count of devices. `given` has the examples' shardings."""
    asked = {e.invars[0]: e.params["sharding"] for e in program.eqns[::-1] if e.primitive is sharding_constraint_p}
    ins = tuple([_layout_of(asked.get(var, sharding)) for var, sharding in zip(program.invars, given)])
    outs = tuple([_layout_of(own or aval.cut) for own, aval in zip(asked_for(program), program.out_avals)])
    return ins, outs, max([_most_devices(program.jaxpr), *[math.prod(layout[1]) for layout in ins + outs if layout]])


def _own_names(layout: Layout, mesh: Any) -> dict[str, Any] | None:
    """The mesh's axis for each stored one: that of the same name, or else that in the same place."""
    names, sizes, _ = layout
    if {str(name): size for name, size in mesh.shape.items()} == dict(zip(names, sizes)):
        return {str(name): name for name in mesh.axis_names}
    return dict(zip(names, mesh.axis_names)) if tuple(mesh.shape.values()) == sizes else None


def fits(layout: Layout | None, mesh: Any) -> bool:
    return layout is not None and _own_names(layout, mesh) is not None


def sharding_on(mesh: Any, layout: Layout | None) -> NamedSharding | None:
    if layout is None:
        return None
    if (own := _own_names(layout, mesh)) is None:
        raise ValueError(f"{here()}: the function was exported for a mesh {dict(zip(*layout[:2]))}, and not {mesh}.")
    entries = [tuple([own[name] for name in cut]) for cut in layout[2]]
    return NamedSharding(mesh, PartitionSpec(*[entry[0] if len(entry) == 1 else entry or None for entry in entries]))


def is_layout(value: Any) -> bool:
    """Whether a value from a file is one."""
    match value:
        case (tuple(names), tuple(sizes), tuple(cuts)) if len(names) == len(sizes):
            is_mesh = all(type(name) is str and type(size) is int and size > 0 for name, size in zip(names, sizes))
            return is_mesh and all(type(cut) is tuple and set(cut) <= set(names) for cut in cuts)
    return False
