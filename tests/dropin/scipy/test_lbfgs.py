"""L-BFGS finds minima, and says why it stopped."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax.scipy import optimize
from numpy.testing import assert_allclose

minimize = partial(optimize.minimize, method="l-bfgs-experimental-do-not-rely-on-this")


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_a_batch_of_valleys():
    with jax.enable_x64(True):
        solve = jax.jit(jax.vmap(lambda x: minimize(rosenbrock, x, options={"ftol": 0, "gtol": 1e-8})))
        result = solve(jnp.array([[0.0] * 20, [2.0] * 20]))
        assert result.success.all() and result.hess_inv is None and (result.nit < 200).all()
        assert_allclose(result.x, 1, atol=1e-7)


def test_complex_vectors():
    def distance(z, target):
        return (abs(z - target) ** 2 * jnp.array([1, 5])).sum()

    start, target = jnp.zeros(2, complex), jnp.array([1 - 2j, 3j])
    assert_allclose(minimize(distance, start, (target,)).x, target, atol=1e-4)
    first = minimize(distance, start, (target,), options={"maxiter": 1})
    assert_allclose(first.jac, jax.grad(distance)(first.x, target), rtol=1e-5)


def test_each_limit_has_its_status():
    names = "maxiter", "maxfun", "maxgrad", "ftol"
    stopped = jax.jit(lambda *limits: minimize(rosenbrock, jnp.zeros(4), options=dict(zip(names, limits))).status)
    limits = [(3, 99, 99, 0), (99, 3, 99, 0), (99, 99, 3, 0), (99, 99, 99, 1)]
    assert [stopped(*each) for each in limits] == [1, 2, 3, 4]
    assert minimize(jnp.sum, jnp.zeros(2)).status == 5
    with pytest.raises(ValueError, match="maxcor"):
        minimize(rosenbrock, jnp.zeros(2), options={"maxcor": 0})
