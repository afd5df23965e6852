"""One pass of Stockham's self-sorting Fourier transform, over several transforms at once: one in each vector lane.

A pass takes [done, radix, rest, 2, lanes] to [radix, done, rest, 2, lanes]. `done` is the length of the transforms so
far, and the axis of 2 holds real and imaginary parts, so that a vector of each makes up one cache line.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from jiffy._engine.base import DType
from jiffy._engine.compiler.graph.nodes import compiler_primitive
from jiffy._engine.core import Array
from jiffy._engine.core.concrete import constant
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Pair
from jiffy._engine.kernel.forms import Operand, Output, Put, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import views

LARGEST_PRIME = 31  # Its butterfly has that many multiplications squared.


def roots(powers: np.ndarray, order: int) -> np.ndarray:
    """exp(-2 pi i powers / order), exact at each quarter turn."""
    quarters, rest = np.divmod(4 * (powers % order), order)
    return np.exp(-0.5j * np.pi * rest / order) * np.array([1, -1j, -1, 1j])[quarters]


def prime_factors(n: int) -> list[int]:
    factors, candidate = [], 2
    while candidate * candidate <= n:
        if n % candidate:
            candidate += 1
        else:
            factors.append(candidate)
            n //= candidate
    return factors + [n] * (n > 1)


def radices(n: int, largest: int) -> list[int]:
    """Factors of `n` for as few passes as there can be with none above `largest`, primes aside."""
    primes = prime_factors(n)[::-1]
    for count in range(1, len(primes)):
        passes = [1] * count
        for prime in primes:
            passes[passes.index(min(passes))] *= prime
        if all(radix <= largest or radix in primes for radix in passes):
            return sorted(passes, reverse=True)
    return primes


def _times(z: Pair, w: Pair) -> Pair:
    return Pair(ex.muladd(z.re, w.re, -(z.im * w.im)), ex.muladd(z.re, w.im, z.im * w.re))


def _turned(z: Pair, power: int, order: int) -> Pair:
    if 4 * power % order == 0:
        return [z, Pair(z.im, -z.re), -z, Pair(-z.im, z.re)][4 * power // order % 4]
    return _times(z, ex.scalar(roots(np.array(power), order), np.result_type(z.re.dtype, np.complex64)))


def _of_odd_length(x: Sequence[Pair]) -> list[Pair]:
    """Outputs q and -q share their sums of cosines and of sines."""
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = ([combine(x[p], x[n - p]) for p in half] for combine in (Pair.__add__, Pair.__sub__))
    results = [sum(sums, x[0])] * n
    for q in half:
        weights = roots(np.array(half) * q, n).tolist()
        even, odd = x[0], Pair(*(part * weights[0].imag for part in differences[0]))
        for term, weight in zip(sums, weights):
            even = Pair(*(ex.muladd(part, weight.real, total) for part, total in zip(term, even)))
        for term, weight in zip(differences[1:], weights[1:]):
            odd = Pair(*(ex.muladd(part, weight.imag, total) for part, total in zip(term, odd)))
        results[q] = Pair(even.re - odd.im, even.im + odd.re)
        results[n - q] = Pair(even.re + odd.im, even.im - odd.re)
    return results


def _in_registers(x: Sequence[Pair]) -> list[Pair]:
    """Cooley and Tukey's recursion, written out."""
    n = len(x)
    if n == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if (outer := prime_factors(n)[0]) == n:
        return _of_odd_length(x)
    parts = [_in_registers(x[start::outer]) for start in range(outer)]
    joined = [_in_registers([_turned(part[k], p * k, n) for p, part in enumerate(parts)]) for k in range(n // outer)]
    return [joined[k][q] for q in range(outer) for k in range(n // outer)]


def _write_pass(out: Output, x: Operand, *twiddles: Operand) -> None:
    done, radix, rest, _, lanes = x.shape

    def butterfly(index: Position) -> list[Put]:
        k, j, lane = index
        values = [Pair(x[k, p, j, 0, lane], x[k, p, j, 1, lane]) for p in range(radix)]
        for table in twiddles:
            values[1:] = [_times(z, table[k, p]) for p, z in enumerate(values[1:])]
        return [Put((q, k, j, n, lane), part) for q, z in enumerate(_in_registers(values)) for n, part in enumerate(z)]

    out.region((done, rest, lanes), butterfly)


_pass_p = compiler_primitive(
    "butterflies",
    type_rule=lambda x, *_: x.update((x.shape[1], x.shape[0], *x.shape[2:])),
    form=Writer(_write_pass, reads_memory=True),
)


@lru_cache(maxsize=64)
def _twiddles(done: int, radix: int, dtype: DType) -> Array:
    return constant(roots(np.outer(np.arange(done), np.arange(1, radix)), done * radix), dtype)


def all_passes(planes: Array, largest_radix: int) -> Array:
    """The forward transform along the first axis of [length, ..., 2, lanes]."""
    shape, done, dtype = planes.shape, 1, np.result_type(planes.dtype, np.complex64)
    for radix in radices(shape[0], largest_radix):
        rest = math.prod(shape[:-2]) // (done * radix)
        tables = [_twiddles(done, radix, dtype)] if done > 1 else []
        planes = _pass_p.bind(views.reshape(planes, (done, radix, rest, *shape[-2:])), *tables)
        done *= radix
    return views.reshape(planes, shape)
