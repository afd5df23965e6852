"""Elementary and special functions of each element."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.primitives.basic.families import full
from jiffy._engine.primitives.functions import elementary, special

__all__ = [
    "AccuracyMode",
    "Tolerance",
    "acos",
    "acos_p",
    "acosh",
    "acosh_p",
    "asin",
    "asin_p",
    "asinh",
    "asinh_p",
    "atan",
    "atan2",
    "atan2_p",
    "atan_p",
    "atanh",
    "atanh_p",
    "bessel_i0e",
    "bessel_i0e_p",
    "bessel_i1e",
    "bessel_i1e_p",
    "betainc",
    "cbrt",
    "cbrt_p",
    "cos",
    "cos_p",
    "cosh",
    "cosh_p",
    "digamma",
    "digamma_p",
    "erf",
    "erf_inv",
    "erf_inv_p",
    "erf_p",
    "erfc",
    "erfc_p",
    "exp",
    "exp2",
    "exp2_p",
    "exp_p",
    "expm1",
    "expm1_p",
    "igamma",
    "igamma_grad_a",
    "igamma_grad_a_p",
    "igamma_p",
    "igammac",
    "igammac_p",
    "lgamma",
    "lgamma_p",
    "log",
    "log1p",
    "log1p_p",
    "log_p",
    "logistic",
    "logistic_p",
    "nextafter",
    "nextafter_p",
    "polygamma",
    "polygamma_p",
    "pow",
    "pow_p",
    "random_gamma_grad",
    "regularized_incomplete_beta_p",
    "sin",
    "sin_p",
    "sinh",
    "sinh_p",
    "tan",
    "tan_p",
    "tanh",
    "tanh_p",
    "zeta",
    "zeta_p",
]

exp_p = elementary.exp
exp2_p = elementary.exp2
expm1_p = elementary.expm1
log_p = elementary.log
log1p_p = elementary.log1p
logistic_p = elementary.logistic
tanh_p = elementary.tanh
sin_p = elementary.sin
cos_p = elementary.cos
tan_p = elementary.tan
cbrt_p = elementary.cbrt
asin_p = elementary.asin
acos_p = elementary.acos
atan_p = elementary.atan
atan2_p = elementary.atan2
sinh_p = elementary.sinh
cosh_p = elementary.cosh
asinh_p = elementary.asinh
acosh_p = elementary.acosh
atanh_p = elementary.atanh
pow_p = elementary.pow_
nextafter_p = elementary.nextafter
erf_p = special.erf
erfc_p = special.erfc
erf_inv_p = special.erf_inv
lgamma_p = special.lgamma
digamma_p = special.digamma
polygamma_p = special.polygamma
zeta_p = special.zeta
igamma_p = special.igamma
igammac_p = special.igammac
igamma_grad_a_p = special.igamma_grad_a
regularized_incomplete_beta_p = special.betainc
bessel_i0e_p = special.bessel_i0e
bessel_i1e_p = special.bessel_i1e


def _differentiate(*operands: Array, of: Callable[..., Array], by: tuple[int, ...]) -> Array:
    """What `special.derivative` means. Each element depends on its own operands alone, so a tangent of ones does."""
    if not by:
        return of(*operands)
    *earlier, last = by

    def moved(operand: Array) -> Array:
        return _differentiate(*operands[:last], operand, *operands[last + 1 :], of=of, by=tuple(earlier))

    from jiffy._engine.api.derivatives.autodiff import jvp

    return jvp(moved, (operands[last],), (full(operands[last].aval, 1),))[1]


special.derivative.expand = _differentiate


class AccuracyMode(enum.Enum):
    """A choice among implementations of a function. There is one of each here, so both modes get it."""

    HIGHEST = 1
    DEFAULT = 2


class Tolerance:
    """The error that a caller allows an elementary function: absolute, relative, or in units of the last place."""

    def __init__(self, atol: float = 0.0, rtol: float = 0.0, ulps: int = 0) -> None:
        if min(atol, rtol, ulps) < 0 or not (atol or rtol or ulps):
            raise ValueError(f"{here()}: a Tolerance needs one positive bound, and no negative one.")
        self.atol, self.rtol, self.ulps = atol, rtol, ulps


_GUARANTEED_ULPS = 4


def within(accuracy: Any, result: Array) -> Array:
    """`result`, if the accuracy asked for is one that the elementary functions keep."""
    if isinstance(accuracy, Tolerance):
        if max(accuracy.ulps, accuracy.rtol / float(dtypes.finfo(result.dtype).eps)) < _GUARANTEED_ULPS:
            raise NotImplementedError(
                f"{here()}: elementary functions are accurate to {_GUARANTEED_ULPS} ulps, and cannot promise this "
                "tolerance. Give ulps or rtol of at least that much, or compute in a wider dtype."
            )
    elif not isinstance(accuracy, AccuracyMode):
        raise TypeError(f"{here()}: accuracy must be a Tolerance, an AccuracyMode or None, but got {accuracy!r}.")
    return result


def exp(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """e to the power `x`."""
    return exp_p(x) if accuracy is None else within(accuracy, exp_p(x))


def exp2(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """2 to the power `x`."""
    return exp2_p(x) if accuracy is None else within(accuracy, exp2_p(x))


def expm1(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """`exp(x) - 1`, accurate near zero."""
    return expm1_p(x) if accuracy is None else within(accuracy, expm1_p(x))


def log(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The natural logarithm."""
    return log_p(x) if accuracy is None else within(accuracy, log_p(x))


def log1p(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """`log(1 + x)`, accurate near zero."""
    return log1p_p(x) if accuracy is None else within(accuracy, log1p_p(x))


def logistic(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The sigmoid `1 / (1 + exp(-x))`."""
    return logistic_p(x) if accuracy is None else within(accuracy, logistic_p(x))


def tanh(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The hyperbolic tangent."""
    return tanh_p(x) if accuracy is None else within(accuracy, tanh_p(x))


def sin(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The sine of an angle in radians."""
    return sin_p(x) if accuracy is None else within(accuracy, sin_p(x))


def cos(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The cosine of an angle in radians."""
    return cos_p(x) if accuracy is None else within(accuracy, cos_p(x))


def tan(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The tangent of an angle in radians."""
    return tan_p(x) if accuracy is None else within(accuracy, tan_p(x))


def cbrt(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """The real cube root."""
    return cbrt_p(x) if accuracy is None else within(accuracy, cbrt_p(x))


def asin(x: ArrayLike) -> Array:
    """The inverse sine."""
    return asin_p(x)


def acos(x: ArrayLike) -> Array:
    """The inverse cosine."""
    return acos_p(x)


def atan(x: ArrayLike) -> Array:
    """The inverse tangent."""
    return atan_p(x)


def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The angle of the point with ordinate `x` and abscissa `y`, from -pi to pi."""
    return atan2_p(x, y)


def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine."""
    return sinh_p(x)


def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine."""
    return cosh_p(x)


def asinh(x: ArrayLike) -> Array:
    """The inverse hyperbolic sine."""
    return asinh_p(x)


def acosh(x: ArrayLike) -> Array:
    """The inverse hyperbolic cosine."""
    return acosh_p(x)


def atanh(x: ArrayLike) -> Array:
    """The inverse hyperbolic tangent."""
    return atanh_p(x)


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x` to the power `y`, which has the dtype of `x` or an integer dtype."""
    return pow_p(x, y)


def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return nextafter_p(x1, x2)


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return erf_p(x)


def erfc(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
    """`1 - erf(x)`, accurate in the tail."""
    return erfc_p(x) if accuracy is None else within(accuracy, erfc_p(x))


def erf_inv(x: ArrayLike) -> Array:
    """The inverse of the error function."""
    return erf_inv_p(x)


def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's magnitude."""
    return lgamma_p(x)


def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""
    return digamma_p(x)


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`-th derivative of `digamma`."""
    return polygamma_p(m, x)


def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The Hurwitz zeta function: the sum of `(q + k) ** -x` over whole k from 0."""
    return zeta_p(x, q)


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return igamma_p(a, x)


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised upper incomplete gamma function."""
    return igammac_p(a, x)


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    return igamma_grad_a_p(a, x)


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a sample `x` of Gamma(`a`) moves with `a` when its quantile is held fixed."""
    return special.random_gamma_grad(a, x)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return regularized_incomplete_beta_p(a, b, x)


def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    return bessel_i0e_p(x)


def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    return bessel_i1e_p(x)
