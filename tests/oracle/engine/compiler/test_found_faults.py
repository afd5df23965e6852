"""The smallest form of each fault that generated programs and sweeps have exposed."""

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp


@pytest.mark.parametrize("index", [7, -9])
def test_an_update_that_breaks_its_promise_writes_nothing(index):
    def update(x, i):
        return x.at[:, i].max(5, mode="promise_in_bounds")

    for run in (update, jiffy.jit(update)):
        assert run(jnp.zeros((1, 3)), index).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sines_and_cosines_reach_their_peaks(dtype):
    turns = np.arange(-40, 40)
    with jiffy.enable_x64(True):
        for function, shift in ((jnp.cos, 0), (jnp.sin, 0.5)):
            assert jiffy.jit(function)(((turns + shift) * np.pi).astype(dtype)).tolist() == ((-1.0) ** turns).tolist()


def test_keys_can_be_taken():
    keys = jiffy.random.split(jiffy.random.key(0), 3)
    for take in (jnp.take, jiffy.jit(jnp.take)):
        assert (take(keys, jnp.array([2, 0])) == keys[::-2]).all()
