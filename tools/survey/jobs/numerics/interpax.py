"""Bicubic and monotonic interpolation, with derivatives."""

import interpax
import jax
import jax.numpy as jnp


@jax.jit
def interpolate(grid, x, y):
    surface = interpax.Interpolator2D(grid, grid, jnp.sin(grid)[:, None] * jnp.cos(grid), method="cubic")
    return {
        "surface": surface(x, y),
        "slope": jax.grad(lambda x: surface(x, y).sum())(x),
        "monotonic": interpax.interp1d(x, grid, jnp.tanh(grid - 3), method="monotonic"),
    }


def prepare():
    grid, points = jnp.linspace(0, 6, 40), jax.random.uniform(jax.random.key(0), (2, 2000), maxval=6)
    return lambda: interpolate(grid, *points)
