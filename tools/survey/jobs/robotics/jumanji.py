"""Fifty legal moves at random in 32 games of 2048."""

import jax
import jax.numpy as jnp
import jumanji


def prepare():
    game = jumanji.make("Game2048-v1")

    def move(state, key):
        state, step = game.step(state, jax.random.categorical(key, jnp.where(state.action_mask, 0.0, -1e9)))
        return state, {"boards": state.board, "rewards": step.reward}

    games = jax.jit(jax.vmap(lambda key: jax.lax.scan(move, game.reset(key)[0], jax.random.split(key, 50))[1]))
    return lambda: games(jax.random.split(jax.random.PRNGKey(0), 32))
