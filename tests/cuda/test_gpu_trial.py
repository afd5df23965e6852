"""The command that runs everything on a card, tried out on the simulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from on_any_card import only_simulated

pytestmark = only_simulated
PROGRAM = "import jax\ndef build():\n    return jax.jit(lambda x: x * 2), (jax.numpy.ones(5000),)\n"


def trial(folder, *arguments):
    command = [sys.executable, "-m", "tools.gpu_trial", "--simulated", "--out", folder / "out", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 1 and "Failed:" in done.stdout, done.stderr
    results = map(json.loads, (folder / "out" / "results.jsonl").read_text().splitlines())
    return {(each["part"], each["name"]): each for each in results}


def test_it_tests_races_and_profiles_and_carries_on_past_a_failure(tmp_path):
    (tmp_path / "test_one.py").write_text("def test_one():\n    assert False\n")
    (programs := tmp_path / "programs").mkdir()
    (programs / "broken.py").write_text("import sys\nassert 'jaxlib._jax' in sys.modules, 'only on JAX'\n" + PROGRAM)
    (programs / "double.py").write_text(PROGRAM)
    results = trial(tmp_path, "--tests", tmp_path / "test_one.py", "--large", "--small", programs, "--below", "inf")
    assert [name for (_, name), each in results.items() if not each["passed"]] == ["test_one", "broken"]
    assert "only on JAX" in results["small", "broken"]["summary"] and results["small", "double"]["steady"] > 0
    assert "1 kernels" in (tmp_path / "out" / "profile_double.txt").read_text()


@pytest.mark.parametrize("seconds", ["0", "0.05"])
def test_what_runs_out_of_time_fails(tmp_path, seconds):
    assert "out of time" in trial(tmp_path, "--seconds", seconds)["card", "found"]["summary"]
