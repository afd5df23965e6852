"""Solve a tridiagonal, a least-squares and a matrix-free system, and differentiate through the last."""

import jax
import jax.numpy as jnp
import lineax as lx

jax.config.update("jax_enable_x64", True)


@jax.jit
def solve(a, b):
    def ridge(penalty):
        normal = lx.FunctionLinearOperator(lambda w: a.T @ (a @ w) + penalty * w, a[0], lx.positive_semidefinite_tag)
        return lx.linear_solve(normal, a.T @ b, lx.CG(1e-12, 1e-12)).value.sum()

    bands = lx.TridiagonalLinearOperator(jnp.full(200, 3.0), a[1:, 0] / 4, a[1:, 1] / 4)
    return {
        "tridiagonal": lx.linear_solve(bands, b).value,
        "least squares": lx.linear_solve(lx.MatrixLinearOperator(a), b, lx.QR()).value,
        "slope": jax.grad(ridge)(5.0),
    }


def prepare():
    a, b = jax.random.normal(jax.random.key(0), (200, 40)), jax.random.normal(jax.random.key(1), (200,))
    return lambda: solve(a, b)
