"""The lead over JAX on an idle machine, and with another process spinning on every core.

Each side runs in a process of its own for about a second, and the mean time of a call counts: the slow calls are the
point.
"""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

WORKLOADS = ("heat", "mlp_step", "softmax", "selu", "leapfrog", "conv_grad")
SIDES = ([sys.executable, "-m", "jiffy", "run"], [sys.executable])


def measure():
    import jax

    for name in WORKLOADS:
        function, args = runpy.run_path(Path(__file__).with_name("workloads") / f"{name}.py")["build"]()
        jax.block_until_ready(function(*args))
        start, calls = time.perf_counter(), 0
        while time.perf_counter() < start + 1:
            jax.block_until_ready(function(*args))
            calls += 1
        print((time.perf_counter() - start) / calls)


def race(rivals):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(rivals)]
    try:
        return [list(map(float, subprocess.check_output([*side, __file__, "measure"]).split())) for side in SIDES]
    finally:
        for spinner in spinners:
            spinner.kill()


if __name__ == "__main__":
    if sys.argv[1:]:
        measure()
    else:
        for name, *times in zip(WORKLOADS, *race(0), *race(len(os.sched_getaffinity(0)))):
            idle, busy = (f"{ours * 1e3:7.2f} ms, {peer / ours:5.2f}x" for ours, peer in (times[:2], times[2:]))
            print(f"{name:10} idle {idle}    busy {busy}")
