"""In this group the default device is a GPU: the simulator, unless JIFFY_CUDA_SIMULATOR=0 asks for a real one."""

import os

import pytest

os.environ.setdefault("JIFFY_CUDA_SIMULATOR", "1")
os.environ["JAX_PLATFORMS"] = "cuda"


@pytest.fixture(autouse=True, scope="session")
def the_default_device_is_a_gpu():
    import jiffy

    assert jiffy.default_backend() == "gpu", "Run this group in a process of its own."
