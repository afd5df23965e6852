"""What lets a test run both on the simulator and on a real card."""

import gc
import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import jiffy
from jiffy._engine.runtime.placing.backends import backend_of

CPU, GPU = jiffy.devices("cpu")[0], jiffy.devices("gpu")[0]
RUNTIME = backend_of(GPU).runtime
SIMULATED = os.environ.get("JIFFY_TEST_GPU") != "real"
cupy = RUNTIME.module("cupy")
only_simulated = pytest.mark.skipif(not SIMULATED, reason="only the simulator can show this")
only_real = pytest.mark.skipif(SIMULATED, reason="needs a card")

_SPIN = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'


def stream_of(device):
    with (runtime := backend_of(device).runtime).lock:
        return runtime.stream


@contextmanager
def stalled(*streams):
    """Work that is queued inside does not start at once: on a card, not for about half a second."""
    if not SIMULATED:  # Unloading a dead function's code would wait for the stall.
        gc.collect()
        RUNTIME.synchronize(), RUNTIME.synchronize()
    for stream in streams:
        if SIMULATED:
            stream.is_stalled = True
        else:
            with cupy.cuda.Device(stream.device_id):
                cupy.RawKernel(_SPIN, "spin")((1,), (1,), (np.int64(10**9),), stream=stream)
    try:
        yield
    finally:
        for stream in streams:
            stream.is_stalled = False
            stream.synchronize()


@contextmanager
def counted(device=GPU):
    """What the simulator does inside. On a card, nothing is counted."""
    counts = getattr(backend_of(device).runtime, "counts", Counter())
    before, found = counts.copy(), Counter()
    yield found
    found.update(counts - before)


def python(source, **environment):
    """What a new process prints."""
    done = subprocess.run([sys.executable, "-c", source], env=os.environ | environment, capture_output=True, text=True)
    return done.stdout + done.stderr
