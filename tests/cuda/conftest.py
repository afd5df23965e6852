"""In this group the default device is a GPU: the simulator, unless JIFFY_TEST_GPU=real asks for a real one."""

import importlib
import os
import sys

import pytest

os.environ["JAX_PLATFORMS"] = "cuda"
if os.environ.get("JIFFY_TEST_GPU") != "real":
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH_WITH_SIMULATOR"]
    sys.path.append(os.environ["PYTHONPATH"].split(os.pathsep)[-1])
    importlib.import_module("gpu_simulator")


@pytest.fixture(autouse=True, scope="session")
def the_default_device_is_a_gpu():
    import jiffy

    assert jiffy.default_backend() == "gpu", "Run this group in a process of its own."
