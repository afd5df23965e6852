"""Fourier transforms as kernels, one axis at a time.

Each vector lane does a transform of its own, and a block of them stays in cache through all its passes. A transform
that is too long for that, or has too few others beside it, is two batches of shorter ones (Bailey, 1990). A length with
a large prime factor becomes a convolution (Bluestein, 1970), and an even real one a complex one of half the length.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.expansions.butterflies import LARGEST_PRIME, all_passes, prime_factors, roots
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.blocks import Corner, even_size, in_blocks
from jiffy._engine.compiler.graph.layouts import unpermuted
from jiffy._engine.core import Array, shaped
from jiffy._engine.core.concrete import constant
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice
from jiffy._engine.primitives.products.fourier import FftType, fft_p

LARGEST_TABLE = 1 << 16  # Of roots of unity. A larger one is the product of two small ones.
SHORTEST_SPLIT = 32

Transform = Callable[[Array], Array]  # Along the second axis.


def _along(table: np.ndarray, x: Array) -> Array:
    """A constant whose axes are the second and later ones of `x`."""
    return constant(table.reshape(1, *table.shape, *(1,) * (x.ndim - 1 - table.ndim)), x.dtype)


def _scaled(z: Array, factor: float) -> Array:
    return z if factor == 1 else el.complex_(el.mul(el.real(z), factor), el.mul(el.imag(z), factor))


def _swapped(z: Array) -> Array:
    """With its parts exchanged before and after, the forward transform is the inverse."""
    return el.complex_(el.imag(z), el.real(z))


def _part(x: Array, start: int, stop: int, step: int = 1) -> Array:
    return views.slice_axis(x, 1, start, stop, step)


def _smooth_length(least: int) -> int:
    odd_parts = (3**threes * 5**fives for threes, fives in itertools.product(range(4), range(3)))
    return min(odd << (math.ceil(least / odd) - 1).bit_length() for odd in odd_parts)


class _Transforms:
    """Every method works along the second axis of an array with three or more."""

    def __init__(self, target: CpuTarget, dtype: Any) -> None:
        self.target, self.itemsize = target, dtypes.to_complex(dtype).itemsize
        self.lanes = 2 * target.vector_bytes // self.itemsize

    def _fills_lanes(self, x: Array, length: int) -> bool:
        """Whether there is a whole vector of transforms of this length, and it fits the cache."""
        fits = length * self.lanes * self.itemsize <= self.target.most_block_bytes // 4
        return fits and max(x.shape[0], *x.shape[2:]) >= self.lanes

    def _by_blocks(self, x: Array, length: int, transform: Transform, result: Any) -> Array:
        """`transform` is given [1, length, lanes]."""
        others = [axis for axis in range(x.ndim) if axis != 1]
        lane_axis = max(others, key=lambda axis: (min(x.shape[axis], self.lanes), axis))
        room = max(self.target.first_cache_bytes // (2 * length * self.itemsize), self.lanes)
        room = max(room, 2 * self.lanes) if lane_axis and 4 * room >= self.lanes else room
        sizes = list(x.shape)
        for axis in sorted(others, key=lambda axis: (axis < lane_axis, -axis)):
            least = self.lanes if axis == lane_axis else 1
            if axis <= lane_axis:
                sizes[axis] = even_size(x.shape[axis], max(room, least), least)
                sizes[axis] -= sizes[axis] % least if x.shape[axis] > 2 * least else 0
            room //= sizes[axis]
        order = (1, *(axis for axis in others if axis != lane_axis), lane_axis)

        def block(corner: Corner) -> list[tuple[Array, Corner]]:
            given = views.transpose(dynamic_slice(x, corner, sizes), order)
            done = transform(views.reshape(given, (1, *given.shape)))
            return [(views.transpose(views.reshape(done, done.shape[1:]), views.inverse_permutation(order)), corner)]

        return in_blocks(x.shape, tuple(sizes), [result], block)[0]

    def _in_cache(self, x: Array) -> Array:
        """The forward transform of [1, length, ..., lanes]."""
        lanes = x.shape[-1] if x.shape[-1] % self.lanes else self.lanes
        shape = (*x.shape[1:-1], x.shape[-1] // lanes, 1, lanes)
        parts = [part(views.reshape(x, shape)) for part in (el.real, el.imag)]
        planes = all_passes(views.concatenate(parts, len(shape) - 2), 10 if self.target.vector_registers < 32 else 16)
        parts = [views.slice_axis(planes, len(shape) - 2, n, n + 1) for n in range(2)]
        return views.reshape(el.complex_(*parts), x.shape)

    def forward(self, x: Array) -> Array:
        n, primes = x.shape[1], prime_factors(x.shape[1])
        if n == 1:
            return x
        if primes[-1] > LARGEST_PRIME:
            return self._by_convolution(x)
        if n < SHORTEST_SPLIT or self._fills_lanes(x, n):
            return self._by_blocks(x, n, self._in_cache, x.aval)
        factors = [1, 1]
        for prime in primes[::-1]:
            factors[factors.index(min(factors))] *= prime
        return self._in_two_steps(x, *sorted(factors, key=lambda factor: (factor % self.lanes == 0, factor)))

    def inverse(self, x: Array) -> Array:
        return _swapped(self.forward(_swapped(x)))

    def _in_two_steps(self, x: Array, first: int, second: int) -> Array:
        before, n, *after = x.shape
        columns = self.forward(views.reshape(x, (before, first, second * math.prod(after))))
        columns, k = views.reshape(columns, (before, first, second, *after)), np.arange(first)[:, None]
        fine = second if n <= LARGEST_TABLE else max(d for d in range(1, math.isqrt(second) + 1) if second % d == 0)
        grid = views.reshape(columns, (before, first, second // fine, fine, *after))
        table = _along(roots(k * np.arange(fine), n)[:, None], grid)
        if fine < second:
            table = el.mul(table, _along(roots(k * np.arange(0, second, fine), n)[..., None], grid))
        turned = views.reshape(el.mul(grid, table), columns.shape)
        return views.reshape(self.forward(views.transpose(turned, (0, 2, 1, *range(3, turned.ndim)))), x.shape)

    def _by_convolution(self, x: Array) -> Array:
        n = x.shape[1]
        length, chirp = _smooth_length(2 * n - 1), roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
        response = np.fft.fft(np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()) / length
        padding = [(0, (length - n) * (axis == 1), 0) for axis in range(x.ndim)]
        spectrum = self.forward(views.pad(el.mul(x, _along(chirp, x)), 0, padding))
        return el.mul(_part(self.inverse(el.mul(spectrum, _along(response, x))), 0, n), _along(chirp, x))

    def _with_halves(self, x: Array, n: int, method: Callable[[Transform, Array], Array], result: Any) -> Array:
        """`method` goes between a real signal and half its spectrum, given the complex transform to do that with."""
        inner = n if n % 2 else n // 2
        if inner > 1 and max(prime_factors(inner)) <= LARGEST_PRIME and self._fills_lanes(x, inner):
            return self._by_blocks(x, inner, partial(method, self._in_cache), result)
        return method(self.forward, x)

    def from_real(self, x: Array) -> Array:
        n = x.shape[1]
        result = shaped((x.shape[0], n // 2 + 1, x.shape[2]), dtypes.to_complex(x.dtype))
        return self._with_halves(x, n, _from_odd if n % 2 else _from_even, result)

    def to_real(self, x: Array, n: int, scale: float) -> Array:
        result = shaped((x.shape[0], n, x.shape[2]), dtypes.to_real(x.dtype))
        return self._with_halves(x, n, partial(_to_odd if n % 2 else _to_even, scale), result)


def _from_odd(forward: Transform, x: Array) -> Array:
    return _part(forward(el.convert(x, dtypes.to_complex(x.dtype))), 0, x.shape[1] // 2 + 1)


def _untangled(z: Array, mirror: Array, turns: np.ndarray) -> Array:
    mirror = el.conj(views.rev(mirror, (1,)))
    return el.add(el.add(z, mirror), el.mul(el.sub(z, mirror), _along(turns, z)))


def _from_even(forward: Transform, x: Array) -> Array:
    half = x.shape[1] // 2
    z = forward(el.complex_(_part(x, 0, 2 * half, 2), _part(x, 1, 2 * half, 2)))
    re, im = el.real(_part(z, 0, 1)), el.imag(_part(z, 0, 1))
    first, last = (el.convert(end, z.dtype) for end in (el.add(re, im), el.sub(re, im)))
    between = _untangled(_part(z, 1, half), _part(z, 1, half), -1j * roots(np.arange(1, half), 2 * half))
    return views.concatenate([first, _scaled(between, 0.5), last], 1)


def _to_odd(scale: float, forward: Transform, x: Array) -> Array:
    rest, first = _part(x, 1, x.shape[1]), el.convert(el.real(_part(x, 0, 1)), x.dtype)
    return el.mul(el.real(forward(views.concatenate([first, el.conj(rest), views.rev(rest, (1,))], 1))), scale)


def _to_even(scale: float, forward: Transform, x: Array) -> Array:
    half = x.shape[1] - 1
    first, last = (el.real(_part(x, k, k + 1)) for k in (0, half))
    between = _untangled(_part(x, 1, half), _part(x, 1, half), 1j * roots(-np.arange(1, half), 2 * half))
    z = forward(views.concatenate([el.complex_(el.sub(first, last), el.add(first, last)), _swapped(between)], 1))
    parts = [views.reshape(el.mul(part(z), scale), (z.shape[0], half, 1, *z.shape[2:])) for part in (el.imag, el.real)]
    return views.reshape(views.concatenate(parts, 2), (z.shape[0], 2 * half, *z.shape[2:]))


def _on_axis(transform: Transform, x: Array, axis: int) -> Array:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    done = transform(views.reshape(x, (math.prod(before), x.shape[axis], math.prod(after))))
    return views.reshape(done, (*before, done.shape[1], *after))


def expand_fft(target: CpuTarget, x: Any, fft_type: FftType, fft_lengths: Shape) -> Array:
    if not x.size or 0 in fft_lengths:
        return zeros(fft_p.type_rule(x.aval, fft_type=fft_type, fft_lengths=fft_lengths))
    # Axes that were moved to the end for this are transformed where they are.
    x, order = unpermuted(x)
    *axes, last = order[-len(fft_lengths) :]
    transforms, scale = _Transforms(target, x.dtype), 1 / math.prod(fft_lengths)
    if fft_type == FftType.RFFT:
        x = _on_axis(transforms.from_real, x, last)
    for axis in axes + [last] * (fft_type in (FftType.FFT, FftType.IFFT)):
        x = _on_axis(transforms.forward if fft_type in (FftType.FFT, FftType.RFFT) else transforms.inverse, x, axis)
    if fft_type == FftType.IRFFT:
        x = _on_axis(partial(transforms.to_real, n=fft_lengths[-1], scale=scale), x, last)
    return views.transpose(_scaled(x, scale) if fft_type == FftType.IFFT else x, order)
