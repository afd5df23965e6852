"""Fit a masked autoregressive flow to a banana, and sample it."""

import jax
import jax.numpy as jnp
import optax
from flowjax.distributions import Normal
from flowjax.flows import masked_autoregressive_flow
from flowjax.train import fit_to_data


def prepare():
    keys = jax.random.split(jax.random.key(0), 4)
    x = jax.random.normal(keys[0], (640, 2))
    x = x.at[:, 1].add(0.5 * x[:, 0] ** 2)
    flow = masked_autoregressive_flow(keys[1], base_dist=Normal(jnp.zeros(2)), flow_layers=3, nn_activation=jnp.tanh)
    optimiser = optax.sgd(0.01)

    def work():
        fitted, losses = fit_to_data(
            keys[2], flow, x, optimizer=optimiser, max_epochs=3, batch_size=64, show_progress=False
        )
        return {"losses": jnp.array(losses["train"]), "samples": fitted.sample(keys[3], (64,))}

    return work
