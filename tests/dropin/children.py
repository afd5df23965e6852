"""Running code in a process of its own, for tests that could crash or hang, or that change the whole process."""

import os
import subprocess
import sys
import textwrap

HEAD = "import jax, jax.numpy as jnp, numpy as np\nfrom jax import lax\n"

PEAK = """
def peak_megabytes(compute):
    def status(name):
        return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(name))
    jax.jit(jnp.sin)(1.0)
    before = status("VmRSS")
    jax.block_until_ready(compute())
    return status("VmHWM") - before
"""


def child(code, devices=1, seconds=60, first="", launcher=(), **env):
    """Require that the code ends well, and give what it printed. `first` runs before `jax` is imported."""
    source = textwrap.dedent(first) + "\n" + HEAD + textwrap.dedent(code)
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | env
    command = [*launcher, sys.executable, "-c", source]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0, (done.returncode, done.stderr[-600:])
    return done.stdout
