"""The likelihood of a counting experiment with uncertain backgrounds, its gradient, and a hypothesis test."""

import jax
import jax.numpy as jnp
import pyhf


def prepare():
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-12))
    model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0, 6.0], [50.0, 52.0, 30.0], [3.0, 7.0, 4.0])
    data = [51.0, 48.0, 35.0, *model.config.auxdata]
    density = jax.jit(jax.value_and_grad(lambda parameters: model.logpdf(parameters, data)[0]))

    def work():
        return {"density": density(jnp.full(4, 1.05)), "CLs": pyhf.infer.hypotest(1.0, data, model)}

    return work
