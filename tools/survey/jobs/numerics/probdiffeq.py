"""Filter the Lotka-Volterra equations on a fixed grid, from a Taylor expansion of their start."""

import jax
import jax.numpy as jnp
from probdiffeq import ivpsolve, probdiffeq

jax.config.update("jax_enable_x64", True)


@probdiffeq.ode
def field(y, /, *, t):
    return y * jnp.stack([1.5 - y[1], y[0] - 3.0])


@jax.jit
def solve(start):
    coefficients, _ = probdiffeq.jetexpand_ode_padded_scan(num=3)(field, (start,), t=0.0)
    model = probdiffeq.state_space_model_isotropic()
    solver = probdiffeq.solver_mle(strategy=probdiffeq.strategy_filter(), constraint=model.constraint_ode_ts0(field))
    prior = model.prior_wiener_integrated(coefficients)
    return {"mean": ivpsolve.solve_fixed_grid(solver=solver)(prior, grid=jnp.linspace(0, 5, 200)).u.mean[0]}


def prepare():
    return lambda: solve(jnp.array([2.0, 1.0]))
