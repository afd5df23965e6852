"""Running a program whose arrays are spread over the devices of a mesh.

Within one process the devices share memory, so an array is whole and its sharding is only kept track of.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray
from jiffy._engine.core.jaxpr import Jaxpr, subprograms
from jiffy._engine.core.tracing import is_readable
from jiffy._engine.primitives.across_devices.constraints import asked_for
from jiffy._engine.primitives.across_devices.exchanges import Exchange
from jiffy._engine.runtime.placing.placement import PlacedArray, from_own_part, typed_spec
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.runtime.running.execution import Find, run_on
from jiffy._engine.spmd.partitioning import Cut, Partitioner, partition
from jiffy._engine.topology.devices import CPU, roster
from jiffy._engine.topology.mesh import Line, Mesh, PartitionSpec, mesh_axes
from jiffy._engine.topology.sharding import NamedSharding


def _sharding_of(x: Any) -> NamedSharding | None:
    return x.device if type(x) is PlacedArray and isinstance(x.device, NamedSharding) else None


def _cut_along(name: Any, sharding: NamedSharding | None) -> Cut:
    return next(
        (axis for axis, entry in enumerate(sharding.spec if sharding else ()) if name in mesh_axes(entry)), None
    )


def _sharding(mesh: Mesh, shape: Sequence[int], cuts: dict[Any, Cut]) -> NamedSharding:
    entries: list[tuple[Any, ...]] = [()] * len(shape)
    lengths = list(shape)
    for name, cut in cuts.items():
        if cut is not None and lengths[cut] % mesh.shape[name] == 0:
            entries[cut], lengths[cut] = (*entries[cut], name), lengths[cut] // mesh.shape[name]
    while entries and not entries[-1] and not mesh.explicit_axes:
        entries.pop()
    return NamedSharding(mesh, PartitionSpec(*entries))


def _with_devices(sharding: NamedSharding, mesh: Mesh) -> NamedSharding | None:
    if isinstance(sharding.mesh, Mesh):
        return sharding
    return NamedSharding(mesh, sharding.spec) if sharding.mesh.shape == mesh.shape else None


def _cut_of(mesh: Mesh, name: Any, sharding: Any) -> Cut:
    return _cut_along(name, sharding) if sharding and sharding.mesh.shape.get(name) == mesh.shape[name] else None


def follow(program: ClosedJaxpr, mesh: Mesh, name: Any, given: Sequence[Any]) -> list[Cut]:
    """Where one mesh axis cuts the results, if the arguments have these shardings."""
    cut_of = partial(_cut_of, mesh, name)
    return partition(program, Partitioner(name, Line(mesh.shape[name]), cut_of), list(map(cut_of, given)))[1]


def laid_out(mesh: Mesh, aval: ShapedArray, cuts: dict[Any, Cut]) -> NamedSharding:
    """The type says where the explicit axes go, and `cuts` where the others do."""
    typed = NamedSharding(mesh, typed_spec(aval, mesh))
    if mesh.are_all_axes_explicit:
        return typed
    cuts = {n: _cut_of(mesh, n, typed) if n in mesh.explicit_axes else cuts.get(n) for n in mesh.axis_names}
    return typed.update(spec=typed.spec.update(_sharding(mesh, aval.shape, cuts).spec))


def result_shardings(program: ClosedJaxpr, mesh: Mesh, given: Sequence[Any]) -> list[NamedSharding]:
    asked: list[Any] = [each and _with_devices(each, mesh) for each in asked_for(program)]
    if all(asked):
        return asked
    cuts = {name: follow(program, mesh, name, given) for name in mesh.axis_names if name not in mesh.explicit_axes}
    return [
        own or laid_out(mesh, aval, {name: found[n] for name, found in cuts.items()})
        for n, (own, aval) in enumerate(zip(asked, program.out_avals))
    ]


def placed(values: Sequence[np.ndarray], program: ClosedJaxpr, mesh: Mesh, args: Sequence[Any]) -> list[Array]:
    given = tuple(map(_sharding_of, args))
    shardings = program.derived(("shardings", mesh, given), partial(result_shardings, program, mesh, given))
    return [PlacedArray(aval, s, True, value) for aval, s, value in zip(program.out_avals, shardings, values)]


def _is_laid_on(mesh: Mesh, sharding: NamedSharding) -> bool:
    """Whether its cuts are made by this mesh's lines, in their order."""
    return list(sharding.cuts) == [line for line in mesh.lines.values() if line in sharding.cuts]


def _cut_by(line: Line, mesh: Mesh, sharding: NamedSharding | None) -> Cut:
    return sharding.cuts.get(line) if sharding and _is_laid_on(mesh, sharding) else None


def own_share(program: ClosedJaxpr, mesh: Mesh, args: Sequence[Any]) -> tuple[ClosedJaxpr, list[Any], list[Any]]:
    """This process's part of a program, the arrays to run it on, and the shardings of the results."""
    whole = NamedSharding(mesh, PartitionSpec())
    args = [x if _is_laid_on(mesh, _sharding_of(x) or whole) else device_put(x, whole) for x in args]
    given = tuple(map(_sharding_of, args))

    def make() -> Any:
        local, shardings = program, result_shardings(program, mesh, given)
        for name, line in mesh.lines.items():
            cut_of = partial(_cut_by, line, mesh)
            cuts, wanted = list(map(cut_of, given)), list(map(cut_of, shardings))
            local, _ = partition(local, Partitioner(name, line, cut_of), cuts, wanted)
        return local, shardings

    local, shardings = program.derived(("own share", mesh, given), make)
    return local, [x.own_part for x in args], shardings


def _exchanges(jaxpr: Jaxpr) -> Iterator[str]:
    for eqn in jaxpr.eqns:
        if isinstance(eqn.primitive, Exchange):
            yield f"{eqn.primitive.name} of {eqn.invars[0].aval.strip_weak_type().str_short()}"
        for inner in subprograms(eqn.params):
            yield from _exchanges(inner)


def run(program: ClosedJaxpr, args: Sequence[Any], name: str, mesh: Mesh, find: Find) -> list[Any]:
    if not mesh.is_multi_process:
        return placed(find(program, name, (), CPU).run([x._value for x in args]), program, mesh, args)
    if any(sharding and sharding.cuts for sharding in map(_sharding_of, program.consts)):
        raise RuntimeError(f"{here()}: {name} closes over an array that spans processes. Pass it as an argument.")
    local, parts, shardings = own_share(program, mesh, args)
    if exchanged := local.derived("exchanges", lambda: (", ".join(_exchanges(local.jaxpr)),))[0]:
        cut = [x.aval.strip_weak_type().str_short() for x in args if not is_readable(x)]
        roster.job.agree(f"{exchanged}, from {', '.join(cut) or 'whole arrays'}")
    results = run_on(mesh.home, mesh.home is not CPU, find(local, name, (), mesh.home), local, parts)
    return [
        from_own_part(s, aval, y) if _is_laid_on(mesh, s) else device_put(y, s)
        for s, aval, y in zip(shardings, program.out_avals, results)
    ]
