"""A long run: threads compile distinct programs and call them, checking every answer and watching memory.

Run with: python tools/soak.py
It reads resident memory from /proc, so it needs Linux.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.retracing import RecompilationWarning
from jiffy._engine.backends.cpu.native.functions import Gathering

MOST_GROWTH_MB = 100
WARM_UP_COMPILES, ROUNDS = 200, 10
THREADED = 1 << 17


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def program(k: int) -> tuple[Callable[..., Any], Callable[[np.ndarray], Any], int]:
    """A function with `k` in its code, NumPy's version, and a length. All values are whole, so answers are exact."""
    size = 4 + k % 61
    kinds = [
        (lambda x: x * k + 1, lambda x: x * k + 1, size),
        (lambda x: (x + k).sum(), lambda x: (x + k).sum(), size),
        (lambda x: lax.fori_loop(0, 5, lambda i, v: v + i + k, x), lambda x: x + 10 + 5 * k, size),
        (jiffy.grad(lambda x: (k * x * x).sum()), lambda x: 2 * k * x, size),
        (lambda x: jnp.outer(x, x) @ x + k, lambda x: np.outer(x, x) @ x + k, size),
        (lambda x: x.at[jnp.argmax(x)].add(k), lambda x: x + k * (np.arange(x.size) == x.argmax()), size),
        (lambda x: jiffy.pure_callback(np.flip, x, x + k), lambda x: x[::-1] + k, size),
    ]
    return (*kinds[0][:2], THREADED + k) if k % 50 == 0 else kinds[k % len(kinds)]


def exercise(k: int, calls: int, shared: Callable[..., Any]) -> None:
    """Compile program `k`, and make `calls` calls. One in ten is to a function that all the threads share."""
    function, reference, size = program(k)
    inputs = np.random.default_rng(k).integers(0, 9, (3, size)).astype("f")
    cases = [(jiffy.jit(function), jnp.asarray(x), reference(x)) for x in inputs] * 3
    cases.append((shared, jnp.asarray(inputs[0, :4]), -inputs[0, :4]))
    for call in range(calls):
        jitted, x, expected = cases[call % len(cases)]
        if not np.array_equal(jitted(x), expected):
            raise AssertionError(f"Program {k} gave a wrong answer at call {call}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiles", type=int, default=5000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=4)
    options = parser.parse_args()
    warnings.simplefilter("ignore", RecompilationWarning)
    calls_each, shared = -(-options.calls // options.compiles), jiffy.jit(lambda x: -x)

    generated, finish = [0], Gathering.finish

    def counting(gathering: Gathering) -> Any:
        generated[0] = next(numbers_given)
        return finish(gathering)

    Gathering.finish, numbers_given = counting, itertools.count(1)  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.threads) as pool:
        jiffy.config.update("jiffy_cache_dir", cache)

        def run(numbers: Any) -> None:
            list(pool.map(lambda k: exercise(k, calls_each, shared), numbers))

        run(range(2, 2 + WARM_UP_COMPILES))
        start, numbers_given, growth, done = resident_mb(), itertools.count(1), 0.0, 0
        for numbers in np.array_split(2 + WARM_UP_COMPILES + np.arange(options.compiles), ROUNDS):
            run(numbers.tolist())
            growth, done = max(growth, resident_mb() - start), done + len(numbers)
            print(f"{generated[0]:6} compiles {done * calls_each:9} calls {resident_mb() - start:+7.1f} MB", flush=True)
    print(f"Every answer was right. Memory was {start:.0f} MB after warm-up, and grew by at most {growth:.1f} MB.")
    sys.exit(growth >= MOST_GROWTH_MB or generated[0] < options.compiles)


if __name__ == "__main__":
    main()
