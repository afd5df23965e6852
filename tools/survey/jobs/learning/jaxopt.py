"""Solve a lasso, and differentiate a held-out error by its penalty through the optimality conditions."""

import jax
import jax.numpy as jnp
import jaxopt

jax.config.update("jax_enable_x64", True)


def prepare():
    x = jax.random.normal(jax.random.key(0), (300, 30))
    y = x[:, :4].sum(1) + 0.3 * jax.random.normal(jax.random.key(1), (300,))

    def error(w, x, y):
        return jnp.mean((x @ w - y) ** 2)

    def held_out(penalty):
        solver = jaxopt.ProximalGradient(error, jaxopt.prox.prox_lasso, stepsize=0.2, tol=1e-12, maxiter=500)
        w = solver.run(jnp.zeros(30), penalty, x[:200], y[:200]).params
        return error(w, x[200:], y[200:]), w

    step = jax.jit(jax.value_and_grad(held_out, has_aux=True))

    def work():
        (value, weights), slope = step(0.1)
        return {"error": value, "weights": weights, "slope": slope}

    return work
