"""Running a program on its GPUs with a clock around each step."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from jiffy._engine.backends.interface import Executable
from jiffy._engine.compiler.loops.reports import Measurement, StepReport, fastest
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.runtime.placing.backends import backend_of
from jiffy._engine.runtime.running import execution
from jiffy._engine.topology.devices import Device, roster


def measure_on_gpus(program: ClosedJaxpr, name: str, args: Sequence[Any], repeat: bool) -> Measurement:
    """On several cards, the steps are the first one's. With `repeat`, the fastest of several calls counts."""
    executables: dict[Device, Executable] = {}
    compile_seconds = 0.0

    def find(part: ClosedJaxpr, name: str, donated: tuple[int, ...], device: Device) -> Executable:
        nonlocal compile_seconds
        if device not in executables:
            start = time.perf_counter()
            executables[device] = backend_of(device).compile_with_clocks(part, name)
            compile_seconds += time.perf_counter() - start
        return executables[device]

    def call() -> tuple[float, list[StepReport]]:
        start = time.perf_counter() - compile_seconds
        for result in execution.run(program, args, name, (), find):
            result.block_until_ready()
        seconds = time.perf_counter() - compile_seconds - start
        return seconds, [executable.latest_call() for executable in executables.values()][0]

    if repeat and roster.job is not None:  # Every process must make as many calls, whatever they take.
        call()
    seconds, steps = fastest(call, repeat and roster.job is None)
    return Measurement(steps, compile_seconds, seconds, next(iter(executables.values())).temporary_bytes)
