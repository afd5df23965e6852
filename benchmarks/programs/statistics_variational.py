"""Statistics: variational inference for a hierarchical model of counts, trained with Adam."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.scipy import stats
from jax.scipy.special import gammaln

KIND = "field"
X64 = False
ROWS, GROUPS, FEATURES, BATCH = 4096, 40, 8, 256


def log_joint(z, x, group, counts):
    scale, dispersion = jnp.exp(z["log_scale"]), jnp.exp(z["log_dispersion"]) + 1
    prior = stats.norm.logpdf(z["slopes"]).sum() + stats.norm.logpdf(z["offsets"]).sum()
    prior += stats.cauchy.logpdf(scale) + z["log_scale"] + stats.norm.logpdf(z["log_dispersion"], 1.0, 1.0)
    log_mean = z["intercept"] + x @ z["slopes"] + scale * z["offsets"][group]
    log_total = jnp.logaddexp(log_mean, jnp.log(dispersion))
    likelihood = gammaln(counts + dispersion) - gammaln(dispersion) - gammaln(counts + 1)
    likelihood += dispersion * (jnp.log(dispersion) - log_total) + counts * (log_mean - log_total)
    return prior + ROWS * likelihood.mean()


def infer(key, x, group, counts):
    scalars = {"intercept": 0.0, "log_scale": -1.0, "log_dispersion": 1.0}
    start, unravel = ravel_pytree({"slopes": jnp.zeros(FEATURES), "offsets": jnp.zeros(GROUPS), **scalars})

    def loss(guide, key):
        noise_key, batch_key = jax.random.split(key)
        rows = jax.random.randint(batch_key, (BATCH,), 0, ROWS)
        mean, spread = guide[0], jax.nn.softplus(guide[1])
        draws = mean + spread * jax.random.normal(noise_key, (8, mean.size))
        energies = jax.vmap(lambda draw: log_joint(unravel(draw), x[rows], group[rows], counts[rows]))(draws)
        return -(energies.mean() + jnp.log(spread).sum()) / ROWS

    def step(state, t):
        guide, first, second = state
        value, grads = jax.value_and_grad(loss)(guide, jax.random.fold_in(key, t))
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, second, grads)
        rate = 0.02 * (1 + jnp.cos(jnp.pi * t / 160)) / 2 * jnp.sqrt(1 - 0.99**t) / (1 - 0.9**t)
        guide = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-4), guide, first, second)
        return (guide, first, second), value

    guide = (start, jnp.full_like(start, -3.0))
    zeros = jax.tree.map(jnp.zeros_like, guide)
    (guide, _, _), losses = lax.scan(step, (guide, zeros, zeros), jnp.arange(1, 151))
    return unravel(guide[0]), jax.nn.softplus(guide[1]), losses


def build():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(ROWS, FEATURES)), rng.integers(GROUPS, size=ROWS)
    mean = np.exp(1 + x @ rng.normal(0, 0.2, FEATURES) + rng.normal(0, 0.5, GROUPS)[group])
    counts = rng.negative_binomial(5, 5 / (5 + mean))
    data = jnp.asarray(x, jnp.float32), jnp.asarray(group, jnp.int32), jnp.asarray(counts, jnp.float32)
    return jax.jit(infer), (jax.random.key(1), *data)
