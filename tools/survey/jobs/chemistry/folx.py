"""The kinetic energy of a neural Slater determinant, by the forward Laplacian with sparse Jacobians."""

import folx
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def prepare():
    keys = jax.random.split(jax.random.key(0), 3)
    first, second = jax.random.normal(keys[0], (3, 16)), jax.random.normal(keys[1], (16, 6)) / 4
    walkers = jax.random.normal(keys[2], (32, 6, 3))

    def log_amplitude(electrons):
        h = jnp.tanh(electrons @ first)
        envelope = jnp.exp(-jnp.linalg.norm(electrons, axis=-1, keepdims=True))
        return jnp.linalg.slogdet(jnp.tanh((h + h.mean(0)) @ second) * envelope)[1]

    @jax.jit
    @jax.vmap
    def derivatives(electrons):
        out = folx.forward_laplacian(log_amplitude, sparsity_threshold=6)(electrons)
        return {"value": out.x, "gradient": out.dense_jacobian, "laplacian": out.laplacian}

    return lambda: derivatives(walkers)
