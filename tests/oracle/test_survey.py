"""The rule by which tools/survey says that a job agrees, and the releases that it shares with the tests."""

import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest

CLONE = Path(__file__).parents[2]
disagreement = runpy.run_path(CLONE / "tools/survey/comparing.py")["disagreement"]


@pytest.mark.parametrize(
    ("ours", "theirs", "complaint"),
    [
        ([np.float32([1.0003, 0.0003])], [np.float32([1, 0])], None),
        ([np.float32([1, 0.0004])], [np.float32([1, 0])], "off by"),
        ([np.float64([1 + 1e-8])], [np.float64([1])], None),
        ([np.complex128([1 + 2e-8j])], [np.complex128([1])], "off by"),
        ([np.float32([np.nan])], [np.float32([1])], "off by"),
        ([np.int32([10**9 + 1])], [np.int32([10**9])], "values differ"),
        ([np.float64([1])], [np.float32([1])], "for JAX's float32"),
        ([np.ones((1, 1))], [np.ones(1)], "for JAX's float64[1]"),
        ([], [np.ones(1)], "0 arrays"),
        ([], [], "shows nothing"),
        ([np.float32([np.inf])], [np.float32([np.inf])], "shows nothing"),
    ],
)
def test_results_agree_to_half_their_digits(ours, theirs, complaint):
    found = disagreement({"result": ours}, {"result": theirs})
    assert complaint in found if complaint else found is None


def test_the_survey_and_the_tests_use_the_same_releases():
    extra = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]["optional-dependencies"]["test"]
    tested = dict(pin.split("==") for pin in extra if "==" in pin and not pin.startswith(("jax==", "jaxlib==")))
    fields = tomllib.loads((CLONE / "tools/survey/packages.toml").read_text())
    surveyed = {name: row["version"] for rows in fields.values() for name, row in rows.items()}
    assert tested.items() <= surveyed.items()
