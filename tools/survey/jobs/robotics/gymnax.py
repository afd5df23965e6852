"""Random play in 64 games each of CartPole and Breakout, which reset themselves."""

import gymnax
import jax


def play(name, key):
    game, params = gymnax.make(name)

    def step(state, key):
        choose, move = jax.random.split(key)
        observation, state, reward, *_ = game.step(move, state, game.action_space(params).sample(choose), params)
        return state, (observation, reward)

    return jax.lax.scan(step, game.reset(key, params)[1], jax.random.split(key, 50))[1]


def prepare():
    games = jax.jit(jax.vmap(lambda key: {name: play(name, key) for name in ("CartPole-v1", "Breakout-MinAtar")}))
    return lambda: games(jax.random.split(jax.random.key(0), 64))
