"""What `explain` and the timeline say of a schedule's steps, on any back end."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from jiffy._engine.base.source import file_and_line
from jiffy._engine.compiler.loops.schedule import Buffer, Call, Kernel, Nest, Step, all_steps
from jiffy._engine.kernel.expr import RoutineCall

RUNS_RECORDED = 100  # Of each step in each call, so that one long loop cannot fill the timeline.
_FLOPS = {"add": 1, "sub": 1, "mul": 1, "div": 1, "sqrt": 1, "fma": 2, "muladd": 2}
_MEASURED_SECONDS, _MOST_RUNS = 0.1, 20

T = TypeVar("T")
Places = tuple[tuple[str, int], ...]


class StepReport(NamedTuple):
    """One step of a compiled program. Bytes and FLOPs are for one run of it; `runs` and `seconds` are per call."""

    kind: str  # "kernel", "blocks" (several kernels, block by block), "copy", or the name of a routine or callback.
    places: Places
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    bytes_moved: int
    flops: int
    vector_width: int  # On a GPU, the threads of a block.
    shares: int  # How many threads it could keep busy.
    why_apart: str
    runs: int = 0
    seconds: float = 0.0
    threads: int = 1


class Measurement(NamedTuple):
    steps: list[StepReport]
    compile_seconds: float
    call_seconds: float
    temporary_bytes: int


def kernels_in(*steps: Step) -> list[Kernel]:
    return [inner for inner in all_steps(steps) if isinstance(inner, Kernel)]


def step_places(*steps: Step) -> Places:
    """The user's files and lines that steps came from."""
    sources = [step.source for step in steps if type(step) is Call and step.source]
    sources += [source for kernel in kernels_in(*steps) for source in kernel.sources]
    return tuple(sorted(set(map(file_and_line, sources))))


def short_places(places: Places) -> list[str]:
    return [f"{os.path.basename(file)}:{line}" for file, line in places]


def type_names(buffers: Iterable[Buffer]) -> tuple[str, ...]:
    return tuple(buffer.aval.str_short(True) if buffer.aval else "packed" for buffer in buffers)


def nest_flops(nest: Nest) -> int:
    lengths = nest.lengths
    total = sum(len(fold.args) for fold in nest.folds if fold.dtype.kind == "f") * math.prod(lengths)
    for expr in nest.exprs:
        if expr.dtype.kind == "f":
            each = expr.routine.cost if type(expr) is RoutineCall else _FLOPS.get(expr.op, 0)
            total += each * math.prod(lengths[: expr.loops.bit_length()])
    return total


def fastest(call: Callable[[], tuple[float, T]], repeat: bool) -> tuple[float, T]:
    """`call` gives its seconds and its findings. With `repeat`, it is made several times."""
    calls = [call()]
    while repeat and len(calls) < _MOST_RUNS and (len(calls) < 2 or sum(c[0] for c in calls) < _MEASURED_SECONDS):
        calls.append(call())
    return min(calls, key=lambda each: each[0])
