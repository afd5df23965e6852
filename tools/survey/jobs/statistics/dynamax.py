"""Sample a hidden Markov model, and fit it by expectation-maximisation; smooth a linear Gaussian model."""

import jax
from dynamax.hidden_markov_model import CategoricalHMM
from dynamax.linear_gaussian_ssm import LinearGaussianSSM

jax.config.update("jax_enable_x64", True)


def prepare():
    keys = jax.random.split(jax.random.PRNGKey(0), 5)
    hmm, ssm = CategoricalHMM(3, 1, 6), LinearGaussianSSM(4, 2)
    symbols = hmm.sample(hmm.initialize(keys[0])[0], keys[1], 300)[1]
    start, properties = hmm.initialize(keys[2])
    linear, readings = ssm.initialize(keys[3])[0], jax.random.normal(keys[4], (200, 2))
    smooth = jax.jit(ssm.smoother)

    def work():
        fitted, likelihoods = hmm.fit_em(start, properties, symbols, num_iters=10, verbose=False)
        return {"fitted": fitted, "likelihoods": likelihoods, "smoothed": smooth(linear, readings).smoothed_means}

    return work
