"""Sixteen steps through int8 weights in one compiled loop. Widening them beforehand would quadruple the traffic."""

import jax
import jax.numpy as jnp
import numpy as np

KIND = "loop"
X64 = False


def build():
    rng = np.random.default_rng(0)
    weights, start = (
        jnp.asarray(rng.integers(-127, 128, (4096, 4096)), jnp.int8),
        jnp.asarray(rng.normal(size=4096), jnp.float32),
    )

    def generate(weights, x):
        return jax.lax.fori_loop(0, 16, lambda _, x: jnp.tanh(x @ weights.astype(jnp.float32) / 5000), x)

    return jax.jit(generate), (weights, start)
