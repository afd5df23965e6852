"""Runs other tests again with jiffy on a GPU: a sample on the simulator, and with `pytest -m gpu` all on a real one."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[3]
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
TABLE = [*PYTEST, TESTS / "oracle/engine/primitives/test_primitive_table.py", "-k", "compiled or jit"]
ORDINARY_INPUTS = ["-m", "jiffy", "run", *PYTEST, TESTS / "dropin/test_ordinary_inputs.py"]
PROGRAMS = TESTS / "oracle/engine/compiler/random_programs.py"


def passes(commands, simulated):
    """The commands run side by side."""
    settings = {"JAX_PLATFORMS": "cuda", "JIFFY_TEST_PLATFORM": "cuda"}
    settings |= {"PYTHONPATH": os.environ["PYTHONPATH_WITH_SIMULATOR"]} if simulated else {"JIFFY_TEST_GPU": "real"}
    running = [subprocess.Popen([sys.executable, *command], env=os.environ | settings) for command in commands]
    return not any([process.wait() for process in running])


@pytest.mark.skipif(sys.platform != "linux", reason="the simulator is tested on Linux")
def test_on_the_simulator():
    assert passes(
        [TABLE, ORDINARY_INPUTS, [PROGRAMS, "60", "--kind", "arrays"], [PROGRAMS, "10", "--kind", "selections"]],
        simulated=True,
    )


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy and a GPU")
def test_on_a_real_gpu():
    programs = [[PROGRAMS, "250", "--kind", "arrays", "--first", str(first)] for first in range(0, 2000, 250)]
    programs.append([PROGRAMS, "100", "--kind", "selections"])
    assert passes([[*PYTEST, TESTS / "cuda"], TABLE, ORDINARY_INPUTS, *programs], simulated=False)
