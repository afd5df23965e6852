"""Distributions and special functions at and beyond the edges of their domains, against SciPy."""

import inspect

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

SHAPES = {
    **dict.fromkeys("cauchy expon gumbel_l gumbel_r laplace logistic norm uniform".split(), ()),
    **dict.fromkeys("chi2 gamma gennorm pareto poisson t vonmises".split(), (2.5,)),
    **dict.fromkeys("bernoulli geom wrapcauchy".split(), (0.3,)),
    **dict.fromkeys("binom nbinom".split(), (4.0, 0.3)),
    **{"beta": (2.0, 3.0), "betabinom": (4.0, 2.0, 3.0), "truncnorm": (-1.0, 2.0)},
}
POINTS = np.float32([-np.inf, -3, -0.5, 0, 0.25, 1, 2, 9, np.inf])


def functions(name):
    module = getattr(jsp.stats, name)
    return [(each, getattr(module, each)) for each in module.__all__ if each != "entropy"]


def test_beta_density_with_a_negative_scale_is_nan():
    assert jnp.isnan(jsp.stats.beta.pdf(0.5, 2.0, 2.0, scale=-1.0))


@pytest.mark.parametrize(
    "name", [name for name in SHAPES if "scale" in inspect.signature(functions(name)[0][1]).parameters]
)
def test_a_negative_scale_gives_nan(name):
    for label, f in functions(name):
        assert jnp.isnan(f(POINTS, *SHAPES[name], scale=-2)).all(), label
        both = f(POINTS[:, None], *SHAPES[name], scale=jnp.array([-2.0, 2.0]))
        assert jnp.isnan(both[:, 0]).all(), label
        assert_array_equal(both[:, 1], f(POINTS, *SHAPES[name], scale=2), label)


@pytest.mark.parametrize("name", [name for name in SHAPES if SHAPES[name]])
def test_a_shape_parameter_out_of_range_gives_nan(name):
    checked = 0
    for position in range(len(SHAPES[name])):
        for wrong in (-2.0, 3.0, np.nan):
            shapes = *SHAPES[name][:position], wrong, *SHAPES[name][position + 1 :]
            if np.isnan(getattr(scipy.stats, name).support(*shapes)[0]):
                checked += 1
                assert [label for label, f in functions(name) if not jnp.isnan(f(POINTS, *shapes)).all()] == [], shapes
    assert checked


def test_pmf_between_the_integers_is_zero():
    assert jax.scipy.stats.binom.pmf(0.5, 3, 0.3) == 0


@pytest.mark.parametrize("loc", [0, 0.5])
@pytest.mark.parametrize("name", ["betabinom", "binom", "geom", "nbinom", "poisson"])
def test_all_probability_is_on_the_integers(name, loc):
    k, logpmf = np.arange(-1, 6, 0.25), getattr(jsp.stats, name).logpmf
    expected = getattr(scipy.stats, name).logpmf(k, *SHAPES[name], loc)
    assert_allclose(logpmf(k, *SHAPES[name], loc), expected, rtol=1e-5)


def test_bernoulli_takes_soft_labels():
    assert_allclose(jsp.stats.bernoulli.logpmf(0.25, 0.3), 0.25 * np.log(0.3) + 0.75 * np.log(0.7), rtol=1e-6)


def test_spherical_harmonic_at_a_negative_polar_angle():
    one = jnp.array([1])
    y = jsp.special.sph_harm_y(one, one, jnp.array([-1.0]), jnp.array([0.0]), n_max=1)
    assert_allclose(y.real, -np.sqrt(3 / (8 * np.pi)) * np.sin(1), rtol=1e-5)  # As in SciPy.


def test_spherical_harmonics_and_their_slopes_at_any_polar_angle():
    n, m, theta = map(np.ravel, np.meshgrid([3, 4], np.arange(-3, 4), [-7.0, -4, -1, 1, 4, 7]))
    value, slope = jax.jvp(lambda theta: jsp.special.sph_harm_y(n, m, theta, 0.3), (theta,), (np.ones_like(theta),))
    below, at, above = (scipy.special.sph_harm_y(n, m, theta + step, 0.3) for step in (-1e-6, 0, 1e-6))
    assert_allclose(value, at, atol=1e-5)
    assert_allclose(slope, (above - below) / 2e-6, atol=1e-5)


def test_cosine_integral_at_minus_infinity_is_nan():
    assert jnp.isnan(jsp.special.sici(-jnp.inf)[1])
    assert jnp.isnan(jax.jit(jsp.special.sici)(-jnp.inf)[1])
