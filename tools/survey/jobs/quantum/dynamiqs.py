"""The photons left in a damped cavity by the master equation, and their derivative by the damping rate."""

import dynamiqs as dq
import jax
import jax.numpy as jnp

dq.set_precision("double")
dq.set_progress_meter(False)


def prepare():
    a, times = dq.destroy(24), jnp.linspace(0, 2, 11)

    def photons(rate):
        result = dq.mesolve(a.dag() @ a, [jnp.sqrt(rate) * a], dq.coherent(24, 2.0), times, exp_ops=[a.dag() @ a])
        return result.expects[0, -1].real, result.expects

    step = jax.jit(jax.grad(photons, has_aux=True))
    return lambda: dict(zip(("slope", "photons"), step(0.5)))
