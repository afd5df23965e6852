"""Standard deviations, and what is made from them, at every magnitude."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal

ROW = np.array([1.0, -3.0, 2.5, 3.0, 3.25])
# One row for each magnitude, so that each must be scaled by itself.
SIZES = np.array([1e-36, 1e-25, 1e-19, 1e-8, 1, 1e13, 1e19, 1e30, 1e38])[:, None]
KEPT = np.array([True, True, False, True, True])


def standardized(x):
    return (x - x.mean()) / x.std()


# Each function of a row, its reference, and the power of the magnitude that it grows with.
FUNCTIONS = {
    "std": (jnp.std, np.std, 1),
    "std with ddof": (lambda x: x.std(ddof=1), lambda x: x.std(ddof=1), 1),
    "std about a given mean": (lambda x: jnp.std(x, mean=x[:1]), lambda x: np.std(x, mean=x[:1]), 1),
    "std of a part": (lambda x: jnp.std(jnp.where(KEPT, x, 3e38), where=KEPT), lambda x: x[KEPT].std(), 1),
    "complex std": (lambda x: jnp.std(jax.lax.complex(x, x[::-1])), lambda x: np.std(x + 1j * x[::-1]), 1),
    "nanstd": (lambda x: jnp.nanstd(jnp.where(KEPT, x, jnp.nan)), lambda x: x[KEPT].std(), 1),
    "sem": (stats.sem, scipy.stats.sem, 1),
    "standardize": (lambda x: jax.nn.standardize(x, epsilon=0)[1], lambda x: standardized(x)[1], 0),
    "corrcoef": (lambda x: jnp.corrcoef(x, x[::-1])[0, 1], lambda x: np.corrcoef(x, x[::-1])[0, 1], 0),
}


def test_std_does_not_underflow():
    assert_allclose(jnp.std(jnp.array([1e-25, 3e-25])), 1e-25, rtol=1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_hold_at_every_magnitude(name):
    ours, reference, power = FUNCTIONS[name]
    rows, expected = jnp.asarray(SIZES * ROW), reference(ROW) * SIZES[:, 0] ** power
    assert_allclose(list(map(ours, rows)), expected, rtol=1e-5)
    assert_allclose(jax.jit(jax.vmap(ours))(rows), expected, rtol=1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_slopes_hold_at_every_magnitude(name):
    ours, reference, power = FUNCTIONS[name]
    slope = np.array([reference(ROW + step) - reference(ROW - step) for step in 1e-6 * np.eye(5)]) / 2e-6
    sizes = SIZES[1:-1]
    for found in (jax.jit(jax.vmap(jax.grad(ours)))(sizes * ROW), jax.vmap(jax.jacfwd(ours))(sizes * ROW)):
        assert_allclose(np.asarray(found) / sizes ** (power - 1), np.tile(slope, (len(sizes), 1)), atol=1e-5)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_second_derivative_of_std_out_of_range(size):
    assert_allclose(np.asarray(jax.hessian(jnp.std)(size * ROW), float) * size, jax.hessian(jnp.std)(ROW), atol=1e-6)


@pytest.mark.parametrize("size", [1e-300, 1e-170, 1e170, 5e307])
def test_std_of_float64(size):
    with jax.enable_x64():
        assert_allclose([f(ROW * size) for f in (jnp.std, jax.jit(jnp.std))], ROW.std() * size, rtol=1e-14)


def test_std_of_equal_missing_or_infinite_numbers():
    rows = jnp.array([[0, 0], [3e38, 3e38], [1e-30, 1e-30], [1, np.nan], [1, np.inf]])
    for f in (jnp.std, jax.jit(jnp.std, static_argnums=1)):
        assert_array_equal(f(rows, 1), [0, 0, 0, np.nan, np.nan])
        assert_array_equal(f(rows[:2, :0], 1), [np.nan, np.nan])


def test_std_of_zeros_makes_no_infinity_on_the_way():
    with jax.debug_infs(True), jax.debug_nans(True):
        assert jnp.std(jnp.zeros(3)) == 0
        assert_array_equal(jax.nn.standardize(jnp.zeros(3)), 0)


def test_standardize_keeps_its_epsilon_at_every_magnitude():
    rows = SIZES[1:] * ROW
    expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    for f in (jax.nn.standardize, jax.jit(jax.nn.standardize)):
        assert_allclose(f(rows), expected, rtol=1e-5)
        assert_array_equal(f(SIZES * np.ones(2)), 0)
