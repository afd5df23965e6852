"""Taking out of a convolution the NaNs that come of multiplying its padding by a weight that is not finite.

One kernel looks at each sum, and works out again, from the real terms alone, only those that are NaN.
"""

from __future__ import annotations

from typing import Any

from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.nodes import compiler_primitive
from jiffy._engine.compiler.loops.nests import WriterOutput
from jiffy._engine.core import Array
from jiffy._engine.kernel import expr as ex, folds
from jiffy._engine.kernel.forms import Operand, Put, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.products.convolution import Convolution


class _Filled:
    """An operand with one value everywhere."""

    def __init__(self, shape: Shape, value: Any) -> None:
        self.shape, self.value = shape, value

    def __getitem__(self, index: Position) -> Any:
        return self.value


def _sum_at(index: Position, x: Operand, kernel: Operand, conv: Convolution) -> Any:
    (lhs, rhs, out), zero = conv.dimension_numbers, ex.scalar(0, x.dtype)
    (row, feature, *corner), (features, inputs, *window) = (index[n] for n in out), (kernel.shape[n] for n in rhs)
    group = feature // (features // conv.groups)
    row += group * (x.shape[lhs[0]] // conv.groups) if conv.batch_group_count > 1 else 0
    first = group * inputs if conv.feature_group_count > 1 else 0
    real, unreal = _Filled(x.shape, ex.const(True, dtypes.bool_)), _Filled((), ex.const(False, dtypes.bool_))

    def placed(values: Any, spec: Shape) -> Position:
        return tuple([values[role] for role in views.inverse_permutation(spec)])

    def term(tap: Position) -> Any:
        point = [i * s + w * d for i, s, w, d in zip(corner, conv.window_strides, tap, conv.rhs_dilation)]
        at = placed((row, first + tap[-1], *point), lhs)
        is_real = views.pad_p.form.element(at, real, unreal, conv.explicit_padding)
        value = views.pad_p.form.element(at, x, _Filled((), zero), conv.explicit_padding)
        return ex.select(is_real, value * kernel[placed((feature, tap[-1], *tap[:-1]), rhs)], zero)

    return folds.fold("add", (*window, inputs), term, index)


def _write(out: WriterOutput, sums: Any, x: Operand, kernel: Operand, conv: Convolution) -> None:
    out.start_from(sums)
    # As words, each store is plainly a choice between a new value and the old one, and so a thread can skip it.
    dtype, out.dtype = out.dtype, out.buffer.dtype

    def put(index: Position) -> Put:
        old, new = out[index], ex.to_memory(_sum_at(index, x, kernel, conv), dtype)
        return Put(index, ex.select(ex.is_nan(ex.from_memory(old, dtype)), new, old))

    out.region(out.shape, put)


_mend_p = compiler_primitive("mend", lambda sums, *_, conv: sums, Writer(_write, updates=True))


def mended(sums: Array, x: Array, kernel: Array, conv: Convolution) -> Array:
    return _mend_p.bind(sums, x, kernel, conv=conv)
