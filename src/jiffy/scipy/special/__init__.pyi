# `__init__.py` reads these imports, and makes each when its name is first used.
# ruff: noqa: I001

from ._bessel import (
    bessel_jn as bessel_jn,
    i0 as i0,
    i0e as i0e,
    i1 as i1,
    i1e as i1e,
    iv as iv,
    jn as jn,
    kn as kn,
    yn as yn,
)
from ._error import (
    dawsn as dawsn,
    erf as erf,
    erfc as erfc,
    erfcinv as erfcinv,
    erfcx as erfcx,
    erfinv as erfinv,
    fresnel as fresnel,
    log_ndtr as log_ndtr,
    ndtr as ndtr,
    ndtri as ndtri,
    ndtri_exp as ndtri_exp,
    owens_t as owens_t,
    wofz as wofz,
)
from ._gamma import (
    bernoulli as bernoulli,
    beta as beta,
    betainc as betainc,
    betaln as betaln,
    comb as comb,
    digamma as digamma,
    factorial as factorial,
    gamma as gamma,
    gammainc as gammainc,
    gammaincc as gammaincc,
    gammaln as gammaln,
    gammasgn as gammasgn,
    loggamma as loggamma,
    multigammaln as multigammaln,
    poch as poch,
    polygamma as polygamma,
    zeta as zeta,
)
from ._harmonics import lpmn as lpmn, lpmn_values as lpmn_values, sph_harm_y as sph_harm_y
from ._hypergeometric import hyp1f1 as hyp1f1, hyp2f1 as hyp2f1
from ._integrals import exp1 as exp1, expi as expi, expn as expn, sici as sici, spence as spence
from ._logarithmic import (
    boxcox as boxcox,
    boxcox1p as boxcox1p,
    entr as entr,
    expit as expit,
    kl_div as kl_div,
    logit as logit,
    rel_entr as rel_entr,
    xlog1py as xlog1py,
    xlogy as xlogy,
)
from ._quantiles import betaincinv as betaincinv, gammainccinv as gammainccinv, gammaincinv as gammaincinv
from ._softmax import log_softmax as log_softmax, logsumexp as logsumexp, softmax as softmax
from ._trigonometric import cosm1 as cosm1
