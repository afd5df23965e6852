"""Ten steps of 32 hoppers under random actions, with the spring pipeline."""

import jax
from brax import envs

jax.config.update("jax_enable_x64", True)


def prepare():
    hopper = envs.get_environment("hopper", backend="spring")

    def step(state, action):
        state = hopper.step(state, action)
        return state, {"observations": state.obs, "rewards": state.reward}

    @jax.jit
    @jax.vmap
    def rollout(key):
        return jax.lax.scan(step, hopper.reset(key), jax.random.uniform(key, (10, hopper.action_size), minval=-1))[1]

    return lambda: rollout(jax.random.split(jax.random.PRNGKey(0), 32))
