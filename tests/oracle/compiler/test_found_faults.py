"""The smallest form of each fault that generated programs have exposed."""

import pytest

import jiffy
import jiffy.numpy as jnp


@pytest.mark.parametrize("index", [7, -9])
def test_an_update_that_breaks_its_promise_writes_nothing(index):
    def update(x, i):
        return x.at[:, i].max(5, mode="promise_in_bounds")

    for run in (update, jiffy.jit(update)):
        assert run(jnp.zeros((1, 3)), index).tolist() == [[0, 0, 0]]
