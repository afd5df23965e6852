"""The gain that each program's schedule allows on 64 cores. It is a model, and not a measurement on such a machine.

    JIFFY_NUM_THREADS=1 python benchmarks/cores.py [FOLDER ...]

Each step is timed on one thread. On 64, one that is cut into n shares is taken to last ceil(n / 64) / n of that, plus
the cost of a barrier. Library calls gain nothing, and memory is taken to keep up.
"""

import math
import runpy
import statistics
import sys
from pathlib import Path

import jiffy

CORES, BARRIER_SECONDS, SHORTEST_SECONDS = 64, 2e-6, 0.01


def on_many_cores(step):
    if step.shares < 2:
        return step.seconds
    return step.seconds * math.ceil(step.shares / CORES) / step.shares + BARRIER_SECONDS * step.runs


if __name__ == "__main__":
    if jiffy.num_threads() > 1:
        sys.exit("Set JIFFY_NUM_THREADS=1.")
    jiffy.install()
    folders = sys.argv[1:] or [Path(__file__).with_name(name) for name in ("workloads", "wider", "programs")]
    gains = []
    for path in sorted(path for folder in folders for path in Path(folder).glob("*.py")):
        program = runpy.run_path(path)
        with jiffy.enable_x64(program["X64"]):
            function, args = program["build"]()
            if not hasattr(function, "lower"):
                continue
            steps = jiffy.explain(function)(*args).steps
        if (seconds := sum(step.seconds for step in steps)) >= SHORTEST_SECONDS:
            gains.append(seconds / sum(map(on_many_cores, steps)))
            print(f"{path.stem:24}{seconds * 1e3:9.1f} ms{gains[-1]:7.1f}x", flush=True)
    print(f"median of {len(gains)}: {statistics.median(gains):.1f}x (modelled)")
