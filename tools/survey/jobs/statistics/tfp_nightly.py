"""Forty draws of NUTS in four chains, on a hierarchical model. The draws themselves are compared."""

import jax
import jax.numpy as jnp
from tensorflow_probability.substrates import jax as tfp

jax.config.update("jax_enable_x64", True)
tfd = tfp.distributions


def prepare():
    observed = jnp.array([2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2])

    def log_density(x):
        mean, effects = x[..., :1], x[..., 1:]
        each = tfd.Normal(mean, 1.0).log_prob(effects) + tfd.StudentT(jnp.float64(5), effects, 1.0).log_prob(observed)
        return each.sum(-1) + tfd.Normal(jnp.float64(0), 5.0).log_prob(mean[..., 0])

    @jax.jit
    def sample(key):
        kernel = tfp.mcmc.NoUTurnSampler(log_density, jnp.float64(0.3))
        return tfp.mcmc.sample_chain(40, jnp.zeros((4, 9)), kernel=kernel, trace_fn=None, seed=key)

    return lambda: {"draws": sample(jax.random.PRNGKey(0))}
