"""Solve the Lotka-Volterra equations with adaptive steps, and differentiate by their rates."""

import diffrax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def field(t, y, rates):
    return y * jnp.stack([rates[0] - rates[1] * y[1], rates[2] * y[0] - rates[3]])


def mean_population(rates):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        0.0,
        10.0,
        0.1,
        jnp.array([2.0, 1.0]),
        rates,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, 10, 20)),
        stepsize_controller=diffrax.PIDController(1e-8, 1e-8),
    )
    return solution.ys.mean(), solution.ys


def prepare():
    step = jax.jit(jax.value_and_grad(mean_population, has_aux=True))

    def work():
        (_, path), gradient = step(jnp.array([1.5, 1.0, 1.0, 3.0]))
        return {"path": path, "gradient": gradient}

    return work
