"""In this group the devices are GPUs: four simulated ones, unless JIFFY_TEST_GPU=real asks for real ones."""

import importlib
import os
import sys

import pytest

os.environ["JAX_PLATFORMS"] = "cuda"
if os.environ.get("JIFFY_TEST_GPU") != "real":
    os.environ["JIFFY_TEST_CARDS"] = "4"
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH_WITH_SIMULATOR"]
    sys.path.append(os.environ["PYTHONPATH"].split(os.pathsep)[-1])
    importlib.import_module("gpu_simulator")


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: needs a card that no other process is using")
    config.addinivalue_line("filterwarnings", "error:A CUDA graph could not be recorded")


@pytest.fixture(autouse=True, scope="session")
def the_default_device_is_a_gpu():
    import jiffy

    assert jiffy.default_backend() == "gpu", "Run this group in a process of its own."
