"""Estimate a kernel matrix's log-determinant by stochastic Lanczos quadrature, and differentiate it."""

import jax
import jax.numpy as jnp
from matfree import decomp, funm, stochtrace

jax.config.update("jax_enable_x64", True)


def prepare():
    x = jnp.linspace(0, 10, 200)
    integrand = funm.monte_carlo_funm_sym_logdet(decomp.tridiag_sym(8))
    estimate = stochtrace.estimator_monte_carlo(integrand, stochtrace.sampler_normal(x, num=16))

    def log_determinant(scale):
        kernel = jnp.exp(-jnp.abs(x - x[:, None]) / scale) + jnp.eye(200)
        return estimate(lambda v, kernel: kernel @ v, jax.random.key(0), kernel)

    step = jax.jit(jax.value_and_grad(log_determinant))
    return lambda: dict(zip(("value", "slope"), step(0.5)))
