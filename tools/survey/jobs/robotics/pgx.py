"""Sixty legal moves at random in 32 games of Go on a board of nine lines."""

import jax
import jax.numpy as jnp
import pgx


def prepare():
    game = pgx.make("go_9x9")

    def move(state, key):
        action = jax.random.categorical(key, jnp.where(state.legal_action_mask, 0.0, -1e9))
        return game.step(state, action), action

    @jax.jit
    @jax.vmap
    def play(key):
        end, moves = jax.lax.scan(move, game.init(key), jax.random.split(key, 60))
        return {"moves": moves, "boards": end.observation, "legal": end.legal_action_mask}

    return lambda: play(jax.random.split(jax.random.PRNGKey(0), 32))
