"""The likelihood of a light curve under a quasiseparable kernel, with its gradient, and a dense prediction."""

import jax
import jax.numpy as jnp
from tinygp import GaussianProcess, kernels

jax.config.update("jax_enable_x64", True)


def prepare():
    t = jnp.sort(jax.random.uniform(jax.random.key(0), (1000,), maxval=50))
    y = jnp.sin(t) + 0.1 * jax.random.normal(jax.random.key(1), t.shape)

    def likelihood(p):
        kernel = kernels.quasisep.SHO(p[0], p[1]) + p[2] * kernels.quasisep.Matern32(p[3])
        return GaussianProcess(kernel, t, diag=0.01).log_probability(y)

    @jax.jit
    def analyse(p):
        dense = GaussianProcess(kernels.ExpSquared(p[3]), t[:200], diag=0.01).condition(y[:200], t[:200:7] + 0.01).gp
        return {"likelihood": jax.value_and_grad(likelihood)(p), "mean": dense.loc, "variance": dense.variance}

    return lambda: analyse(jnp.array([1.0, 3.0, 0.2, 2.0]))
