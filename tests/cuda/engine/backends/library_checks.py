"""Running a function on the GPU and the CPU, and seeing which of its steps went to a library."""

import importlib
import os
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy._engine.backends.cuda.libraries import planning, routines
from jiffy._engine.runtime.placing.backends import backend_of

CPU, GPU = jiffy.devices("cpu")[0], jiffy.devices("gpu")[0]


def normal(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@contextmanager
def compiled_calls():
    """A list that gains each step that is compiled for the GPU and is not a kernel."""
    with mock.patch.object(routines, "prepare", wraps=routines.prepare) as prepare:
        yield (calls := [])
    calls += [call.args[1] for call in prepare.call_args_list]


def assert_close(got, wanted, tolerance):
    """To within a fraction of each array's largest element, with the same infinities and NaNs."""
    for x, y in zip(*map(jiffy.tree.leaves, (got, wanted)), strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        if jnp.issubdtype(x.dtype, jnp.inexact):
            x, y = (np.asarray(z).astype(complex if z.dtype.kind == "c" else float) for z in (x, y))
            assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y[np.isfinite(y)]).max(initial=1e-30))
        else:
            assert_array_equal(x, y)


def calls_of(function, *args, tolerance=2e-5, reference=None, runs=1):
    """Check the GPU against the CPU, and give the GPU's calls. The third run replays a graph."""
    wanted = jiffy.jit(reference or function)(*jiffy.device_put(args, CPU))
    jitted, there = jiffy.jit(partial(function)), jiffy.device_put(args, GPU)
    with compiled_calls() as calls:
        for _ in range(runs):
            assert_close(jitted(*there), wanted, tolerance)
    return calls


def jobs_of(*args, **options):
    """As `calls_of`, when every call is a library's job."""
    calls = calls_of(*args, **options)
    assert [call.primitive for call in calls if "job" not in call.params] == []
    return [call.params["job"] for call in calls]


def stand_in(name):
    if os.environ.get("JIFFY_TEST_GPU") == "real":
        pytest.skip("it needs the simulator")
    return importlib.import_module(f"gpu_simulator.libraries.{name}")


@contextmanager
def reopened(is_installed=True):
    """Inside, the libraries are asked afresh."""
    libraries = planning.libraries_of(runtime := backend_of(GPU).runtime)

    def module(name, find=runtime.module):
        if not is_installed and name.startswith(("nvmath", "cudnn")):
            raise ModuleNotFoundError(f"No module named {name!r}")
        return find(name)

    with mock.patch.multiple(libraries, _opened={}, _plans={}), mock.patch.object(runtime, "module", module):
        yield
