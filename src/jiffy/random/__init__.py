"""Random numbers from explicit keys. The same key always gives the same numbers, and they are JAX's."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    globals(),
    "",
    {
        "random._keys": "PRNGKey clone fold_in key key_data key_dtype key_impl split wrap_key_data",
        "random._uniform": "bits randint uniform",
        "random._continuous": "cauchy double_sided_maxwell exponential gumbel laplace logistic lognormal maxwell "
        "normal pareto rayleigh triangular truncated_normal wald weibull_min",
        "random._gamma": "beta chisquare dirichlet f gamma generalized_normal loggamma t",
        "random._counts": "bernoulli binomial geometric multinomial poisson rademacher",
        "random._choosing": "categorical choice permutation",
        "random._multivariate": "ball multivariate_normal orthogonal",
    },
)
__all__ = [name for name in __dir__() if not name.startswith("_")]
