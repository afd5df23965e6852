"""Spectral Kuramoto-Sivashinsky for 16 initial states, and the gradient through the solver."""

import exponax as ex
import jax

jax.config.update("jax_enable_x64", True)


def prepare():
    stepper = ex.stepper.KuramotoSivashinskyConservative(1, 60.0, 256, 0.1)
    initial = ex.ic.RandomTruncatedFourierSeries(1, cutoff=5, max_one=True)
    states = jax.vmap(lambda key: initial(256, key=key))(jax.random.split(jax.random.key(0), 16))
    step = jax.jit(jax.value_and_grad(lambda states: (jax.vmap(ex.repeat(stepper, 100))(states) ** 2).mean()))
    return lambda: dict(zip(("energy", "gradient"), step(states)))
