"""Settings given on the command line of a program that uses absl."""

import sys

import jax
import pytest
from absl import flags

from jiffy._engine.base import config


@pytest.mark.parametrize(
    "line, expected",
    [
        ("--jax_log_compiles --jax_numpy_rank_promotion raise", (True, "raise")),
        ("--jax_log_compiles=1 --nojax_log_compiles --jax_numpy_rank_promotion=warn", (False, "warn")),
        ("data -- --jax_log_compiles", (False, "allow")),
    ],
)
def test_flags_change_settings_and_absl_accepts_them(monkeypatch, request, line, expected):
    for option in (config.log_compiles, config.numpy_rank_promotion):
        request.addfinalizer(lambda option=option, before=option.value: option.set(before))
    monkeypatch.setattr(sys, "argv", ["train.py", *line.split()])
    jax.config.parse_flags_with_absl()
    assert (jax.config.jax_log_compiles, jax.config.jax_numpy_rank_promotion) == expected
    assert flags.FLAGS(sys.argv)[0] == "train.py"
