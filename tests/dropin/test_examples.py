"""The programs in examples/ run as a user would start them, and reach a good answer."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, folder):
    # numpyro hides its progress bar when it sees either of these.
    environment = {key: value for key, value in os.environ.items() if key not in ("CI", "PYTEST_XDIST_WORKER")}
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr[-2000:]
    return done


@pytest.mark.parametrize(
    "name, figure, expected",
    [
        ("neural_network", r"accuracy (\d+)%", pytest.approx(100, abs=2)),
        ("ode_fit", r"largest error (\d+)%", pytest.approx(0, abs=6)),
        ("bayesian_inference", r"slope +(\S+)", pytest.approx(2, abs=0.2)),
    ],
    ids=["neural_network", "ode_fit", "bayesian_inference"],
)
def test_an_example_shows_progress_finds_the_answer_and_plots(name, figure, expected, tmp_path):
    done = run(name, tmp_path)
    assert "100%|" in done.stderr
    assert float(re.search(figure, done.stdout)[1]) == expected
    assert imread(tmp_path / f"{name}.png").std() > 0


def test_the_first_example_learns(tmp_path):
    assert int(re.search(r"accuracy (\d+)%", run("train_mlp", tmp_path).stdout)[1]) >= 98
