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


PROCESSES = {
    "one device": {"JAX_NUM_CPU_DEVICES": "1"},
    "two devices": {"JAX_NUM_CPU_DEVICES": "2"},
    "a simulated GPU": {
        "JAX_PLATFORMS": "cuda",
        "JIFFY_TEST_CARDS": "4",
        "PYTHONPATH": os.environ["PYTHONPATH_WITH_SIMULATOR"],
    },
}


def job(ranks, each_with, arguments, script="mpi_jobs.py", **env):
    script, env = Path(__file__).with_name(script), os.environ | PROCESSES[each_with] | env
    command = ["mpiexec", "-n", str(ranks), sys.executable, "-m", "jiffy", "run", script, *arguments.split()]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    "ranks, each_with, arguments",
    [
        (2, "one device", "train"),
        (4, "one device", "train"),
        (4, "one device", "exchange"),
        (3, "one device", "traffic"),
        (2, "one device", "eager"),
        (2, "one device", "disagree"),
        (4, "one device", "grid 2"),
        (2, "one device", "programs"),
        (4, "one device", "programs 10 25 2"),
        (2, "two devices", "train"),
        (2, "two devices", "exchange"),
        (2, "two devices", "traffic"),
        (2, "two devices", "grid 2"),
        (3, "two devices", "grid 2"),
        (2, "a simulated GPU", "train"),
        (2, "a simulated GPU", "exchange"),
        (2, "a simulated GPU", "traffic"),
    ],
)
def test_every_rank_finishes(ranks, each_with, arguments):
    done = job(ranks, each_with, arguments)
    assert (done.returncode, done.stdout.count("is done")) == (0, ranks), done.stderr


@pytest.mark.parametrize(
    "each_with, how, said",
    [
        ("one device", "raise", "a bad batch"),
        ("one device", "exit", "Process 1 has ended"),
        ("one device", "shutdown", "Process 1 has ended"),
        ("one device", "kill", "at step 3"),
        ("a simulated GPU", "exit", "Process 1 has ended"),
    ],
)
def test_the_job_ends_when_a_rank_does(each_with, how, said):
    done = job(3, each_with, f"fail {how}")
    assert done.returncode != 0 and said in done.stderr and "is done" not in done.stdout


def run_service(ranks, arguments, **env):
    done = job(ranks, "one device", arguments, "mpi_services.py", JIFFY_NUM_THREADS="", **env)
    assert (done.returncode, done.stdout.count("is done")) == (0, ranks), done.stderr


def test_ranks_divide_the_cores_broadcast_share_a_store_and_save_with_orbax(tmp_path):
    run_service(2, f"everyday {tmp_path}")


def test_initialize_does_not_raise_a_users_limit_on_blas_threads():
    run_service(1, "limited_by_the_user", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.mark.skipif(not os.environ.get("JIFFY_TEST_SWEEP"), reason="needs 10 GB, and JIFFY_TEST_SWEEP=1")
@pytest.mark.parametrize("arguments", ["huge_gather", f"exchanges {2**29 + 3}"])
def test_exchanges_of_two_gibibytes(arguments):
    run_service(1, arguments)
