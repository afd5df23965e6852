"""In this group `jax` is JAX itself. If it were jiffy, the tests would compare jiffy with itself and always pass."""

import importlib.metadata
import importlib.util
import os
import sys

import pytest

# The tests of the CUDA back end run some of this group again with jiffy on the GPU. The oracle stays on the CPU.
os.environ["JAX_PLATFORMS"] = os.environ.get("JIFFY_TEST_PLATFORM", "cpu")
importlib.import_module("jax").config.update("jax_platforms", "cpu")


def assert_jax_is_the_oracle():
    spec = importlib.util.find_spec("jax")
    assert spec is not None, 'These tests need JAX: pip install -e ".[test]"'
    installed = importlib.metadata.distribution("jax")
    installer = installed.read_text("INSTALLER")
    assert installer != "jiffy\n", "jiffy's shim stands where JAX should be: run `jiffy shim remove`."
    assert installed.locate_file("jax/__init__.py").samefile(spec.origin), "Run these tests without `jiffy run`."
    assert sys.modules.get("jax.numpy", "absent") is not sys.modules.get("jiffy.numpy")


assert_jax_is_the_oracle()


@pytest.fixture(autouse=True, scope="session")
def no_test_replaced_the_oracle():
    yield
    assert_jax_is_the_oracle()
