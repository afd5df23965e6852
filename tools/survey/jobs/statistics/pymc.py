"""A hierarchical model, compiled to JAX by PyTensor: its gradient, and twenty unadapted draws of numpyro's NUTS."""

import jax
import numpy as np
import pymc as pm
from pymc.sampling.jax import get_jaxified_logp, sample_numpyro_nuts


def prepare():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 5, 100)
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mean", 0, 2), pm.Gamma("spread", 4, 4), shape=5)
        pm.Poisson("counts", pm.math.exp(effects[groups]), observed=rng.poisson(1 + groups / 4))
    density = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))
    point = [model.initial_point()[variable.name] + 0.1 for variable in model.value_vars]
    options = {"chains": 1, "random_seed": 0, "progressbar": False, "compute_convergence_checks": False}

    def work():
        trace = sample_numpyro_nuts(20, tune=0, model=model, nuts_kwargs={"step_size": 0.05}, **options)
        return {"density": density(point), "draws": trace.posterior["effects"].values}

    return work
