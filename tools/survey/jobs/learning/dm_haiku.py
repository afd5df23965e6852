"""Train an LSTM with batch normalisation, dropout and rematerialisation."""

import haiku as hk
import jax
import jax.numpy as jnp
import optax


@hk.transform_with_state
def network(x):
    core = hk.LSTM(32)
    h, _ = hk.dynamic_unroll(core, x, core.initial_state(x.shape[1]))
    h = hk.BatchNorm(True, True, 0.9)(h[-1], is_training=True)
    return hk.remat(hk.nets.MLP([32, 1], activation=jnp.tanh))(hk.dropout(hk.next_rng_key(), 0.1, h))[:, 0]


def prepare():
    x = jax.random.normal(jax.random.key(0), (12, 64, 4))
    optimiser = optax.sgd(0.02, momentum=0.9)
    params, state = jax.jit(network.init)(jax.random.key(1), x)

    @jax.jit
    def step(params, state, moments, key):
        def loss(params):
            out, new_state = network.apply(params, state, key, x)
            return jnp.mean((out - x[-3:, :, 0].sum(0)) ** 2), new_state

        (value, state), grads = jax.value_and_grad(loss, has_aux=True)(params)
        updates, moments = optimiser.update(grads, moments)
        return (optax.apply_updates(params, updates), state, moments), value

    def work():
        carry, keys = (params, state, optimiser.init(params)), hk.PRNGSequence(2)
        for _ in range(20):
            carry, loss = step(*carry, next(keys))
        return {"loss": loss, "parameters": carry[0], "state": carry[1]}

    return work
