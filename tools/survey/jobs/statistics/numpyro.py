"""A regression by NUTS with a fixed step size, whose draws are compared, and by variational inference."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_feasible

numpyro.enable_x64()


def model(x, y):
    weights = numpyro.sample("weights", dist.Normal(0, 2).expand([3]).to_event(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(x @ weights, noise), obs=y)


def prepare():
    x = jax.random.normal(jax.random.key(0), (100, 3))
    y = x @ jnp.array([1.0, -1.0, 0.5]) + jax.random.normal(jax.random.key(1), (100,))
    kernel = NUTS(model, step_size=0.03, init_strategy=init_to_feasible)
    mcmc = MCMC(kernel, num_warmup=0, num_samples=40, progress_bar=False)
    svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.05), Trace_ELBO())

    def work():
        mcmc.run(jax.random.key(2), x, y)
        return {"draws": mcmc.get_samples(), "losses": svi.run(jax.random.key(3), 100, x, y, progress_bar=False).losses}

    return work
