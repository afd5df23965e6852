"""`JAX_PLATFORMS=xla`, in processes of its own. JIFFY_TEST_SWEEP=1 runs the whole primitive table there."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[3]
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
SAMPLE = "gather.0 scatter.0 sort.1 conv_general reduce_window_max cumsum.1 scan while cond".split()
PROGRAM = """
import pickle, sys
import jiffy as jax, jiffy.numpy as jnp, numpy as np

assert jax.default_backend() == "xla" and repr(jax.devices()) == "[XlaDevice(id=0)]"
x = np.arange(10_000, dtype=np.float32).reshape(100, 100).T
y = jax.jit(lambda x, unused: x * 2)(x, 0).block_until_ready()
assert y.is_ready() and y.device is jax.devices()[0] is pickle.loads(pickle.dumps(y.device))
assert (np.from_dlpack(y + 1) == x * 2 + 1).all()
assert jax.jit(jax.grad(lambda n, x: x * 2.0, allow_int=True))(3, 1.0).dtype == jax.dtypes.float0
assert jax.jit(lambda: None)() is None
assert jax.jit(jnp.sin).lower(x).compile().memory_analysis().output_size_in_bytes == x.nbytes
assert "jaxlib" in sys.modules and "jax" not in sys.modules
assert jax.jit(jnp.sum)(jax.device_put(y[0], jax.devices("cpu")[0])) == x[0].sum() * 2
"""


def run(*arguments, platform="xla"):
    settings = {"JAX_PLATFORMS": platform, "JIFFY_TEST_PLATFORM": platform, "JIFFY_TEST_SWEEP": "0"}
    done = subprocess.run([sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_programs_run_without_jax():
    assert run("-c", PROGRAM) == (0, "")


def test_ordinary_inputs():
    status, output = run("-m", "jiffy", "run", *PYTEST, TESTS / "dropin/test_ordinary_inputs.py")
    assert status == 0, output


def test_primitive_table():
    chosen = "" if os.environ.get("JIFFY_TEST_SWEEP") == "1" else f"jit_matches and ({' or '.join(SAMPLE)})"
    status, output = run(*PYTEST, TESTS / "oracle/engine/primitives/test_primitive_table.py", "-k", chosen)
    assert status == 0, output


@pytest.mark.parametrize("platform, missing", [("xla", "jaxlib"), ("tpu", "libtpu")])
def test_what_is_missing_is_named(platform, missing, monkeypatch):
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    program = f"import sys; sys.modules['{missing}'] = None; import jiffy; jiffy.devices()"
    assert f"{missing} is not installed" in run("-c", program, platform=platform)[1]


def test_another_version_of_jaxlib_is_refused_by_name():
    program = "import jaxlib.version; jaxlib.version.__version__ = '0.12.2'; import jiffy; jiffy.devices()"
    assert "it is version 0.12.2, and jiffy needs 0.10.2" in run("-c", program, platform="xla")[1]
