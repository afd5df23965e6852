"""Running a traced program as compiled code, and keeping that code."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.core import timeline
from jiffy._engine.core.array import Array
from jiffy._engine.core.config import settings
from jiffy._engine.core.device import CPU, Device, accelerators, default_device
from jiffy._engine.core.jaxpr import ClosedJaxpr, Jaxpr, subprograms
from jiffy._engine.core.placement import choose_device, moved
from jiffy._engine.core.sharding import is_spread
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Primitive, Tracer, leaked
from jiffy._engine.core.transfers import sharding_constraint_p
from jiffy._engine.transforms import bad_floats, loop_cache, retracing
from jiffy._engine.transforms.programs import structure


def compiled(program: ClosedJaxpr, name: str, donated: tuple[int, ...] = (), device: Any = CPU) -> Any:
    """The program's executable. On the CPU, its `call` takes NumPy arrays, and gives a list of arrays."""
    profiling = timeline.active

    def make() -> Any:
        for const in program.consts:
            if isinstance(const, Tracer):
                raise leaked(const)
        if settings.log_compiles:
            types = ", ".join(aval.str_short() for aval in program.in_avals)
            retracing.log("Compiling %s for (%s).", name, types)
        if not device.on_host:
            with timeline.span(f"compile {name}", "compile"):
                return device.compile(program, name)
        if profiling:
            with timeline.span(f"compile {name} with clocks", "compile"):
                module = importlib.import_module("jiffy._engine.backends.cpu.profiling")
                return module.LoggingExecutable(program, name, donated)
        with timeline.span(f"compile {name}", "compile"):
            # Imported here so that a program that compiles nothing never loads LLVM.
            return importlib.import_module("jiffy._engine.backends.cpu.executable").Executable(program, name, donated)

    code: dict[Any, Any] = program.derived("code", dict)
    variant = donated, profiling, device
    return code.get(variant) or code.setdefault(variant, make())


def share_code(program: ClosedJaxpr, earlier: ClosedJaxpr) -> None:
    """Let a program that has not been compiled use another's executables, if it computes the same."""
    if structure(program) == structure(earlier):
        program.derived("code", lambda: earlier.derived("code", dict))


def _first_constraint(jaxpr: Jaxpr) -> Any:
    for eqn in jaxpr.eqns:
        if eqn.primitive is sharding_constraint_p:
            return eqn.params["sharding"]
        if found := next(filter(None, map(_first_constraint, subprograms(eqn.params))), None):
            return found
    return None


def mesh_of(program: ClosedJaxpr, device: Any) -> Any:
    """The mesh that the program runs on, if its arguments or its own constraints bring one."""
    if isinstance(device, Device):
        device = program.derived("constraint", lambda: (_first_constraint(program.jaxpr),))[0]
    return device and device.mesh


def run(program: ClosedJaxpr, args: Sequence[Any], name: str, find: Callable[..., Any] = compiled) -> list[Array]:
    """`find` gives the executable, as `compiled` does."""
    device, committed = choose_device(args) if accelerators.possible else (CPU, False)
    mesh = mesh_of(program, device) if accelerators.possible else None
    executable: Any = find(program, name, device=CPU if device.on_host else device) if mesh is None else None
    with timeline.span(name, "run"):
        if mesh is not None:
            results = importlib.import_module("jiffy._engine.transforms.sharded").run(program, args, name, mesh, find)
        elif not device.on_host:
            results = executable.call(args, committed)
        else:
            results = executable.call([arg._value for arg in args])
            results = [moved(x, device, committed) for x in results] if accelerators.possible else results
    if settings.debug_nans or settings.debug_infs:
        bad_floats.check_results(program, args, results, name)
    return results


def run_donating(program: ClosedJaxpr, args: Sequence[Any], name: str, donated: tuple[int, ...]) -> list[Array]:
    """Run, and delete the donated arguments. The program may overwrite those whose memory nothing else shares."""
    # Debugging reruns the program, which needs the arguments as they were.
    if not (settings.debug_nans or settings.debug_infs or accelerators.possible):
        executable = compiled(program, name, donated)
        with timeline.span(name, "run"):
            return executable.call_donating(args)
    results = run(program, args, name)
    if accelerators.possible and mesh_of(program, choose_device(args)[0]) is not None:
        # In JAX any other argument is copied to the devices, and only the copy is donated.
        donated = tuple([n for n in donated if is_spread(args[n].device)])
    for n in donated:
        args[n].delete()
    return results


def run_on(device: Any, program: ClosedJaxpr, args: Sequence[Any], name: str, donated: tuple[int, ...]) -> list[Array]:
    """Run on a device that the user named, and commit the results to it."""
    with default_device(device):
        results = run(program, [moved(x, device, True) for x in args], name)
    for n in donated:
        args[n].delete()
    return [moved(x, device, True) for x in results]


def _compiled_loop(program: ClosedJaxpr, name: str, device: Any) -> Any:
    return loop_cache.find(
        program, lambda: compiled(program, name, device=device), (timeline.active, device, settings.trace_key)
    )


def run_by_structure(primitive: Primitive) -> Callable[..., list[Array]]:
    """The eager rule of a loop: compile it, unless a loop of the same structure has been compiled already."""

    def impl(*args: Array, **params: Any) -> list[Array]:
        program = trace_flat(lambda *xs: primitive.bind(*xs, **params), [arg.aval for arg in args])
        return run(program, args, primitive.name, _compiled_loop)

    return impl
