"""Probability distributions and summary statistics. Each distribution is a submodule, which loads on first use."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    globals(),
    "bernoulli beta betabinom binom cauchy chi2 dirichlet expon gamma gennorm geom gumbel_l gumbel_r laplace logistic "
    "multinomial multivariate_normal nbinom norm pareto poisson t truncnorm uniform vonmises wrapcauchy",
    {"scipy.stats._kde": "gaussian_kde", "scipy.stats._summaries": "mode rankdata sem"},
)
__all__ = [name for name in __dir__() if not name.startswith("_")]
