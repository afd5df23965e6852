"""Special functions. Eager calls go to SciPy where it has the digits, and compiled ones run formulas of our own."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

_NAMES_BY_MODULE = {
    "scipy.special._bessel": "bessel_jn i0 i0e i1 i1e",
    "scipy.special._error": "dawsn erf erfc erfcx erfinv fresnel log_ndtr ndtr ndtri owens_t wofz",
    "scipy.special._gamma": (
        "bernoulli beta betainc betaln comb digamma factorial gamma gammainc gammaincc gammaln gammasgn loggamma "
        "multigammaln poch polygamma zeta"
    ),
    "scipy.special._harmonics": "sph_harm_y",
    "scipy.special._hypergeometric": "hyp1f1 hyp2f1",
    "scipy.special._integrals": "exp1 expi expn sici spence",
    "scipy.special._logarithmic": "boxcox boxcox1p entr expit kl_div logit rel_entr xlog1py xlogy",
    "scipy.special._softmax": "log_softmax softmax",
    "nn._normalising": "logsumexp",
}
__all__ = sorted(" ".join(_NAMES_BY_MODULE.values()).split())
__getattr__, __dir__ = _lazy_attributes(globals(), "", _NAMES_BY_MODULE)
