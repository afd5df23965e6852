"""A predator-prey model solved by diffrax with adaptive steps, and the gradient of its misfit to observations."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

KIND = "library"
X64 = True  # In float32, rounding decides which steps are accepted, and the two sides would take different ones.


def build():
    times = jnp.asarray(np.linspace(0, 15, 60))
    observed = jnp.asarray(np.random.default_rng(0).uniform(0.5, 4, (60, 2)))

    def field(t, populations, rates):
        prey, predators = populations
        return jnp.stack([(rates[0] - rates[1] * predators) * prey, (rates[3] * prey - rates[2]) * predators])

    def misfit(rates, start):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            t0=0.0,
            t1=15.0,
            dt0=0.1,
            y0=start,
            args=rates,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
        )
        return jnp.mean((solution.ys - observed) ** 2)

    return jax.jit(jax.value_and_grad(misfit)), (jnp.array([1.5, 1.0, 3.0, 1.0]), jnp.array([1.0, 1.0]))
