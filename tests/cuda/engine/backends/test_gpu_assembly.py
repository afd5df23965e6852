"""The PTX of every workload assembles, for each architecture, and its elementwise and reduction kernels never spill."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import jiffy
import jiffy.numpy
from jiffy._engine.backends.cuda.executable import llvm_text
from jiffy._engine.backends.cuda.graphs import STEERING
from jiffy._engine.backends.cuda.ptx import to_ptx

WORKLOADS = sorted((Path(__file__).parents[4] / "benchmarks" / "workloads").glob("*.py"))


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
def test_workloads_assemble(path, tmp_path):
    with mock.patch.dict(sys.modules, {"jax": jiffy, "jax.numpy": jiffy.numpy}):
        workload = runpy.run_path(path)
    with jiffy.enable_x64(workload["X64"]), jiffy.default_device("cpu"):
        function, args = workload["build"]()
        text = llvm_text(jiffy.make_jaxpr(function)(*args))
    (tmp_path / "kernels.ptx").write_bytes(ptx := to_ptx(text))
    assert ptx.count(b".entry") == text.count("define ptx_kernel")
    if not shutil.which("ptxas"):
        pytest.skip("PTX was generated, but there is no ptxas to assemble it")
    for architecture in ("sm_80", "sm_90"):
        command = ["ptxas", "-v", f"-arch={architecture}", "kernels.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert set(re.findall(r"(\d+) bytes spill", done.stderr)) <= {"0"}


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_the_kernels_that_steer_graphs_and_take_tables_assemble(tmp_path):
    with jiffy.default_device("cpu"):
        stack = llvm_text(jiffy.make_jaxpr(jiffy.numpy.stack)([jiffy.numpy.ones(())] * 600))
    assert "%table" in stack
    for text in (STEERING, stack):
        (tmp_path / "kernels.ptx").write_bytes(to_ptx(text))
        subprocess.run(["ptxas", "-arch=sm_80", "kernels.ptx"], cwd=tmp_path, check=True)
