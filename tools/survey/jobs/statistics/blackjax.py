"""Forty draws of NUTS in four chains, on a logistic regression. The draws themselves are compared."""

import blackjax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def prepare():
    x = jax.random.normal(jax.random.key(0), (200, 8))
    signs = jnp.sign(x[:, 0] + jax.random.logistic(jax.random.key(1), (200,)))
    nuts = blackjax.nuts(lambda w: jax.nn.log_sigmoid(signs * (x @ w)).sum() - w @ w / 2, 0.05, jnp.ones(8))

    def step(state, key):
        state, info = nuts.step(key, state)
        return state, {"draws": state.position, "steps": info.num_integration_steps}

    chains = jax.jit(jax.vmap(lambda key: jax.lax.scan(step, nuts.init(jnp.zeros(8)), jax.random.split(key, 40))[1]))
    return lambda: chains(jax.random.split(jax.random.key(2), 4))
