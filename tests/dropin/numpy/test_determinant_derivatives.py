"""Derivatives of determinants at and near singular matrices, against the expansion by rows."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose


def random(*shape, dtype="float32", seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)


def with_singular_values(values, dtype="float32"):
    u, _, vh = np.linalg.svd(random(len(values), len(values), dtype=dtype))
    return (u * np.asarray(values) @ vh).astype(dtype)


def by_rows(a, directions):
    """The determinant is linear in each row, so each direction takes the place of a row of its own."""
    total = 0
    for rows in itertools.permutations(range(len(a)), len(directions)):
        replaced = a.astype(complex)
        for row, direction in zip(rows, directions):
            replaced[row] = direction[row]
        total += np.linalg.det(replaced)
    return total


def forward(f, direction):
    return lambda a: jax.jvp(f, (a,), (direction,))[1]


def reverse(f, direction):
    return lambda a: (jax.grad(f, holomorphic=jnp.iscomplexobj(a))(a) * direction).sum()


def derivative(modes, directions):
    f = jnp.linalg.det
    for mode, direction in zip(itertools.cycle(modes), directions):
        f = mode(f, direction)
    return f


def test_second_derivative_of_the_determinant_of_a_singular_matrix_is_right():
    # det(D + t I) = t (t + 1) (t + 2) (t + 3) (t + 4), whose second derivative at 0 is 100.
    singular = jnp.diag(jnp.arange(5.0))
    assert_allclose(jax.grad(jax.grad(lambda t: jnp.linalg.det(singular + t * jnp.eye(5))))(0.0), 100, rtol=1e-4)


MATRICES = {
    **{f"rank {r} of {n}": with_singular_values(np.arange(n) < r) for n in (2, 3, 4, 5) for r in range(n + 1)},
    **{f"{k} exact zeros": np.diag(np.float32([0] * k + [2] * (5 - k)))[[3, 0, 4, 1, 2]] for k in (1, 2, 3, 4)},
    "nearly singular": with_singular_values([3, 2, 1, 1e-3, 1e-6]),
    "tiny diagonal": np.diag(np.float32([1e-30, 2, 1e-20, 1, 3])),
    "equal rows": np.ones((4, 4), "float32"),
    "nilpotent": np.eye(5, k=1, dtype="float32"),
    "complex": with_singular_values([2, 1, 1, 0, 0], "complex64"),
}


HARDEST = ["rank 0 of 4", "rank 1 of 5", "3 exact zeros", "nearly singular", "complex"]


@pytest.mark.parametrize("name, order", [*itertools.product(MATRICES, (1, 2, 3)), *itertools.product(HARDEST, [4])])
def test_every_order_at_every_rank(name, order):
    a = MATRICES[name]
    directions = [random(*a.shape, dtype=a.dtype.name, seed=k + 1) for k in range(order)]
    for modes in ([forward], [reverse]) if order < 3 else ([reverse, reverse, forward],):
        assert_allclose(derivative(modes, directions)(a), by_rows(a, directions), rtol=1e-4, atol=2e-4)


def test_compiled_hessians_of_a_stack():
    stack = np.stack([MATRICES[f"rank {rank} of 4"] for rank in range(5)])
    units = np.eye(16).reshape(16, 4, 4)
    expected = np.reshape([[by_rows(a, pair) for pair in itertools.product(units, units)] for a in stack], (5, 16, 16))
    assert_allclose(jax.jit(jax.vmap(jax.hessian(jnp.linalg.det)))(stack).reshape(5, 16, 16), expected, atol=1e-5)
    together = jax.jacrev(jax.grad(lambda stack: jnp.linalg.det(stack).sum()))(stack).reshape(5, 16, 5, 16)
    assert_allclose(together.sum(2), expected, atol=1e-5)


def test_second_derivative_of_a_large_singular_matrix():
    a, directions = with_singular_values([1] * 22 + [0, 0]), [random(24, 24, seed=k) for k in (1, 2)]
    assert_allclose(derivative([reverse], directions)(a), by_rows(a, directions), rtol=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_second_derivative_keeps_its_digits_when_rows_or_columns_differ_in_scale(axis):
    scales = np.expand_dims(np.float32([1e-6, 1, 1e8, 1e-3, 1e3]), axis)
    a, *directions = (random(5, 5, seed=k) for k in range(3))
    found = derivative([reverse], [each * scales for each in directions])(a * scales)
    assert_allclose(found, by_rows(a, directions) * 100, rtol=1e-4)


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_gradient_is_right_where_the_determinant_is_out_of_range(size):
    assert_allclose(jax.grad(jnp.linalg.det)(size * jnp.eye(4)), size**3 * np.eye(4), rtol=1e-5)


def test_second_derivative_of_slogdet_near_a_singular_matrix():
    diagonal = np.array([1e-6, 1, 2, 3, 4])
    found = jax.hessian(lambda t: jnp.linalg.slogdet(jnp.diag(diagonal + t))[1])(0.0)
    assert_allclose(found, -(diagonal**-2).sum(), rtol=1e-5)
