"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._arguments import along, known, static_count
from jiffy.numpy._promotion import (
    ensure_array,
    ensure_arrays,
    promote_dtypes,
    promote_dtypes_inexact,
    to_numeric,
    widened,
)


def _coefficients(function: str, *polynomials: ArrayLike) -> list[Array]:
    arrays = [jnp.atleast_1d(p) for p in promote_dtypes_inexact(*ensure_arrays(function, *polynomials))]
    for p in arrays:
        if p.ndim != 1:
            raise ValueError(f"{here()}: {function} takes a vector of coefficients, but got shape {p.shape}.")
    return arrays


def _without_leading_zeros(p: Array, tolerance: float = 0) -> Array:
    context = "The number of leading zeros decides a shape, so under jit they have to be kept."
    significant = np.flatnonzero(~known(jnp.abs(p) <= tolerance, context))
    return p[int(significant[0]) if significant.size else p.size :]


def _aligned(function: str, a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    pair = [jnp.atleast_1d(p) for p in promote_dtypes(*ensure_arrays(function, a1, a2))]
    length = max(map(len, pair))
    return [jnp.pad(p, [(length - len(p), 0)] + [(0, 0)] * (p.ndim - 1)) for p in pair]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    return jnp.add(*_aligned("polyadd", a1, a2))


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    return jnp.subtract(*_aligned("polysub", a1, a2))


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials. Trimming makes the length depend on the data."""
    pair = _coefficients("polymul", a1, a2)
    if trim_leading_zeros:
        pair = [_without_leading_zeros(p) for p in pair]
    first, second = (p if p.size else jnp.zeros(1, p.dtype) for p in pair)
    return jnp.convolve(first, second)


@fresh_results
def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder, which is as long as `u` unless its leading zeros are trimmed."""
    dividend, divisor = _coefficients("polydiv", u, v)
    if not divisor.size:
        raise ValueError(f"{here()}: polydiv cannot divide by a polynomial with no coefficients.")
    dtype, rest, divisor = dividend.dtype, widened(dividend), widened(divisor)
    terms = []
    for _ in range(dividend.size - divisor.size + 1):
        terms.append(rest[0] / divisor[0])
        rest = jnp.concatenate([rest[1 : divisor.size] - terms[-1] * divisor[1:], rest[divisor.size :]])
    quotient = convert(jnp.stack(terms), dtype) if terms else jnp.zeros(1, dtype)
    rest = convert(rest, dtype)
    if trim_leading_zeros:
        return quotient, _without_leading_zeros(rest, math.sqrt(dtypes.finfo(dtype).eps))
    return quotient, jnp.pad(rest, (len(terms), 0))


def _falling_factorials(length: int, order: int, like: Array) -> Array:
    """What differentiating `order` times multiplies each surviving coefficient by."""
    powers = np.arange(length - 1, order - 1, -1, dtype=np.float64)
    return constant(np.prod(powers[:, None] - np.arange(order), axis=1), like.dtype)


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The derivative of order `m` of a polynomial."""
    m = static_count("polyder", "order m", m)
    (p,) = _coefficients("polyder", p)
    wide = widened(p)
    return convert(wide[: max(p.size - m, 0)] * _falling_factorials(p.size, m, wide), p.dtype)


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The antiderivative of order `m`, with `k` as the constants of integration in the order they arise."""
    m = static_count("polyint", "order m", m)
    p, k = _coefficients("polyint", p, 0 if k is None else jnp.asarray(k))
    if k.size not in (1, m):
        raise ValueError(f"{here()}: polyint needs one constant, or {m} of them, but got {k.size}.")
    wide = widened(p)
    integral = wide / _falling_factorials(p.size + m, m, wide)
    factorials = constant([math.factorial(power) * 1.0 for power in reversed(range(m))], wide.dtype)
    return convert(jnp.concatenate([integral, jnp.broadcast_to(widened(k), (m,)) / factorials]), p.dtype)


@compiled_when_large("x", "unroll")
def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int | None = 16) -> Array:
    """A polynomial's value at `x`, by Horner's rule. Traced, many terms become a loop that takes `unroll` at a step."""
    p, x = promote_dtypes(*ensure_arrays("polyval", p, x))
    if not p.ndim:
        raise ValueError(f"{here()}: polyval takes a vector of coefficients, but got a scalar.")
    dtype, shape = p.dtype, jnp.broadcast_shapes(p.shape[1:], x.shape)
    if not len(p):
        return jnp.zeros(shape, dtype)
    p, x = widened(p), jnp.broadcast_to(widened(x), shape)
    value = jnp.broadcast_to(convert(p[0], p.dtype), shape)
    unroll = 16 if unroll is None else unroll

    def with_terms(value: Array, terms: Array) -> tuple[Array, None]:
        for n in range(len(terms)):
            value = value * x + terms[n]
        return value, None

    is_traced = isinstance(p, Tracer) or isinstance(x, Tracer)
    steps = (len(p) - 1) // unroll if is_traced and unroll > 0 else 0
    if steps > 1:
        value = lax.scan(with_terms, value, p[1 : 1 + steps * unroll].reshape(steps, unroll, *p.shape[1:]))[0]
    return convert(with_terms(value, p[1 + steps * unroll * (steps > 1) :])[0], dtype)


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic polynomial of a square matrix."""
    zeros = jnp.atleast_1d(promote_dtypes_inexact(ensure_array("poly", seq_of_zeros))[0])
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] and zeros.size:
        zeros = jnp.linalg.eigvals(zeros)
    if zeros.ndim != 1:
        raise ValueError(f"{here()}: poly takes a vector of roots or a square matrix, but got shape {zeros.shape}.")
    if not zeros.size:
        return jnp.ones((), zeros.dtype)
    wide = widened(zeros)
    p = jnp.ones(1, wide.dtype)
    for position in range(zeros.size):
        p = jnp.pad(p, (0, 1)) - jnp.pad(p * wide[position], (1, 0))
    return convert(p, zeros.dtype)


def _companion_eigenvalues(p: Array) -> Array:
    companion = jnp.concatenate([-p[None, 1:] / p[0], jnp.eye(p.size - 2, p.size - 1, dtype=p.dtype)])
    return jnp.linalg.eigvals(companion)


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """A polynomial's complex roots. `strip_zeros=False` works under jit, and gives a NaN for each leading zero."""
    p = widened(_coefficients("roots", p)[0])
    if strip_zeros:
        p = _without_leading_zeros(p)
    if p.size < 2:
        return jnp.zeros(0, dtypes.to_complex(p.dtype))
    if strip_zeros:
        return _companion_eigenvalues(p)
    # Moving the leading zeros to the end adds roots at 0, which balancing the matrix isolates exactly.
    vanishes = jnp.all(p == 0)
    missing = jnp.where(vanishes, p.size, jnp.argmax(p != 0))
    found = _companion_eigenvalues(jnp.where(vanishes, 1, jnp.roll(p, -missing)))
    found = found[jnp.argsort(found == 0)]
    return jnp.where(jnp.arange(found.size) < found.size - missing, found, complex(math.nan, math.nan))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The Vandermonde matrix: a row of `N` powers for each element of `x`."""
    x = ensure_array("vander", x)
    if x.ndim != 1:
        raise ValueError(f"{here()}: vander takes a vector, but got shape {x.shape}.")
    columns = x.size if N is None else static_count("vander", "N", N)
    dtype = to_numeric(x.dtype)
    factors = jnp.where(jnp.arange(columns)[None, :] == 0, 1, widened(convert(x, dtype))[:, None])
    powers = convert(jnp.cumprod(factors, axis=1, dtype=factors.dtype), dtype)
    return powers if increasing else powers[:, ::-1]


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The least-squares polynomial of degree `deg` through points. `full` adds the residuals, rank, singular values
    and `rcond`; `cov` adds the coefficients' covariance."""
    terms = static_count("polyfit", "degree", deg) + 1
    given = ensure_arrays("polyfit", x, y, *(() if w is None else (w,)))
    given = promote_dtypes_inexact(*given)
    dtype, (x, y, *weights) = given[0].dtype, map(widened, given)
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != x.size:
        raise TypeError(f"{here()}: polyfit takes x of shape (M,) and y of (M,) or (M, K), not {x.shape}, {y.shape}.")
    design = vander(x, terms)
    for w in weights:
        if w.shape != x.shape:
            raise TypeError(f"{here()}: polyfit needs weights of shape {x.shape}, but got shape {w.shape}.")
        design, y = design * w[:, None], y * along(w, 0, y.ndim)
    rcond = x.size * float(dtypes.finfo(x.dtype).eps) if rcond is None else rcond
    # Columns of unit length condition the problem far better. Dividing by the peak first keeps the squares finite.
    peak = lax.stop_gradient(jnp.max(jnp.abs(design), axis=0))
    peak = convert(jnp.where(peak == 0, 1, peak), x.dtype)
    norms = lax.stop_gradient(jnp.linalg.norm(design / peak[None], axis=0))
    scale = peak * convert(jnp.where(norms == 0, 1, norms), x.dtype)
    design = design / scale[None]
    solution, residuals, rank, singular_values = jnp.linalg.lstsq(design, y, rcond)
    solution = convert(solution / along(scale, 0, y.ndim), dtype)
    if full:
        real = dtypes.to_real(dtype)
        return solution, convert(residuals, real), rank, convert(singular_values, real), jnp.asarray(rcond)
    if not cov:
        return solution
    inverse = jnp.linalg.pinv(design, 0.0) / scale[:, None]
    covariance = inverse @ jnp.conj(inverse).T
    if cov == "unscaled":
        return solution, convert(covariance if y.ndim == 1 else covariance[:, :, None], dtype)
    if x.size <= terms:
        raise ValueError(f"{here()}: estimating the noise takes more than {terms} points. Use cov='unscaled'.")
    noise = convert(residuals, x.dtype) / (x.size - terms)
    return solution, convert(covariance * noise[0] if y.ndim == 1 else covariance[..., None] * noise[None, None], dtype)
