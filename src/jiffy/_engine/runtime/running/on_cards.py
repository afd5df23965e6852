"""Running a program on several GPUs of this process. Each runs the part that a process of a job would."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.primitives.across_devices.constraints import sharding_constraint_p
from jiffy._engine.runtime.placing.cards import cards_of, lines_of_cards
from jiffy._engine.runtime.placing.placement import PlacedArray, moved
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.runtime.running.execution import Find, mesh_of
from jiffy._engine.runtime.running.sharded import result_shardings
from jiffy._engine.spmd.partitioning import Cut, Partitioner, partition
from jiffy._engine.topology.devices import CPU
from jiffy._engine.topology.mesh import Line, Mesh, PartitionSpec
from jiffy._engine.topology.sharding import NamedSharding


def _is_laid_on(mesh: Mesh, sharding: Any) -> bool:
    """Whether it has this mesh's axes, and its cards in the same places if it has any."""
    other = getattr(sharding, "mesh", None)
    if other is mesh or other is None:
        return other is mesh
    return other.shape == mesh.shape and getattr(other, "local_devices", mesh.local_devices) == mesh.local_devices


def _first_layouts(program: ClosedJaxpr, mesh: Mesh) -> list[NamedSharding]:
    """For each argument, how the program first asks for it to be laid out. Otherwise every card gets all of it."""
    asked = {
        eqn.invars[0]: NamedSharding(mesh, eqn.params["sharding"].settled.spec)
        for eqn in reversed(program.eqns)
        if eqn.primitive is sharding_constraint_p and _is_laid_on(mesh, eqn.params["sharding"])
    }
    return [asked.get(var) or NamedSharding(mesh, PartitionSpec()) for var in program.invars]


def _parts(program: ClosedJaxpr, mesh: Mesh, given: Sequence[NamedSharding]) -> tuple[list[ClosedJaxpr], list[Any]]:
    """Each card's program, and the shardings of the results."""
    shardings, parts = result_shardings(program, mesh, given), []

    def cut_by(lines: dict[Hashable, Line], line: Line, sharding: NamedSharding) -> Cut:
        return sharding.cuts_by(lines).get(line) if _is_laid_on(mesh, sharding) else None

    for lines in lines_of_cards(mesh):
        part = program
        for name, line in lines.items():
            cut_of = partial(cut_by, lines, line)
            cuts, wanted = list(map(cut_of, given)), list(map(cut_of, shardings))
            part, _ = partition(part, Partitioner(name, line, cut_of), cuts, wanted)
        parts.append(part)
    return parts, shardings


def run(
    program: ClosedJaxpr, args: Sequence[Any], name: str, mesh: Mesh, find: Find, donated: tuple[int, ...] = ()
) -> list[Any]:
    own = mesh_of(program, CPU)
    if own is not None and own is not mesh and set(own.local_devices) == set(mesh.local_devices):
        mesh = own  # Its collectives name its axes, as each `pmap` has its own.
    layouts = program.derived(("first layouts", mesh), partial(_first_layouts, program, mesh))
    args = [x if _is_laid_on(mesh, x.device) else moved(x, layout, True) for x, layout in zip(args, layouts)]
    given = tuple([x.device for x in args])
    parts, shardings = program.derived(("parts", mesh, given), partial(_parts, program, mesh, given))
    executables = [find(part, name, donated, device) for part, device in zip(parts, mesh.local_devices)]
    inputs = [x.memory() for x in args]
    for n in {n for executable in executables for n in executable.overwrites}:
        inputs[n] = None  # It would count as sharing.
        inputs[n] = cards_of(given[n]).unshared(args[n])
    by_card = [[blocks[card] for blocks in inputs] for card in range(mesh.size)]
    results = zip(*executables[0].run_together(executables, by_card, [args[n] for n in donated]))
    return [
        PlacedArray(aval, s, True, None, blocks)
        if _is_laid_on(mesh, s)
        else device_put(PlacedArray(aval, NamedSharding(mesh, PartitionSpec()), True, None, blocks), s)
        for s, aval, blocks in zip(shardings, program.out_avals, results)
    ]
