"""Convolving without touching the padding, or the holes of a dilated input.

The quick methods multiply them as zeros. That is the same unless the kernel holds an infinity or a NaN, and then the
only harm is a NaN, so these slower methods run only to replace NaNs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.core import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import Shape
from jiffy._engine.core.tracing import Primitive
from jiffy._engine.primitives import elementwise as el
from jiffy._engine.primitives import views
from jiffy._engine.primitives.control import branch_p
from jiffy._engine.primitives.families import full
from jiffy._engine.primitives.kernel import expr as ex
from jiffy._engine.primitives.kernel import index as ix
from jiffy._engine.primitives.kernel.forms import Operand, Position, Reduction
from jiffy._engine.primitives.reductions import reduce_max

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


def _element(index: Position, x: Operand, kernel: Operand, conv: Any, shape: Shape) -> Any:
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    (example, output, *point), (outputs, inputs, *window) = (
        [index[axis] for axis in out_spec],
        [kernel.shape[axis] for axis in rhs_spec],
    )
    group = divmod(output, outputs // conv.groups)[0]
    first_input = 0 if conv.batch_group_count > 1 else group * inputs
    example = example + group * shape[out_spec[0]] if conv.batch_group_count > 1 else example
    wide = np.promote_types(x.dtype, np.float64)

    def read(operand: Operand, spec: Shape, *at: Any) -> Any:
        return ex.convert(operand[tuple([at[n] for n in views.inverse_permutation(spec)])], wide)

    def term(inner: Position) -> Any:
        (*taps, feature), inside, source = inner, ex.const(True, dtypes.bool_), []
        axes = zip(lhs_spec[2:], point, taps, *conv.geometry(kernel.shape)[1:])
        for axis, i, tap, stride, (low, _), spacing, step in axes:
            quotient, remainder = divmod(i * stride + tap * step - low, spacing)
            inside = inside & ex.index_between(quotient, 0, x.shape[axis] - 1) & ex.index_between(remainder, 0, 0)
            source.append(ix.clamped(quotient, 0, x.shape[axis] - 1))
        value = read(x, lhs_spec, example, first_input + feature, *source)
        return ex.select(inside, value * read(kernel, rhs_spec, output, feature, *taps), ex.scalar(0, wide))

    return ex.convert(ex.fold("add", (*window, inputs), term, index), x.dtype)


# One small loop, where `by_counting` would take five times as long to compile. Only the compiler sees it.
term_by_term_p = Primitive("unpadded_sums")
term_by_term_p.def_abstract_eval(lambda x, kernel, conv, shape: x.update(shape))
term_by_term_p.kernel = Reduction(
    _element, lambda x, kernel, conv, shape: math.prod(kernel.shape[a] for a in conv.dimension_numbers.rhs_spec[1:])
)
