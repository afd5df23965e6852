"""Samplers whose parameters or results are floats of 8 or 16 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

KEY, SHAPE = random.key(0), (300,)
WEIGHTS = np.array([0.5, 0.25, 2**-6, 0.125])


def test_bernoulli_in_bfloat16_is_unbiased():
    """About 10 are expected."""
    assert jax.random.bernoulli(jax.random.key(0), jnp.bfloat16(1e-4), (100_000,)).sum() < 40


def test_categorical_with_flat_bfloat16_logits_is_uniform():
    draws = np.asarray(jax.random.categorical(jax.random.key(3), jnp.zeros(2000, jnp.bfloat16), shape=(1000,)))
    assert_allclose(draws.mean(), 999.5, rtol=0.08)


BY_WEIGHTS = {
    "bernoulli": lambda p: random.bernoulli(KEY, p, (300, 4)),
    "bernoulli with more bits": lambda p: random.bernoulli(KEY, p, (300, 4), "high"),
    "categorical": lambda p: random.categorical(KEY, p, shape=SHAPE),
    "categorical without replacement": lambda p: random.categorical(KEY, p[None], shape=(2, 99), replace=False),
    "choice": lambda p: random.choice(KEY, 4, SHAPE, p=p),
    "choice without replacement": lambda p: random.choice(KEY, 400, (50,), False, jnp.tile(p, 100)),
    "geometric": lambda p: random.geometric(KEY, p, (300, 4)),
    "binomial": lambda p: random.binomial(KEY, 1001, p, (9, 4)),
    "multinomial": lambda p: random.multinomial(KEY, 4099, p),
    "poisson": lambda p: random.poisson(KEY, p, (300, 4)),
    "weibull_min": lambda p: random.weibull_min(KEY, p[0], p[1] * 3, SHAPE),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn"])
@pytest.mark.parametrize("name", BY_WEIGHTS)
def test_a_parameters_dtype_does_not_change_the_samples(name, dtype):
    draw = BY_WEIGHTS[name]
    with jax.disable_jit():
        assert_array_equal(draw(jnp.asarray(WEIGHTS, dtype)), draw(jnp.asarray(WEIGHTS, "float32")), strict=True)


CONTINUOUS = {
    **dict.fromkeys("cauchy exponential gumbel laplace logistic maxwell".split(), ()),
    **dict.fromkeys("lognormal pareto rayleigh t wald".split(), (3.0,)),
    "triangular": (0.0, 1.0, 4.0),
    "weibull_min": (2.0, 3.0),
    "ball": (3, 2),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_narrow_samples_are_float32s_rounded(name, dtype):
    narrow, wide = (getattr(random, name)(KEY, *CONTINUOUS[name], SHAPE, each) for each in (dtype, "float32"))
    assert narrow.dtype == dtype
    assert_array_equal(narrow.astype("float32"), wide.astype(dtype).astype("float32"))


def test_normal_vectors_with_a_narrow_mean_are_float32s_rounded():
    mean, cov = jnp.array([1.0, -2.0]), jnp.array([[2.0, 0.5], [0.5, 1.0]])
    narrow = random.multivariate_normal(KEY, mean.astype("bfloat16"), cov.astype("bfloat16"), SHAPE)
    assert narrow.dtype == "bfloat16"
    assert (narrow == random.multivariate_normal(KEY, mean, cov, SHAPE).astype("bfloat16")).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("bounds", [(-np.inf, 0.0), (-np.inf, np.inf), (0.5, np.inf), (2.5, np.inf), (-50.0, -2.5)])
def test_a_narrow_truncated_normal_with_a_far_bound_stays_near_its_mean(bounds, dtype):
    samples = np.asarray(random.truncated_normal(KEY, *bounds, (20_000,), dtype), float)
    assert abs(samples).max() < 6
    assert_allclose([samples.mean(), samples.var()], stats.truncnorm.stats(*bounds), atol=0.05)
