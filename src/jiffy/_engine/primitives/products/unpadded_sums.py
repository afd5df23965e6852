"""Convolving without touching the padding, or the holes of a dilated input.

The quick methods multiply them as zeros. That is the same unless the kernel holds an infinity or a NaN, and then the
only harm is a NaN, so these slower methods run only to replace NaNs.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import full
from jiffy._engine.primitives.basic.reductions import reduce_max
from jiffy._engine.primitives.basic.regions import branch_p

Convolve = Callable[[Array, Array], Array]


def repaired(sums: Array, kernel: Array, unpadded: Callable[[], Array]) -> Array:
    """In a compiled program: the quick method's `sums`, with `unpadded()` in place of any NaN that padding made."""
    suspects = el.mul(kernel, 0) if kernel.size <= sums.size else sums
    at_risk = reduce_max(el.convert(el.ne(suspects, suspects), dtypes.int32), range(sums.ndim))
    branches = [lambda: [sums], lambda: [el.select(el.ne(sums, sums), unpadded(), sums)]]
    return branch_p.bind(at_risk, branches=branches, avals=[sums.aval])[0]


def by_counting(convolve: Convolve, x: Array, kernel: Array) -> Array:
    """From convolutions with finite kernels, which count each sum's terms that are not finite, and their signs."""
    if dtypes.kind(x.dtype) == "c":
        (a, b), (c, d) = ((el.real(z), el.imag(z)) for z in (x, kernel))
        ac, bd, ad, bc = (by_counting(convolve, p, q) for p, q in ((a, c), (b, d), (a, d), (b, c)))
        return el.complex_(el.sub(ac, bd), el.add(ad, bc))

    def marks(z: Array) -> tuple[Array, Array, Array, Array]:
        odd, sign = el.convert(el.not_(el.is_finite(z)), z.dtype), el.select(el.eq(z, z), el.sign(z), 0)
        return full(odd.aval, 1), odd, sign, el.mul(sign, odd)

    (x_all, x_odd, x_sign, x_odd_sign), (all_, odd, sign, odd_sign) = marks(x), marks(kernel)
    count = el.add(convolve(x_all, odd), convolve(x_odd, all_))
    balance = el.add(convolve(x_sign, odd_sign), convolve(x_odd_sign, sign))
    # The signs add up to the count only if every such term is the same infinity.
    extreme = el.select(el.eq(el.abs_(balance), count), el.mul(balance, np.inf), np.nan)
    return el.select(el.eq(count, 0), convolve(x, el.select(el.is_finite(kernel), kernel, 0)), extreme)
