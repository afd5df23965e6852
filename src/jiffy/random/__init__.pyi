# `__init__.py` reads these imports, and makes each when its name is first used.
# ruff: noqa: I001

from ._choosing import categorical as categorical, choice as choice, permutation as permutation
from ._continuous import (
    cauchy as cauchy,
    double_sided_maxwell as double_sided_maxwell,
    exponential as exponential,
    gumbel as gumbel,
    laplace as laplace,
    logistic as logistic,
    lognormal as lognormal,
    maxwell as maxwell,
    normal as normal,
    pareto as pareto,
    rayleigh as rayleigh,
    triangular as triangular,
    truncated_normal as truncated_normal,
    wald as wald,
    weibull_min as weibull_min,
)
from ._counts import (
    bernoulli as bernoulli,
    binomial as binomial,
    geometric as geometric,
    multinomial as multinomial,
    poisson as poisson,
    rademacher as rademacher,
)
from ._gamma import (
    beta as beta,
    chisquare as chisquare,
    dirichlet as dirichlet,
    f as f,
    gamma as gamma,
    generalized_normal as generalized_normal,
    loggamma as loggamma,
    t as t,
)
from ._keys import (
    Key as Key,
    PRNGKey as PRNGKey,
    clone as clone,
    fold_in as fold_in,
    key as key,
    key_data as key_data,
    key_dtype as key_dtype,
    key_impl as key_impl,
    split as split,
    wrap_key_data as wrap_key_data,
)
from ._multivariate import ball as ball, multivariate_normal as multivariate_normal, orthogonal as orthogonal
from ._primitives import random_gamma_p as random_gamma_p
from ._uniform import bits as bits, randint as randint, uniform as uniform
