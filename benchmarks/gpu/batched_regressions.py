"""2,048 Gaussian-process likelihoods of 48 points each, with their gradients, and least squares by QR."""

import jax
import jax.numpy as jnp
import numpy as np

KIND = "dense"
TOLERANCE = 1e-2


def build(count=2048, points=48):
    rng = np.random.default_rng(0)
    x, y = (jnp.asarray(rng.standard_normal(s, np.float32)) for s in [(count, points, 6), (count, points)])

    def misfit(scale, x, y):
        factor = jnp.linalg.cholesky(jnp.exp(-scale * ((x[:, None] - x) ** 2).sum(-1)) + 0.5 * jnp.eye(points))
        return 0.5 * y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    def one(x, y):
        q, r = jnp.linalg.qr(x)
        return jax.value_and_grad(misfit)(0.3, x, y), jax.scipy.linalg.solve_triangular(r, q.T @ y)

    return jax.jit(jax.vmap(one)), (x, y)
