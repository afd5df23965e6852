"""`scaled_dot_general` rounds as JAX does. JAX has no CPU kernel for its last step, so the test supplies that."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jiffy

NUMBERS = ((0,), (2,)), ((1,), (0,))


def last_step(x, y, x_scales, y_scales, preferred_element_type):
    x, y = (
        values.astype("float32") * scales.astype("float32").repeat(values.shape[2] // scales.shape[2], 2)
        for values, scales in ((x, x_scales), (y, y_scales))
    )
    return (x @ y.mT).astype(preferred_element_type)


@pytest.mark.parametrize("mode, scale", [("mxfp8", None), ("nvfp4", np.float32([2**-10]))])
def test_values_and_gradients(mode, scale, monkeypatch):
    monkeypatch.setattr("jax._src.cudnn.scaled_matmul_stablehlo.scaled_matmul_wrapper", last_step)
    rng = np.random.default_rng(0)
    x, y, cotangent = (rng.normal(size=shape).astype("f") for shape in [(64, 2, 32), (2, 32, 64), (2, 32, 32)])

    def both(package):
        configs = [package.nn.get_scaled_dot_general_config(mode, scale)] * 3
        value, pull = package.vjp(lambda *xs: package.nn.scaled_dot_general(*xs, NUMBERS, configs=configs), x, y)
        return value, *pull(cotangent)

    expected = jax.jit(lambda: both(jax))()
    for found in (both(jiffy), jiffy.jit(lambda: both(jiffy))()):
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["mxfp8", "nvfp4"])
def test_blocks_of_zeros_and_of_the_wrong_length(mode):
    def square(x):
        configs = [jiffy.nn.get_scaled_dot_general_config(mode)] * 3
        return jiffy.nn.scaled_dot_general(x, x, (((0,), (0,)), ((), ())), configs=configs)

    assert jiffy.vmap(square)(np.float32([[0] * 32, [3] * 32])).tolist() == [0, 288]
    with pytest.raises(ValueError, match="multiple of"):
        square(np.ones(20))
