"""Activations far out and at both infinities."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn
from numpy.testing import assert_allclose, assert_array_equal

INF = math.inf
RAMP = (0, INF), (0, 1)
# The values at minus and plus infinity, and the slopes there.
LIMITS = {
    **dict.fromkeys("relu silu hard_silu gelu mish softplus sparse_plus squareplus".split(), RAMP),
    **dict.fromkeys("sigmoid hard_sigmoid sparse_sigmoid".split(), ((0, 1), (0, 0))),
    **dict.fromkeys("tanh hard_tanh soft_sign".split(), ((-1, 1), (0, 0))),
    **dict.fromkeys("elu celu".split(), ((-1, INF), (0, 1))),
    "selu": ((-1.7581, INF), (0, 1.0507)),
    "relu6": ((0, 6), (0, 0)),
    "leaky_relu": ((-INF, INF), (0.01, 1)),
    "log_sigmoid": ((-INF, 0), (1, 0)),
    "exact gelu": RAMP,
    "flat leaky_relu": RAMP,
}
VARIANTS = {
    "exact gelu": partial(nn.gelu, approximate=False),
    "flat leaky_relu": partial(nn.leaky_relu, negative_slope=0),
}


def test_silu_of_minus_infinity_is_zero():
    assert jax.nn.silu(-jnp.inf) == 0


def with_derivatives(f, x):
    def forward(g):
        return lambda x: jax.jvp(g, (x,), (jnp.ones_like(x),))[1]

    def reverse(x):
        return jax.grad(lambda x: (4 * f(x)).sum())(x) / 4

    return jnp.stack([f(x), forward(f)(x), reverse(x), forward(reverse)(x)]).astype("float32")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", LIMITS)
def test_values_and_slopes_at_infinity_are_the_limits(name, dtype):
    f, (values, slopes) = VARIANTS.get(name) or getattr(nn, name), LIMITS[name]
    largest = float(jnp.finfo(dtype).max)
    x, run = jnp.array([-INF, INF, -largest, largest, math.nan], dtype), partial(with_derivatives, f)
    for found in (run(x), jax.jit(run)(x)) if dtype == "float32" else (run(x),):
        assert_allclose(found[:, :2], [values, slopes, slopes, (0, 0)], rtol=0.01)
        assert_allclose(found[1:, 2:4], [slopes, slopes, (0, 0)], rtol=0.01, atol=1e-6)
        assert np.isnan(found[0, 4])


def test_slopes_by_a_parameter_at_infinity():
    assert jax.grad(nn.leaky_relu, 1)(INF, 0.1) == 0
    for f in (nn.elu, nn.celu):
        assert_array_equal([jax.grad(f, 1)(x, 2.0) for x in (-INF, INF)], [-1, 0])


def test_the_slope_of_soft_sign_keeps_its_digits_far_out():
    x = np.array([-1e9, -3, 0, 0.5, 1, 1e5])
    assert_allclose(jax.vmap(jax.grad(nn.soft_sign))(x), (1 + abs(x)) ** -2, rtol=1e-6)
