"""Running a traced program as compiled code, and keeping that code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from jiffy._engine.backends.interface import Executable, Memory
from jiffy._engine.base import settings, timeline
from jiffy._engine.base.source import log
from jiffy._engine.core import ClosedJaxpr, ConcreteArray
from jiffy._engine.core.jaxpr import Jaxpr, subprograms
from jiffy._engine.core.tracing import refuse_tracers
from jiffy._engine.primitives.across_devices.constraints import sharding_constraint_p
from jiffy._engine.runtime.placing.backends import backend_of
from jiffy._engine.runtime.placing.placement import choose_device, holding, labels_from, memory_on, moved
from jiffy._engine.runtime.running import asking, bad_floats, loop_cache
from jiffy._engine.topology.devices import CPU, Device, default_device, roster
from jiffy._engine.topology.mesh import Mesh
from jiffy._engine.topology.sharding import is_spread
from jiffy._engine.transforms.equality import structure

Find = Callable[[ClosedJaxpr, str, tuple[int, ...], Device], Executable]


def compiled(program: ClosedJaxpr, name: str, donated: tuple[int, ...] = (), device: Device = CPU) -> Executable:
    backend = backend_of(device)

    def make() -> Executable:
        refuse_tracers(program.consts)
        if settings.log_compiles:
            log("Compiling %s for (%s).", name, ", ".join(aval.str_short() for aval in program.in_avals))
        with timeline.span(f"compile {name}{' with clocks' * (timeline.active and device.on_host)}", "compile"):
            return backend.compile(program, name, donated)

    code: dict[Any, Executable] = program.derived("code", dict)
    variant = donated, timeline.active, backend
    return code.get(variant) or code.setdefault(variant, make())


def compiled_loop(program: ClosedJaxpr, name: str, donated: tuple[int, ...] = (), device: Device = CPU) -> Executable:
    """The same, unless a program of the same structure has been compiled already."""
    variant = donated, timeline.active, backend_of(device), settings.trace_key
    return loop_cache.find(program, partial(compiled, program, name, donated, device), variant)


def share_code(program: ClosedJaxpr, earlier: ClosedJaxpr) -> None:
    """Let a program that has not been compiled use another's executables, if it computes the same."""
    if structure(program) == structure(earlier):
        program.derived("code", lambda: earlier.derived("code", dict))


def _first_constraint(jaxpr: Jaxpr) -> Any:
    for eqn in jaxpr.eqns:
        if eqn.primitive is sharding_constraint_p and is_spread(asked := eqn.params["sharding"]):
            if isinstance(asked.mesh, Mesh):
                return asked
        if found := next(filter(None, map(_first_constraint, subprograms(eqn.params))), None):
            return found
    return None


def mesh_of(program: ClosedJaxpr, device: Any) -> Any:
    """The mesh that the program runs on, if its arguments or its own constraints bring one."""
    if isinstance(device, Device):
        device = program.derived("constraint", lambda: (_first_constraint(program.jaxpr),))[0]
    return None if device is None or roster.has_one_device else device.mesh


def take_over(executable: Executable, device: Device, args: Sequence[Any], inputs: list[Memory]) -> None:
    """Among `inputs`, put a copy in place of memory that the executable overwrites and something else can see."""
    for n in executable.overwrites:
        inputs[n] = None  # It would count as sharing.
        inputs[n] = backend_of(device).unshared(args[n])


def run_on(
    device: Device,
    committed: bool,
    executable: Executable,
    program: ClosedJaxpr,
    args: Sequence[Any],
    donated: Sequence[int] = (),
    labels: Sequence[Any] = (),
) -> list[ConcreteArray]:
    inputs = [memory_on(device, x) for x in args]
    take_over(executable, device, args, inputs)
    results = executable.run(inputs, [args[n] for n in donated])
    typed = zip(results, program.out_avals, labels or repeat(None))
    return [holding(memory, aval, device, committed, label) for memory, aval, label in typed]


def run(
    program: ClosedJaxpr,
    args: Sequence[Any],
    name: str,
    donated: tuple[int, ...] = (),
    find: Find = compiled,
    labels: Sequence[Any] = (),
) -> list[Any]:
    """Run where the arguments are. On one device, `labels` has what each result reports, or None."""
    device, committed = choose_device(args)
    mesh, is_debugging = mesh_of(program, device), settings.debug_nans or settings.debug_infs
    if asking.effect in program.effects:
        asking.answer(program, args, mesh or device)
    at_once = () if is_debugging else donated  # Debugging reruns the program, on the arguments as they were.
    if mesh is None:
        executable = find(program, name, at_once, device)
        labels = labels or labels_from(args, program)
        with timeline.span(name, "run"):
            results = run_on(device, committed, executable, program, args, at_once, labels)
    elif mesh.is_on_cards:
        from jiffy._engine.runtime.running import on_cards

        with timeline.span(name, "run"):
            results = on_cards.run(program, args, name, mesh, find, at_once)
    else:
        from jiffy._engine.runtime.running import sharded

        with timeline.span(name, "run"):
            results = sharded.run(program, args, name, mesh, find)
    if is_debugging:
        bad_floats.check_results(program, args, results, name)
    for n in donated:
        # In JAX an argument that is not on the mesh is copied to it, and only the copy is donated.
        if mesh is None or is_spread(args[n].device):
            args[n].delete()
    return results


def run_at(
    device: Device, program: ClosedJaxpr, args: Sequence[Any], name: str, donated: tuple[int, ...], labels: Any = ()
) -> list[Any]:
    """Run on a device that the user named, and commit the results to it."""
    with default_device(device):
        results = run(program, [moved(x, device, True) for x in args], name, labels=labels)
    for n in donated:
        args[n].delete()
    return [x if x.committed else moved(x, device, True) for x in results]
