"""Strict promotion of dtypes and ranks is about the user's operands, and not about the library's own arithmetic."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose

A = np.float32([[3, 1], [1, 2]])
b = np.float32([1, -2])
STACK, HALF = np.stack([A, 2 * A]), b.astype(jnp.bfloat16)

CALLS = {
    "gmres": lambda: jsp.sparse.linalg.gmres(jnp.array(A), jnp.array(b)),
    "complex cg": lambda: jsp.sparse.linalg.cg(jnp.complex64(A), jnp.complex64(b)),
    "complex bicgstab": lambda: jsp.sparse.linalg.bicgstab(jnp.complex64(A), jnp.complex64(b)),
    "complex gmres": lambda: jsp.sparse.linalg.gmres(jnp.complex64(A), jnp.complex64(b)),
    "gradient of cg": lambda: jax.grad(lambda x: jsp.sparse.linalg.cg(jnp.complex64(A), x)[0][0].real)(b + 1j),
    "trapezoid": lambda: jnp.trapezoid(jnp.arange(4), dx=0.5),
    "pinv": lambda: jnp.linalg.pinv(STACK),
    "matrix_rank": lambda: jnp.linalg.matrix_rank(STACK),
    "qr_multiply": lambda: jsp.linalg.qr_multiply(A.astype("int32"), A.astype("int32")),
    "Hessian of det": lambda: jax.jacfwd(jax.grad(lambda a: jnp.linalg.det(a).sum()))(np.kron(STACK, A)),
    "squareplus": lambda: jax.nn.squareplus(HALF, HALF[0]),
    "standardize": lambda: jax.jit(lambda x: jax.nn.standardize(x, mean=x[:1], epsilon=x[0]))(HALF),
    "complex std": lambda: jax.jit(jnp.std)(jnp.complex64(A)),
    "resize": lambda: jax.image.resize(jnp.complex64(A), (3, 3), "cubic"),
    "odeint": lambda: odeint(lambda y, t: [y[1], jnp.int32(0)], b, jnp.abs(b)),
}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_strict_promotion_does_not_apply_inside_the_library(name, x64):
    with jax.enable_x64(x64), jax.disable_jit(x64):
        expected = CALLS[name]()
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            found = CALLS[name]()
    for got, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert got.dtype == wanted.dtype
        assert_allclose(np.asarray(got, complex), np.asarray(wanted, complex))


def test_strict_promotion_applies_inside_a_users_operator():
    with jax.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="strict"):
        jsp.sparse.linalg.cg(lambda x: x * jnp.int32(2), b)
