"""The primitives that combine many elements: reductions, products, sorts and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.xla.stablehlo import syntax
from jiffy._engine.backends.xla.stablehlo.pointwise import widened
from jiffy._engine.backends.xla.stablehlo.writing import Lines, emit, emit_many, region
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Rule, builtin_primitives
from jiffy._engine.kernel import folds
from jiffy._engine.primitives.basic import cumulative, elementwise as el, reductions, views
from jiffy._engine.primitives.basic.families import move_axis, zeros
from jiffy._engine.primitives.indices import sorting
from jiffy._engine.primitives.products import convolution, dot, unpadded_sums, windows
from jiffy._engine.primitives.products.fourier import FftType, fft, fft_p

MOST_FFT_AXES = 3  # In one operation.


def _reducer(primitive: reductions.Reduce, x: Array) -> tuple[list[Array], Lines]:
    """The operands and the region of a reduction."""
    x = el.convert(x, widened(x.dtype))
    pairwise = region(lambda a, b: [primitive.pairwise.bind(a, b)], [shaped((), x.dtype)] * 2)
    return [x, constant(folds.identity(primitive.op, x.dtype), x.dtype)], pairwise


def _has_identity(primitive: reductions.Reduce, x: Array) -> bool:
    return x.size > 0 and (primitive.op == "add" or dtypes.kind(x.dtype) != "c")


def _reduce(primitive: reductions.Reduce, out: ShapedArray, x: Array, axes: Shape) -> Any:
    if not _has_identity(primitive, x):
        return NotImplemented
    operands, pairwise = _reducer(primitive, x)
    result = emit("reduce", operands, out.update(dtype=operands[0].dtype), pairwise, dimensions=axes)
    return el.convert(result, out.dtype)


def _reduce_window(primitive: windows.ReduceWindow, out: ShapedArray, x: Array, **params: Any) -> Any:
    if not _has_identity(primitive.whole, x) or 0 in params["window_dimensions"]:
        return NotImplemented
    (x, start), pairwise = _reducer(primitive.whole, x)
    result = emit(
        "reduce_window",
        [windows.spread(x, start, params["padding"], params["base_dilation"]), start],
        out.update(dtype=x.dtype),
        pairwise,
        window_dimensions=params["window_dimensions"],
        window_strides=params["window_strides"],
        window_dilations=params["window_dilation"],
    )
    return el.convert(result, out.dtype)


def _cumulative(primitive: cumulative.Cumulative, out: ShapedArray, x: Array, axis: int, reverse: bool) -> Array:
    x = el.convert(x, widened(x.dtype))
    (result,) = cumulative.scan_by_pairs(lambda a, b: [primitive.pairwise(*a, *b)], [x], axis, reverse)
    return el.convert(result, out.dtype)


def _product(op: str, out: ShapedArray, x: Array, y: Array, tf32: bool, **fields: Any) -> Array:
    if not x.size or not y.size:
        return zeros(out)
    working = np.result_type(*[widened(typed.dtype) for typed in (x, y, out)])
    working = dtypes.int32 if working == dtypes.bool_ else working
    # At its default precision a TPU rounds operands to bfloat16, which is right only if they came as that.
    level = "DEFAULT" if x.dtype.name == y.dtype.name == "bfloat16" else "HIGH" if tf32 else "HIGHEST"
    precision = syntax.choice("precision", level)
    operands = [el.convert(x, working), el.convert(y, working)]
    result = emit(op, operands, out.update(dtype=working), **fields, precision_config=f"[{precision}, {precision}]")
    return el.convert(result, out.dtype)


def _dot(out: ShapedArray, x: Array, y: Array, dimension_numbers: Any, tf32: bool = False, **_: Any) -> Array:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    numbers = syntax.structure(
        "dot",
        lhs_batching_dimensions=x_batch,
        rhs_batching_dimensions=y_batch,
        lhs_contracting_dimensions=x_summed,
        rhs_contracting_dimensions=y_summed,
    )
    return _product("dot_general", out, x, y, tf32, dot_dimension_numbers=numbers)


def _axis_labels(spec: Shape, letters: str) -> str:
    labels = [*letters, *map(str, range(len(spec) - 2))]
    return f"[{', '.join([labels[n] for n in views.inverse_permutation(spec)])}]"


def _convolution(out: ShapedArray, x: Array, kernel: Array, **params: Any) -> Array:
    conv = convolution.Convolution(**params)
    sums = _with_zeros(out, conv, x, kernel)
    if not (x.size and kernel.size and dtypes.is_inexact(out.dtype) and convolution.multiplies_padding(conv, x.dtype)):
        return sums
    working = np.result_type(widened(x.dtype), widened(out.dtype))

    def convolve(a: Array, b: Array) -> Array:
        return _with_zeros(out.update(dtype=a.dtype), conv, a, b)

    def unpadded() -> Array:
        operands = el.convert(x, working), el.convert(kernel, working)
        return el.convert(unpadded_sums.by_counting(convolve, *operands), out.dtype)

    return unpadded_sums.repaired(sums, kernel, unpadded)


def _with_zeros(out: ShapedArray, conv: convolution.Convolution, x: Array, kernel: Array) -> Array:
    left, right, result = map(_axis_labels, conv.dimension_numbers, ("bf", "oi", "bf"))
    return _product(
        "convolution",
        out,
        x,
        kernel,
        conv.tf32,
        dimension_numbers=f"#stablehlo.conv<{left}x{right}->{result}>",
        window_strides=conv.window_strides,
        padding=syntax.pairs(conv.padding),
        lhs_dilation=conv.lhs_dilation,
        rhs_dilation=conv.rhs_dilation,
        feature_group_count=conv.feature_group_count,
        batch_group_count=conv.batch_group_count,
    )


def _sorted(operands: Sequence[Array], axis: int, num_keys: int, descending: bool = False) -> list[Array]:
    def precedes(*pairs: Array) -> list[Array]:
        keys = pairs[: 2 * num_keys]
        firsts, seconds = (
            [p for x in side for p in ((el.real(x), el.imag(x)) if dtypes.kind(x.dtype) == "c" else (x,))]
            for side in ((keys[1::2], keys[::2]) if descending else (keys[::2], keys[1::2]))
        )
        ahead = sorting.precedes(firsts.pop(), seconds.pop())
        for a, b in zip(firsts[::-1], seconds[::-1]):
            ahead = el.or_(sorting.precedes(a, b), el.and_(ahead, el.not_(sorting.precedes(b, a))))
        return [ahead]

    comparator = region(precedes, [shaped((), x.dtype) for x in operands for _ in range(2)])
    return emit_many("sort", operands, [x.aval for x in operands], comparator, dimension=axis, is_stable=True)


def _top_k(outs: Sequence[ShapedArray], x: Array, k: int, axis: int) -> Any:
    if k == 1:
        return NotImplemented
    ordered = _sorted([x, views.iota(dtypes.int32, x.shape, axis)], axis, 1, descending=True)
    return [views.slice_axis(column, axis, 0, k) for column in ordered]


def _fft(out: ShapedArray, x: Array, fft_type: FftType, fft_lengths: Shape) -> Array:
    if not x.size:
        return zeros(out)
    if len(fft_lengths) <= MOST_FFT_AXES:
        return emit("fft", [x], out, fft_type=syntax.choice("fft_type", FftType(fft_type).name), fft_length=fft_lengths)
    first, last = x.ndim - len(fft_lengths), x.ndim - 1

    def along_first(z: Array, direction: FftType) -> Array:
        return move_axis(fft(move_axis(z, first, last), direction, fft_lengths[:1]), last, first)

    if fft_type in (FftType.FFT, FftType.RFFT):
        return along_first(fft(x, fft_type, fft_lengths[1:]), FftType.FFT)
    return fft(along_first(x, FftType.IFFT), fft_type, fft_lengths[1:])


_FAMILIES: dict[type, Rule] = {
    reductions.Reduce: _reduce,
    windows.ReduceWindow: _reduce_window,
    cumulative.Cumulative: _cumulative,
}

RULES: dict[Primitive, Rule] = {
    **{p: partial(_FAMILIES[type(p)], p) for p in builtin_primitives.values() if type(p) in _FAMILIES},
    dot.dot_general_p: _dot,
    convolution.conv_general_dilated_p: _convolution,
    sorting.sort_p: lambda outs, *operands, dimension, num_keys, is_stable: _sorted(operands, dimension, num_keys),
    sorting.top_k_p: _top_k,
    fft_p: _fft,
}
