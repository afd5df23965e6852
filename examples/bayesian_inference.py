"""Infer a line from data with outliers by numpyro's NUTS, and plot the posterior to bayesian_inference.png.

Needs: pip install numpyro matplotlib
"""

# ruff: noqa: E402
import jiffy

jiffy.install()  # From here on `jax` is jiffy, for numpyro too.

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

TRUE_SLOPE, TRUE_INTERCEPT = 2.0, -1.0

data_key, sampler_key = jax.random.split(jax.random.key(0))
x = jnp.linspace(-2, 2, 60)
y = TRUE_SLOPE * x + TRUE_INTERCEPT + 0.5 * jax.random.t(data_key, 2.0, x.shape)


def model(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    numpyro.sample("y", dist.StudentT(2, slope * x + intercept, noise), obs=y)  # Heavy tails forgive the outliers.


sampler = MCMC(NUTS(model), num_warmup=500, num_samples=2000, progress_bar=True)
sampler.run(sampler_key, x, y)
sampler.print_summary()

draws = sampler.get_samples()
lines = draws["slope"][:, None] * x + draws["intercept"][:, None]
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(x, y, ".", label="observed")
left.fill_between(x, *jnp.percentile(lines, jnp.array([5, 95]), axis=0), color="C1", label="90% interval of the line")
left.legend()
right.plot(draws["slope"], draws["intercept"], ".", alpha=0.2, label="posterior draws")
right.plot(TRUE_SLOPE, TRUE_INTERCEPT, "*", markersize=14, label="truth")
right.set(xlabel="slope", ylabel="intercept")
right.legend()
figure.savefig("bayesian_inference.png")
