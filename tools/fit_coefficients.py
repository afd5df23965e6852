"""Derive the polynomials of the compiled elementary and special functions.

    python tools/fit_coefficients.py

rewrites `kernel/maths/coefficients.py`. Each polynomial is the shortest whose weighted error is within its allowance.
It is found by Lawson's reweighted least squares, which tends to the minimax fit, and its coefficients are rounded one
at a time so that the later ones make up for the rounding of the earlier ones (Babai's nearest plane).
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from decimal import Decimal, getcontext
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

TARGET = Path(__file__).parent.parent / "src/jiffy/_engine/kernel/maths/coefficients.py"
SAMPLES, REWEIGHTINGS, MOST_TERMS = 300, 25, 48
PRECISION = {4: 24, 8: 53}  # Significant bits, by item size.

mp.mp.dps = 60
getcontext().prec = 120


class Fit(NamedTuple):
    """`sample(t)` gives (the polynomial's argument, its wanted value, the result's relative change per unit of it)."""

    sample: Callable[[Any], tuple[Any, Any, Any]]
    low: Any
    high: Any
    allowance: float = 0.25  # In units of rounding error, 2**-precision.


def solve(powers: np.ndarray, values: np.ndarray, weights: np.ndarray, rounded: Callable[[Any], Any]) -> np.ndarray:
    """Weighted least squares by the normal equations, eliminating the high powers first."""
    count = (len(powers) + 1) // 2
    moments = powers @ weights
    right = powers[:count] @ (weights * values)
    rows = np.array([[*moments[n : n + count], right[n]] for n in range(count)])
    for n in reversed(range(count)):
        rows[:n] -= np.outer(rows[:n, n] / rows[n, n], rows[n])
    found = np.zeros(count, object)
    for n in range(count):
        found[n] = rounded((rows[n, -1] - rows[n, :n] @ found[:n]) / rows[n, n])
    return found


def shortest(fit: Fit, size: int) -> tuple[list[float], float]:
    middle, radius = (mp.mpf(fit.low) + fit.high) / 2, (mp.mpf(fit.high) - fit.low) / 2
    points = [fit.sample(middle + radius * mp.cospi(mp.mpf(n + 0.5) / SAMPLES)) for n in range(SAMPLES)]
    arguments, values, effects = (np.array([Decimal(str(v)) for v in column]) for column in zip(*points))
    effects = abs(effects) * 2 ** PRECISION[size]
    as_stored = np.dtype(f"f{size}").type
    for count in range(1, MOST_TERMS):
        powers = np.array([arguments**n for n in range(2 * count - 1)])
        emphasis = np.full(SAMPLES, Decimal(1))
        for _ in range(REWEIGHTINGS):
            errors = abs(solve(powers, values, emphasis * effects**2, Decimal) @ powers[:count] - values) * effects
            if emphasis @ errors**2 / emphasis.sum() > fit.allowance**2:
                break  # A weighted mean square bounds the best possible maximum from below.
            emphasis = emphasis * (errors + errors.max() / 100)
        else:
            found = solve(powers, values, emphasis * effects**2, lambda c: Decimal(float(as_stored(float(c)))))
            error = (abs(found @ powers[:count] - values) * effects).max()
            if error <= fit.allowance:
                return [float(c) for c in found], float(error)
    raise ArithmeticError(f"No polynomial of under {MOST_TERMS} terms fits {fit}.")


def pieces(value: Any, count: int, size: int, rounding: str = "n") -> list[float]:
    """A constant as a sum of floats."""
    found = []
    for _ in range(count):
        found.append(float(mp.fadd(value, 0, prec=PRECISION[size], rounding=rounding)))
        value -= found[-1]
    return found


def relative(argument: Any, result: Any, start: Any, factor: Any) -> tuple[Any, Any, Any]:
    """The sample for `result = start + factor * polynomial(argument)`."""
    return argument, (result - start) / factor, factor / result


def exponentials(size: int) -> Iterator[tuple[str, Any]]:
    edge = mp.ln2 / 2 * 1.001
    yield "LN2", pieces(mp.ln2, 2, size)
    yield "EXP", Fit(lambda r: relative(r, mp.expm1(r), r, r * r), -edge, edge, 0.3)
    yield "EXP2", Fit(lambda r: relative(r, 2**r, 1, r), -0.5, 0.5)
    yield "SINH", Fit(lambda r: relative(r * r, mp.sinh(r), r, r**3), 0, edge)
    yield "COSH", Fit(lambda r: relative(r * r, mp.cosh(r), 1, r * r), 0, edge, 0.1)
    yield "R_COTH_R", Fit(lambda r: relative(r * r, r * mp.coth(r), 1, r * r), 0, edge / 2)
    yield "R_COTH_HALF_R", Fit(lambda r: relative(r * r, r * mp.coth(r / 2), 2, r * r), 0, edge)


def logarithms(size: int) -> Iterator[tuple[str, Any]]:
    low, high, edge = mp.sqrt(0.5), mp.sqrt(2), 3 - mp.sqrt(8)
    yield "CBRT", Fit(lambda m: relative(m, mp.cbrt(m), 0, 1), low, high, 2.0 ** (PRECISION[size] - 15))
    if size == 4:
        yield "LOG", Fit(lambda f: relative(f, mp.log1p(f), f, f * f), low - 1, high - 1, 0.7)
        return
    yield "LOG", Fit(lambda s: relative(s * s, 2 * mp.atanh(s), 2 * s, s**3), 0, edge)
    # pow magnifies the logarithm's error by up to 710. For float32 it works in float64, to 8 spare bits and more.
    yield "TWO_THIRDS", pieces(mp.mpf(2) / 3, 2, size)
    yield "POW_LOG", Fit(lambda s: relative(s * s, 2 * mp.atanh(s), 2 * s + 2 * s**3 / 3, s**5), 0, edge, 2.0**-13)
    yield "SHORT_LOG2", Fit(lambda s: relative(s * s, 2 * mp.atanh(s) / mp.ln2, 0, s), 0, edge, 2.0**16)
    yield "SHORT_EXP2", Fit(lambda r: relative(r, 2**r, 1, r), -0.5, 0.5, 2.0**21)


def trigonometry(size: int) -> Iterator[tuple[str, Any]]:
    overshoot = 1.02 if size == 4 else 1.001  # The multiple of pi is chosen with a rounded 1 / pi.
    yield "PI", pieces(mp.pi, 2, size)
    yield "PI_FROM_BELOW", pieces(mp.pi, 3, size, "d")
    yield "SIN", Fit(lambda r: relative(r * r, mp.sin(r), r, r**3), 0, mp.pi / 2 * overshoot)
    yield "R_COT_R", Fit(lambda r: relative(r * r, r * mp.cot(r), 1, r * r), 0, mp.pi / 4 * overshoot)
    yield "ASIN", Fit(lambda s: relative(s * s, mp.asin(s), s, s**3), 0, 0.5)
    yield "ATAN", Fit(lambda t: relative(t * t, mp.atan(t), t, t**3), 0, 1, 0.4)
    yield "SIN_PI", Fit(lambda r: relative(r * r, mp.sinpi(r) / mp.pi, r, r**3), 0, 0.5)


def error_functions(size: int) -> Iterator[tuple[str, Any]]:
    def tangent(x: Any) -> tuple[Any, Any, Any]:
        value = mp.erf(x) / mp.sqrt(mp.erfc(x) * (1 + mp.erf(x)))
        return x * x, value / x - 1, x / value / (1 + value * value)

    def scaled(w: Any) -> tuple[Any, Any, Any]:
        a = centre * w / (2 - w)
        return relative(w - 1, (1 + 2 * a) * mp.erfc(a) * mp.exp(a * a), 1, w)

    centre = 2.0 if size == 4 else 4.0
    yield "ERFCX_CENTRE", centre
    yield "ERFCX", Fit(scaled, 0, 2, 0.5)
    if size == 4:
        yield "ERF", Fit(tangent, 0, 4, 0.9)
    else:
        yield "ERF", Fit(lambda x: relative(x * x, mp.erf(x), x, x), 0, 1)

    start, shift = pieces(mp.sqrt(mp.pi) / 2, 1, size)[0], 12.0  # The shift that needs the fewest terms.
    low = 2 * shift / (shift + (PRECISION[size] - 1) * mp.ln2)
    middle = float(mp.nint(4 * (low + 2)) / 8)

    def inverse(u: Any) -> tuple[Any, Any, Any]:
        w = 2 * shift / u - shift
        x = mp.sqrt(-mp.expm1(-w))
        return relative(u - middle, mp.erfinv(x) / x, start, w)

    yield "ERF_INV_FRAME", [start, shift, middle]
    yield "ERF_INV", Fit(inverse, low, 2, 0.9)


def gamma_functions(size: int) -> Iterator[tuple[str, Any]]:
    root = mp.findroot(mp.digamma, 1.46)

    def middle(function: Callable[[Any], Any], factor: Callable[[Any], Any]) -> Fit:
        return Fit(lambda y: relative((y - 2) / (y + 2), function(y), 0, factor(y)), 1, 4, 0.9)

    def stirling(t: Any) -> tuple[Any, Any, Any]:
        return relative(t * t, mp.loggamma(1 / t), (1 / t - 0.5) * -mp.log(t) - 1 / t + mp.log(2 * mp.pi) / 2, t)

    yield "LGAMMA", middle(mp.loggamma, lambda y: (y - 1) * (y - 2))
    yield "LGAMMA_TAIL", Fit(stirling, 0, 0.25)
    yield "DIGAMMA_ROOT", pieces(root, 2, size)
    yield "DIGAMMA", middle(mp.digamma, lambda y: (y - root) / (y + 2))
    yield "DIGAMMA_TAIL", Fit(lambda t: relative(t * t, mp.digamma(1 / t), -mp.log(t) - t / 2, t * t), 0, 0.25)


def bessel_functions(size: int) -> Iterator[tuple[str, Any]]:
    switch = 6.0 if size == 4 else 12.0

    def near(order: int) -> Fit:
        return Fit(lambda a: relative(a * a, mp.besseli(order, a) * (2 / a) ** order, 1, a * a), 0, switch, 0.5)

    def far(order: int) -> Fit:
        return Fit(lambda t: relative(t, mp.besseli(order, 1 / t) / mp.exp(1 / t), 0, mp.sqrt(t)), 0, 1 / switch, 1)

    yield from {"BESSEL_SWITCH": switch, "I0": near(0), "I1": near(1), "I0_TAIL": far(0), "I1_TAIL": far(1)}.items()


FAMILIES = (exponentials, logarithms, trigonometry, error_functions, gamma_functions, bessel_functions)


def entry(size: int, value: Any) -> str:
    note = ""
    if isinstance(value, Fit):
        value, error = shortest(value, size)
        note = f"    # {len(value)} terms, error {error:.2g}\n"
    text = f"{size}: {tuple(value) if isinstance(value, list) else value},"
    return note + textwrap.fill(text, 120, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)


def table_module() -> str:
    tables: dict[str, list[str]] = {}
    for family in FAMILIES:
        for size in PRECISION:
            for name, value in family(size):
                tables.setdefault(name, []).append(entry(size, value))
    head = (
        '"""Written by tools/fit_coefficients.py, which says what each table approximates. Do not edit.\n\n'
        'Keys are item sizes. The constant term comes first. Errors are relative, in units of 2**-24 or 2**-53.\n"""\n'
    )
    body = "".join(f"{name} = {{\n" + "\n".join(entries) + "\n}\n" for name, entries in tables.items())
    return f"{head}\n# fmt: off\n{body}"


if __name__ == "__main__":
    TARGET.write_text(table_module())
