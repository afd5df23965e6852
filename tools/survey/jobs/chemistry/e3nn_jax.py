"""The energy and forces of 32 atoms under one equivariant convolution."""

import e3nn_jax as e3nn
import jax
import jax.numpy as jnp
import numpy as np


def prepare():
    senders, receivers = np.nonzero(~np.eye(32, dtype=bool))
    features = e3nn.normal("4x0e + 4x1o", jax.random.key(0), (32,))
    positions = jax.random.normal(jax.random.key(1), (32, 3))

    def energy(positions):
        bonds = e3nn.IrrepsArray("1o", positions[receivers] - positions[senders])
        harmonics = e3nn.spherical_harmonics([1, 2], bonds, normalize=True)
        radial = e3nn.bessel(e3nn.norm(bonds).array[:, 0], 4, 6.0).sum(1, keepdims=True)
        messages = e3nn.tensor_product(features[senders], harmonics) * radial
        return jnp.tanh(e3nn.norm(e3nn.scatter_sum(messages, dst=receivers, output_size=32) / 32).array).sum()

    step = jax.jit(jax.value_and_grad(energy))
    return lambda: dict(zip(("energy", "gradient"), step(positions)))
