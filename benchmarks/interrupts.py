"""What it costs that compiled loops look for Ctrl-C, and how soon they stop. Run it on a quiet machine.

Run with: python benchmarks/interrupts.py
"""

from __future__ import annotations

import re
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.compiling import compile_program
from jiffy._engine.backends.cpu.executable import CpuExecutable

REPEATS = 15
# A step, what it starts from, and how many steps to time.
LOOPS: dict[str, tuple[Callable[[Any], Any], Any, int]] = {
    "one multiply-add": (lambda x: x * 0.5 + 1, np.float32(1), 20_000_000),
    "one cosine": (jnp.cos, np.float32(1), 2_000_000),
    "64 elements": (lambda x: x * 0.5 + 1, np.ones(64, "f"), 10_000_000),
    "a million elements": (jnp.cos, np.ones(10**6, "f"), 100),
    "a 100 x 100 inverse": (jnp.linalg.inv, np.eye(100, dtype="f"), 200),
}


class NeverLooking(ProgramWriter):
    def define(self) -> Any:
        text, count = re.subn(r"br i1 \S+, label \S+, (label \S+), !prof !0", r"br \1", "\n".join(self.scope.lines))
        assert count, "The look at Ctrl-C is no longer written in the way that this expects."
        self.scope.lines = text.split("\n")
        return super().define()


def seconds(executable: CpuExecutable, start: Any, steps: int) -> float:
    began = time.perf_counter()
    executable.run([np.asarray(start), np.asarray(steps, np.int64)])
    return time.perf_counter() - began


def seconds_to_stop(executable: CpuExecutable, start: Any) -> float:
    pressed = []
    threading.Timer(0.2, lambda: (pressed.append(time.perf_counter()), signal.raise_signal(signal.SIGINT))).start()
    with suppress(KeyboardInterrupt):
        seconds(executable, start, 2**62)
    return time.perf_counter() - pressed[0]


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    jiffy.config.update("jax_enable_x64", True)
    print(f"{'step':22}{'time with / without':>20}{'slowest stop':>15}")
    for name, (step, start, steps) in LOOPS.items():
        loop = jiffy.make_jaxpr(lambda x, n, step=step: lax.fori_loop(0, n, lambda _, v: step(v), x))
        program = loop(start, np.int64(steps))
        both = [
            CpuExecutable(compile_program(program, name, (), w), program.out_avals)
            for w in (ProgramWriter, NeverLooking)
        ]
        looking, blind = np.min([[seconds(each, start, steps) for each in both] for _ in range(REPEATS)], axis=0)
        slowest = max(seconds_to_stop(both[0], start) for _ in range(5))
        print(f"{name:22}{looking / blind:20.3f}{slowest * 1e3:12.0f} ms", flush=True)


if __name__ == "__main__":
    main()
