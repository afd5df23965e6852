"""Activation functions.

A piecewise function selects between its pieces, and feeds the unused piece a harmless value. Derivatives of every order
are then those of one piece, with no custom rule and no NaN from the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import eval_trace, state
from jiffy._engine.primitives.basic.elementwise import convert, max_, select
from jiffy.numpy._promotion import INEXACT, NUMERIC, ensure_array, promote_one, widened

# Klambauer, Unterthiner, Mayr and Hochreiter (2017): the values that keep mean 0 and variance 1.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
# From here on, every gate is exactly 0 or 1, even in float64.
_FLAT = 1000.0


def _gated(x: Array, gate: Callable[[Array], Array]) -> Array:
    """x * gate(x), for a gate that rises from 0 to 1, with no infinity times zero in it or in its derivatives."""
    if dtypes.kind(x.dtype) == "c":
        return x * gate(x)
    if state.trace is eval_trace:  # There is no derivative to protect, which saves some passes.
        return max_(x, float(dtypes.finfo(x.dtype).min)) * gate(x)
    inner = select(abs(x) >= _FLAT, -0.0, x)
    return select(x >= _FLAT, x, inner * gate(inner))


@fresh_results
def identity(x: ArrayLike) -> Array:
    """`x`, as an array."""
    return ensure_array("identity", x)


def relu(x: ArrayLike) -> Array:
    """max(x, 0). The derivative at 0 is 0."""
    x = promote_one("relu", x, NUMERIC)
    # The two differ only in the derivative at 0, and NumPy's maximum is several times quicker than its where.
    return jnp.maximum(x, 0) if state.trace is eval_trace else select(x <= 0, 0, x)


def relu6(x: ArrayLike) -> Array:
    """`x` clipped to [0, 6]. The derivative at both corners is 0."""
    x = promote_one("relu6", x, INEXACT)
    return select(x <= 0, 0, select(x >= 6, 6, x))


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, scaled by `negative_slope` where it is negative."""
    x = ensure_array("leaky_relu", x)
    if type(negative_slope) in (int, float) and negative_slope:
        return jnp.where(x >= 0, x, x * negative_slope)
    # A slope of 0 flattens minus infinity too, and the slope's derivative must not meet plus infinity.
    unused = (x >= 0) | (jnp.isinf(x) & (negative_slope == 0))
    return jnp.where(x >= 0, x, jnp.where(unused, jnp.zeros_like(x), x) * negative_slope)


def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to [-1, 1]."""
    x = promote_one("hard_tanh", x, NUMERIC)
    return jnp.where(x > 1, 1, x) if x.dtype.kind == "u" else select(x < -1, -1, select(x > 1, 1, x))


def hard_sigmoid(x: ArrayLike) -> Array:
    """A line from 0 at x = -3 to 1 at x = 3, and flat beyond."""
    return relu6(promote_one("hard_sigmoid", x, INEXACT) + 3) / 6


def hard_silu(x: ArrayLike) -> Array:
    """x * hard_sigmoid(x)."""
    return _gated(promote_one("hard_silu", x, INEXACT), hard_sigmoid)


def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + exp(-x))."""
    return lax.logistic(promote_one("sigmoid", x, INEXACT))


def silu(x: ArrayLike) -> Array:
    """x * sigmoid(x), also called swish."""
    return _gated(promote_one("silu", x, INEXACT), lax.logistic)


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x)), without overflow."""
    x = promote_one("softplus", x, INEXACT)
    positive = x > 0
    return select(positive, x, 0) + lax.log1p(lax.exp(select(positive, -x, x)))


def log_sigmoid(x: ArrayLike) -> Array:
    """log(sigmoid(x)), accurate in both tails."""
    return -softplus(-promote_one("log_sigmoid", x, INEXACT))


def mish(x: ArrayLike) -> Array:
    """x * tanh(softplus(x))."""
    return _gated(promote_one("mish", x, INEXACT), lambda x: lax.tanh(softplus(x)))


def soft_sign(x: ArrayLike) -> Array:
    """x / (1 + |x|)."""
    x = promote_one("soft_sign", x, INEXACT)
    if dtypes.kind(x.dtype) == "c":
        return x / convert(abs(x) + 1, x.dtype, x.weak_type)
    # Far out it is written as its distance from 1, which holds at infinity and does not cancel in the derivative.
    wide = widened(x)
    size = abs(wide)
    limit = select(size > 1, lax.sign(wide), -0.0)
    return convert(limit + select(size > 1, -limit, wide) / (size + 1), x.dtype, x.weak_type)


def sparse_plus(x: ArrayLike) -> Array:
    """0 below -1, x above 1, and (x + 1) ** 2 / 4 between."""
    x = promote_one("sparse_plus", x, INEXACT)
    return select(x >= 1, x, lax.square(select((x <= -1) | (x >= 1), 0, x + 1)) / 4)


def sparse_sigmoid(x: ArrayLike) -> Array:
    """The derivative of `sparse_plus`: a line from 0 at x = -1 to 1 at x = 1, and flat beyond."""
    return jnp.clip(promote_one("sparse_sigmoid", x, INEXACT) + 1, 0, 2) / 2


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """(x + sqrt(x * x + b)) / 2, a smooth relu with no exponential."""
    x = promote_one("squareplus", x, INEXACT)
    wide, negative = widened(x), x < 0
    offset = b if type(b) in (int, float) else widened(ensure_array("squareplus", b))
    size = select(negative, -wide, wide)
    # Where the square would overflow, b is lost beside it.
    huge = size > math.sqrt(dtypes.finfo(wide.dtype).max) / 2
    moderate = select(huge, 1, size)
    larger = jnp.where(huge, size, (moderate + jnp.sqrt(moderate * moderate + offset)) / 2)
    # For a negative x the sum cancels. The values at |x| and -|x| multiply to b / 4 and differ by |x|, which does not.
    result = select(negative, 0, wide) + offset / jnp.where(larger == 0, 1, larger) / 4
    return result if wide is x else convert(result, jnp.result_type(x, b))


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    x = promote_one("elu", x, INEXACT)
    positive = x > 0
    return jnp.where(positive, x, lax.expm1(select(positive, 0, x)) * alpha)


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere, which has slope 1 at 0."""
    x = promote_one("celu", x, INEXACT)
    positive = x > 0
    lowest = (x == -math.inf) & (alpha > 0)
    curve = jnp.expm1(jnp.where(positive | lowest, 0, x) / alpha)
    return jnp.where(positive, x, jnp.where(lowest, -1, curve) * alpha)


def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that it keeps standard normal inputs at mean 0 and variance 1."""
    return elu(promote_one("selu", x, INEXACT), _SELU_ALPHA) * _SELU_SCALE


def _normal_gate(x: Array) -> Array:
    return lax.erfc(x * -math.sqrt(0.5)) * 0.5


def _nearly_normal_gate(x: Array) -> Array:
    # (1 + tanh(z)) / 2 is sigmoid(2 z), and that keeps its digits in the negative tail.
    slope = math.sqrt(8 / math.pi)
    return lax.logistic(x * (lax.square(x) * (0.044715 * slope) + slope))


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """x times the normal distribution function of x, which `approximate` replaces by the usual tanh formula."""
    x = promote_one("gelu", x, INEXACT)
    return convert(_gated(widened(x), _nearly_normal_gate if approximate else _normal_gate), x.dtype)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of an axis times the sigmoid of its second half."""
    x = promote_one("glu", x, INEXACT)
    if x.shape[as_axis(axis, x.ndim)] % 2:
        raise ValueError(f"{here()}: glu halves axis {axis}, which is of odd length in shape {x.shape}.")
    values, gates = jnp.split(x, 2, axis)
    return values * lax.logistic(gates)


def log1mexp(x: ArrayLike) -> Array:
    """log(1 - exp(-x)) for x >= 0, accurate for small and large x alike."""
    x = promote_one("log1mexp", x, INEXACT)
    small = x < math.log(2)  # Mächler (2012).
    return select(small, lax.log(-lax.expm1(-select(small, x, 1))), lax.log1p(-lax.exp(-select(small, 1, x))))


swish, hard_swish, tanh = silu, hard_silu, jnp.tanh
