"""Run every test. Any arguments go to pytest.

The groups need a process each: in tests/oracle `jax` is JAX itself, in tests/dropin it is jiffy, in tests/cuda
the default device is a simulated GPU, and in tests/devices there are four CPU devices.
"""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
GROUPS = {
    "oracle": [sys.executable],
    "dropin": [sys.executable, "-m", "jiffy", "run"],
    "cuda": [sys.executable],
    "devices": [sys.executable, "-m", "jiffy", "run"],
}
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]

if __name__ == "__main__":
    statuses = {
        group: subprocess.call([*python, "-m", "pytest", "-q", *IN_PARALLEL, TESTS / group, *sys.argv[1:]])
        for group, python in GROUPS.items()
    }
    # A selection with -k may leave one group empty.
    ran = {group: status for group, status in statuses.items() if status != pytest.ExitCode.NO_TESTS_COLLECTED}
    for group, status in ran.items():
        print(f"{group}: {'FAILED' if status else 'passed'}")
    sys.exit(any(ran.values()) or not ran)
