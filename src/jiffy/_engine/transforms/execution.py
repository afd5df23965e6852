"""Running a traced program as compiled code, and keeping that code."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jiffy._engine.core import timeline
from jiffy._engine.core.array import Array
from jiffy._engine.core.config import settings
from jiffy._engine.core.jaxpr import ClosedJaxpr, call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import Params, Primitive, Trace, Tracer, check_floats, eval_trace, leaked, use_trace
from jiffy._engine.primitives import control
from jiffy._engine.transforms.programs import bind_on, structure, without_effects

_KEPT_BY_STRUCTURE = 512
_by_structure: dict[Hashable, Any] = {}
_lock = threading.Lock()


def compiled(program: ClosedJaxpr, name: str, donated: tuple[int, ...] = ()) -> Any:
    """The program's executable. Its `call` takes NumPy arrays, and gives a list of arrays."""

    def make() -> Any:
        for const in program.consts:
            if isinstance(const, Tracer):
                raise leaked(const)
        if settings.log_compiles:
            types = ", ".join(aval.str_short() for aval in program.in_avals)
            importlib.import_module("logging").getLogger("jiffy").warning("Compiling %s for (%s).", name, types)
        with timeline.span(f"compile {name}", "compile"):
            # Imported here so that a program that compiles nothing never loads LLVM.
            return importlib.import_module("jiffy._engine.backends.cpu.executable").Executable(program, name, donated)

    return program.derived(("executable", donated), make)


def run(program: ClosedJaxpr, args: Sequence[Any], name: str, executable: Any = None) -> list[Array]:
    with timeline.span(name, "run"):
        results = (executable or compiled(program, name)).call([arg._value for arg in args])
    if settings.debug_nans or settings.debug_infs:
        _check_floats(program, args, results, name)
    return results


def run_donating(program: ClosedJaxpr, args: Sequence[Any], name: str, donated: tuple[int, ...]) -> list[Array]:
    """Run, and delete the donated arguments. The program may overwrite those whose memory nothing else shares.

    One array may be donated twice, since an eager operation that changes nothing returns its operand.
    """
    if settings.debug_nans or settings.debug_infs:  # A rerun would need the arguments as they were.
        results = run(program, args, name)
    else:
        executable = compiled(program, name, donated)
        with timeline.span(name, "run"):
            results = executable.call_donating(args)
    for n in donated:
        args[n].delete()
    return results


def _check_floats(program: ClosedJaxpr, args: Sequence[Array], results: Sequence[Any], name: str) -> None:
    try:
        for result in results:
            check_floats(name, result._value, None)
    except FloatingPointError as error:
        found = error
    else:
        return
    with use_trace(_StepByStep()):  # Eager mode checks every operation, so this raises at the first bad one.
        call(without_effects(program), *args)
    raise FloatingPointError(f"{found} Run step by step, no operation made it, so it was among the inputs.")


class _StepByStep(Trace):
    """Runs nested programs and loops from Python."""

    __slots__ = ()

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is control.loop_p:
            while (step := params["step"](*args))[0]:
                args = step[1]()
            return args
        if primitive is control.branch_p:
            return params["branches"][int(args[0])]()
        if primitive.evaluate is None and primitive.expand is not None:
            return primitive.expand(*args, **params)
        return bind_on(eval_trace, primitive, args, params)


def run_by_structure(primitive: Primitive) -> Callable[..., list[Array]]:
    """The eager rule of a loop: compile it, unless a loop of the same structure has been compiled already."""

    def impl(*args: Array, **params: Any) -> list[Array]:
        program = trace_flat(lambda *xs: primitive.bind(*xs, **params), [arg.aval for arg in args])
        key = structure(program)
        with _lock:
            executable = _by_structure.pop(key, None)
        executable = executable or compiled(program, primitive.name)
        with _lock:
            _by_structure[key] = executable
            if len(_by_structure) > _KEPT_BY_STRUCTURE:
                del _by_structure[next(iter(_by_structure))]
        return run(program, args, primitive.name, executable)

    return impl


def forget_compiled_loops() -> None:
    with _lock:
        _by_structure.clear()
