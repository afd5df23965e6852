#!/usr/bin/env python3
"""Time the first call of each compiled program in a second process, and the first call after an edit.

    caches.py [PATH ...]

Each side runs a program twice with one cache folder, in new processes. JAX is told to keep everything that it compiles.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from race import check_agreement, kind_of, launch

import jiffy
import jiffy.numpy as jnp

HERE = Path(__file__).parent
KERNELS = 100


def cold_and_warm(side: str, workload: Path) -> list[dict]:
    with tempfile.TemporaryDirectory() as cache:
        variables = {"JIFFY_CACHE_DIR": cache}
        if side == "peer":
            variables = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        return [launch(sys.executable, side, workload, 0, **variables) for _ in range(2)]


def first_call_seconds(divisor: int) -> float:
    """Of a program whose kernels all differ. One has `divisor` in its code, as an integer, which is never left open."""

    def program(xs: list) -> list:
        return [jnp.tanh(x) ** (n + 2) + (x.astype(int) // divisor if n == 0 else 0) for n, x in enumerate(xs)]

    xs = [jnp.asarray(np.ones(20_000 + n, np.float32)) for n in range(KERNELS)]
    start = time.perf_counter()
    jiffy.jit(program)(xs)
    return time.perf_counter() - start


def main() -> None:
    jiffy.config.update("jiffy_disk_cache", False)
    shares = []
    for _ in range(5):
        jiffy.clear_caches()
        whole = first_call_seconds(3)
        shares.append(first_call_seconds(5) / whole)
    print(f"After one constant of {KERNELS} kernels changes: {statistics.median(shares):.2f} of {whole * 1e3:.0f} ms")
    paths = list(map(Path, sys.argv[1:])) or [HERE / "workloads", HERE / "programs"]
    print(f"{'ms':24}{'jiffy':>9}{'warm':>9}{'JAX':>9}{'warm':>9}{'JAX / warm':>12}{'warm / warm':>12}")
    for path in paths:
        ratios = []
        for workload in sorted(path.glob("*.py")) if path.is_dir() else [path]:
            if kind_of(workload) != "eager":
                runs = [*cold_and_warm("ours", workload), *cold_and_warm("peer", workload)]
                check_agreement(runs[1]["outputs"], runs[2]["outputs"])
                if runs[0]["outputs"] != runs[1]["outputs"]:
                    raise RuntimeError(f"{workload.stem} gave other results from the cache.")
                _, warm, *peer = times = [run["first"] * 1e3 for run in runs]
                ratios.append([each / warm for each in peer])
                cells = [f"{each:9.1f}" for each in times] + [f"{each:12.1f}" for each in ratios[-1]]
                print(f"{workload.stem:24}{''.join(cells)}", flush=True)
        means = [f"{statistics.geometric_mean(column):12.1f}" for column in zip(*ratios)]
        print(f"{f'geometric mean, {path.stem}':60}{''.join(means)}")


if __name__ == "__main__":
    main()
