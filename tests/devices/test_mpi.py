"""Jobs of several processes on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="module")
def mpi_works():
    if not shutil.which("mpiexec") or subprocess.call([sys.executable, "-c", "import mpi4py.MPI"]):
        pytest.skip("needs an MPI library that mpi4py can load, such as MPICH")


def job(ranks, *arguments):
    script = Path(__file__).with_name("mpi_jobs.py")
    command = ["mpiexec", "-n", str(ranks), sys.executable, "-m", "jiffy", "run", script, *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("ranks, name", [(2, "train"), (4, "train"), (4, "exchange"), (2, "programs")])
def test_every_rank_finishes(ranks, name):
    done = job(ranks, name)
    assert (done.returncode, done.stdout.count("is done")) == (0, ranks), done.stderr


@pytest.mark.parametrize(
    "how, said", [("raise", "a bad batch"), ("exit", "Process 1 has ended"), ("kill", "at step 3")]
)
def test_the_job_ends_when_a_rank_does(how, said):
    done = job(3, "fail", how)
    assert done.returncode != 0 and said in done.stderr and "is done" not in done.stdout
