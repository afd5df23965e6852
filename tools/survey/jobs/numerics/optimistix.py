"""Fit damped oscillations by Levenberg-Marquardt, and differentiate the fit by its data."""

import jax
import jax.numpy as jnp
import optimistix as optx

jax.config.update("jax_enable_x64", True)


def prepare():
    t = jnp.linspace(0, 5, 100)

    def curve(p):
        return p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t)

    def fit(data):
        solver = optx.LevenbergMarquardt(1e-11, 1e-11)
        return optx.least_squares(lambda p, data: curve(p) - data, solver, jnp.array([1.0, 0.3, 2.8]), data).value

    data = curve(jnp.array([2.0, 0.5, 3.0])) + 0.01 * jax.random.normal(jax.random.key(0), (16, 100))
    fits = jax.jit(lambda data: {"fits": jax.vmap(fit)(data), "sensitivity": jax.jacrev(fit)(data[0])})
    return lambda: fits(data)
