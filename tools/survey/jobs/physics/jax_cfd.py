"""Twenty steps of decaying turbulence by finite volumes, on a staggered grid of 64 by 64."""

import jax
import jax.numpy as jnp
import jax_cfd.base as cfd

jax.config.update("jax_enable_x64", True)


def prepare():
    grid = cfd.grids.Grid((64, 64), domain=((0, 2 * jnp.pi), (0, 2 * jnp.pi)))
    start = cfd.initial_conditions.filtered_velocity_field(jax.random.PRNGKey(0), grid, 2.0)
    step = cfd.equations.semi_implicit_navier_stokes(density=1.0, viscosity=1e-3, dt=0.01, grid=grid)
    run = jax.jit(cfd.funcutils.repeated(step, 20))
    return lambda: {"velocity": [component.data for component in run(start)]}
