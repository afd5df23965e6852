"""The time from a new process to its first compiled result, with an empty cache, beside JAX. Best of ten."""

import os
import subprocess
import sys
import tempfile
import time

PROGRAM = "import {0} as jax, {0}.numpy as jnp; print(jax.jit(lambda x: jnp.sum(jnp.tanh(x) ** 2))(jnp.ones(1000)))"


def seconds(package):
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", PROGRAM.format(package)], os.environ | {"JIFFY_CACHE_DIR": cache}
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


if __name__ == "__main__":
    ours, theirs = map(min, zip(*[(seconds("jiffy"), seconds("jax")) for _ in range(10)]))
    print(f"jiffy {ours * 1e3:.0f} ms, JAX {theirs * 1e3:.0f} ms: {theirs / ours:.2f}x")
