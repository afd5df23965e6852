"""Fifty steps of the wave equation on a grid of 384 cubed."""

import jax
import jax.numpy as jnp

KIND = "fusion"


def build(side=384, steps=50):
    axis = jnp.linspace(-1, 1, side)
    start = jnp.exp(-30 * (axis[:, None, None] ** 2 + axis[:, None] ** 2 + axis**2))

    def step(_, pair):
        old, now = pair
        around = sum(jnp.roll(now, shift, axis) for shift in (1, -1) for axis in range(3))
        return now, 2 * now - old + 0.1 * (around - 6 * now)

    return jax.jit(lambda u: jax.lax.fori_loop(0, steps, step, (u, u))[1][::8, ::8, ::8]), (start,)
