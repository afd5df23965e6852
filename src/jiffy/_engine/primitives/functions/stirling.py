"""Pieces of Stirling's formula. Differences of `lgamma` lose their digits at large arguments, and these do not."""

import math
from fractions import Fraction
from functools import cache

from jiffy._engine.primitives.functions.terms import Term, lgamma, log, log1p, polynomial, where

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
LARGE = 10  # From here eight terms of Stirling's series reach double precision.


@cache
def bernoulli_numbers(count: int) -> tuple[Fraction, ...]:
    """B_0 to B_(count - 1), exactly."""
    numbers: list[Fraction] = []
    for n in range(count):
        earlier = sum(math.comb(n + 1, k) * number for k, number in enumerate(numbers) if number)
        numbers.append(Fraction((n == 0) - earlier, n + 1))
    return tuple(numbers)


def series_remainder(a: Term) -> Term:
    """lgamma(a) - (a - 1/2) log(a) + a - log(2 pi) / 2, for a `LARGE` a."""
    inverse, numbers = 1 / a, bernoulli_numbers(17)
    return inverse * polynomial(inverse * inverse, [float(numbers[k] / (k * (k - 1))) for k in range(2, 17, 2)])


def remainder(a: Term) -> Term:
    """The same, for any positive a."""
    return where(a < LARGE, lgamma(a) - (a - 0.5) * log(a) + a - HALF_LOG_TWO_PI, series_remainder(a))


def log1p_shortfall(u: Term) -> Term:
    """(u - log1p(u)) / u**2, for u within a fifth of zero."""
    s = u / (2 + u)
    return (1 - 2 * s / (2 + u) * polynomial(s * s, [1 / k for k in range(3, 19, 2)])) / (2 + u)


def deviance(count: Term, mean: Term, excess: Term) -> Term:
    """count * log(count / mean) + excess, where excess is mean - count (Loader, 2000)."""
    u, quotient = excess / count, mean / count
    logarithm = where((quotient > 1e-30) & (quotient < 1e30), log(quotient), log(mean) - log(count))
    return where(abs(u) < 0.2, excess * u * log1p_shortfall(u), excess - count * logarithm)


def log_rising(a: Term, step: Term) -> Term:
    """lgamma(a + step) - lgamma(a), where both arguments are positive."""
    end = a + step
    far = (a - 0.5) * log1p(step / a) + step * (log(end) - 1) + (series_remainder(end) - series_remainder(a))
    return where((a >= LARGE) & (end >= LARGE) & (end < math.inf), far, lgamma(end) - lgamma(a))
