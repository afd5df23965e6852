"""Thirty generations of separable CMA-ES on Rosenbrock's function."""

import jax
import jax.numpy as jnp
from evosax.algorithms import Sep_CMA_ES

jax.config.update("jax_enable_x64", True)


def prepare():
    strategy = Sep_CMA_ES(population_size=64, solution=jnp.zeros(16))
    params = strategy.default_params

    def generation(state, key):
        ask, tell = jax.random.split(key)
        x, state = strategy.ask(ask, state, params)
        fitness = (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)
        return strategy.tell(tell, x, fitness, state, params)[0], fitness.min()

    @jax.jit
    def evolve(key):
        state, best = jax.lax.scan(generation, strategy.init(key, jnp.zeros(16), params), jax.random.split(key, 30))
        return {"mean": state.mean, "best": best}

    return lambda: evolve(jax.random.key(0))
