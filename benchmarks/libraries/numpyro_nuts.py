"""A numpyro NUTS run, warm-up included, on a logistic regression with 8 coefficients and 200 observations."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

KIND = "library"
X64 = True


def model(x, y):
    weights = numpyro.sample("weights", dist.Normal(0, 2).expand([x.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ weights), obs=y)


def build():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 8))
    y = rng.random(200) < 1 / (1 + np.exp(-x @ np.linspace(-1, 1, 8)))

    def run(key, x, y):
        # Adapting the step size amplifies rounding until the two sides' chains part. Only the mass matrix adapts.
        kernel = NUTS(model, step_size=0.2, adapt_step_size=False)
        sampler = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
        sampler.run(key, x, y)
        draws = sampler.get_samples()["weights"]
        return draws.mean(0), draws.std(0)

    return jax.jit(run), (jax.random.key(0), jnp.asarray(x), jnp.asarray(y))
