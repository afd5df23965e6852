"""Products that are best made from others: complex, of narrow integers, symmetric, very long or very thin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.codegen.tile_plans import FEW_ROWS
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.blocks import box, counted_loop, even_size
from jiffy._engine.compiler.graph.fusion import SHORT_AXIS, vector_axis
from jiffy._engine.compiler.graph.layouts import unpermuted
from jiffy._engine.compiler.graph.nodes import COPY, SAME_WORDS, compiler_primitive
from jiffy._engine.compiler.graph.row_blocks import GROWTH, comes_of_huge_product
from jiffy._engine.core import Array, Params, Primitive, ShapedArray, shaped, state
from jiffy._engine.core.concrete import constant
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.forms import Contraction
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.calls.control import row
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_update_slice
from jiffy._engine.primitives.products import dot
from jiffy._engine.primitives.products.convolution import Convolution, conv_general_dilated_p
from jiffy._engine.primitives.products.dot import Numbers, dot_general, dot_general_p

FEW_PARTIAL_SUMS, FEW_PARTIAL_BYTES = 4, 16 << 20  # A long sum keeps at most the larger of these.
SYMMETRIC_BLOCK, FEWEST_SYMMETRIC_TERMS = 144, 64
STREAMS = 8
FEWEST_REUSES, MOST_PANEL_BYTES = 8, 4 << 20
LONGEST_TURNED_ROW, FEWEST_TURNED_ROWS = 128, 12
FEWEST_PAIRED_FLOATS = 32  # In each direction. A thinner product waits for memory, not for arithmetic.
_PAIRED = (dtypes.int8, dtypes.uint8, dtypes.int16)

_paired_dot_p = compiler_primitive(
    "paired_dot",
    type_rule=dot_general_p.type_rule,
    form=Contraction(lambda *xs, **params: dot.describe_dot(*xs, **params)._replace(term=ex.pair_products)),
)


def _in_pairs(x: Array, axis: int) -> Array:
    """Each two neighbours along an axis as the halves of one word."""
    x = views.pad(x, 0, [(0, length % 2 * (n == axis), 0) for n, length in enumerate(x.shape)])
    halves = views.bitcast(x, dtypes.int16) if x.dtype.name == "bfloat16" else x
    low, high = (el.convert(views.slice_axis(halves, axis, n, x.shape[axis], 2), dtypes.int32) for n in range(2))
    words = el.or_(el.and_(low, 0xFFFF), el.mul(high, 1 << 16))
    return words if halves is x else views.bitcast(words, dtypes.float32)


def _suits_pairs(target: CpuTarget, x: Array, y: Array, result: ShapedArray, sizes: Shape) -> bool:
    if result.dtype.itemsize > 4:
        return False
    if x.dtype in _PAIRED and y.dtype in _PAIRED:
        return dtypes.is_integer(result.dtype)
    is_large = min(sizes) >= FEWEST_PAIRED_FLOATS and dtypes.kind(result.dtype) == "f"
    return target.multiplies_bfloat_pairs and is_large and x.dtype.name == y.dtype.name == "bfloat16"


def _swapped(numbers: Numbers) -> Numbers:
    return numbers[0][::-1], numbers[1][::-1]


def _unswapped(result: Array, x: Array, numbers: Numbers) -> Array:
    """The product of `x` and another, from that of the other and `x`."""
    batch, middle = len(numbers[1][0]), result.ndim - len(dot.free_axes(x.ndim, numbers[0][0], numbers[1][0]))
    return views.transpose(result, (*range(batch), *range(middle, result.ndim), *range(batch, middle)))


def _complex(x: Array, y: Array, numbers: Numbers) -> Array:
    """One real product: the words of `x` as they are, times a matrix [[re, im], [-im, re]] for each number of `y`."""
    x, order = unpermuted(x)
    words = views.transpose(SAME_WORDS.bind(x, aval=shaped((*x.shape, 2), dtypes.to_real(x.dtype))), (*order, x.ndim))
    # The new summed axis follows the last of the others, and so leaves each row of the matrix in one piece.
    (x_summed, y_summed), (x_batch, y_batch) = numbers
    place = y_summed[max(range(len(x_summed)), key=lambda n: order[x_summed[n]])] + 1
    y = views.reshape(y, (*y.shape[:place], 1, *y.shape[place:]))
    turned = views.concatenate([y, el.complex_(el.neg(el.imag(y)), el.real(y))], place)
    matrices = SAME_WORDS.bind(turned, aval=shaped((*turned.shape, 2), words.dtype))
    y_summed, y_batch = (tuple([axis + (axis >= place) for axis in axes]) for axes in (y_summed, y_batch))
    result = dot_general(words, matrices, (((*x_summed, x.ndim), (*y_summed, place)), (x_batch, y_batch)))
    return SAME_WORDS.bind(result, aval=shaped(result.shape[:-1], x.dtype))


def _is_symmetric(x: Array, y: Array, numbers: Numbers) -> bool:
    (a, of_a), (b, of_b), ((x_summed, y_summed), (batch, _)) = unpermuted(x), unpermuted(y), numbers
    builder: Any = state.trace
    if batch or x.ndim != 2 or len(x_summed) != 1 or builder.node(a) is not builder.node(b):
        return False
    return of_a[x_summed[0]] == of_b[y_summed[0]]


def _symmetric(x: Array, summed: int) -> Array:
    """Only the blocks on and above the diagonal. An element and its mirror image add the same terms in one order."""
    length = x.shape[1 - summed]
    size = even_size(length, SYMMETRIC_BLOCK, 48)
    starts = np.minimum(np.arange(0, length, size), length - size)
    corners = constant(starts[np.stack(np.triu_indices(len(starts)), 1)], dtypes.int32)

    def block(step: Array, whole: Array) -> list[Array]:
        corner = [views.reshape(views.slice_axis(row(corners, step), 0, n, n + 1), ()) for n in range(2)]
        left, right = (box(x, 1 - summed, start, size) for start in corner)
        piece = dot_general(left, right, (((summed,), (summed,)), ((), ())))
        return [
            dynamic_update_slice(
                dynamic_update_slice(whole, views.transpose(piece, (1, 0)), corner[::-1]), piece, corner
            )
        ]

    empty = views.uninitialised_p.bind(aval=shaped((length, length), x.dtype))
    return counted_loop(len(corners), [empty], block, independent=True)[0]


def _in_stages(target: CpuTarget, primitive: Primitive, operands: Any, axes: Any, terms: int, params: Params) -> Any:
    """If tiles would keep many large partial sums, add up the products of a few slices along `axes` at a time."""
    result: ShapedArray = primitive.type_rule(*[x.aval for x in operands], **params)
    length, kept = (
        operands[0].shape[axes[0]],
        max(FEW_PARTIAL_SUMS, FEW_PARTIAL_BYTES // (result.size * result.dtype.itemsize)),
    )
    if terms <= kept * target.longest_sum or length == 1:
        return NotImplemented
    builder: Any = state.trace
    if any(x.size >= GROWTH * result.size and comes_of_huge_product(builder.node(x)) for x in operands):
        return NotImplemented  # It is about to be cut into blocks of rows, which a loop here would prevent.
    size = max(kept * target.longest_sum // (terms // length), 1)
    count = length // size

    def stage(start: Any, size: int) -> Array:
        return primitive.bind(*[box(x, axis, start, size) for x, axis in zip(operands, axes)], **params)

    first = stage(count * size, length % size) if length % size else zeros(result)
    return counted_loop(count, [first], lambda step, total: [el.add(total, stage(el.mul(step, size), size))])[0]


def _thin(x: Array, y: Array, numbers: Numbers) -> Array:
    """With a few columns, the vectors run along the sum or across the rows."""
    (_, summed), (_, batch) = numbers
    free = dot.free_axes(y.ndim, summed, batch)
    y = COPY.bind(views.transpose(y, batch + free + summed))
    moved = (numbers[0][0], tuple(range(y.ndim - len(summed), y.ndim))), (numbers[1][0], tuple(range(len(batch))))
    return dot.as_plain_sum(x, y, moved)


def _runs_along_batch(x: Array, batch: Shape, lanes: int) -> bool:
    """Whether the vectors that are easiest to load hold one element of several matrices."""
    source, order = unpermuted(x)
    axis = order.index(vector_axis(source.shape))
    return axis in batch and x.shape[axis] >= lanes


def _stored_if_permuted(x: Array) -> Array:
    return x if unpermuted(x)[0] is x else COPY.bind(x)


def _by_streams(target: CpuTarget, terms: Array, axes: Sequence[int]) -> Array:
    """A sum down the columns of a large matrix reads a few long rows side by side, which prefetchers can follow."""
    shape, axis = terms.shape, axes[-1]
    is_wide = math.prod(shape[axis + 1 :]) * terms.itemsize >= target.long_row_bytes
    if not is_wide or shape[axis] < 8 * STREAMS or unpermuted(terms)[0] is not terms:
        return reduce_sum(terms, axes)
    count, rest = divmod(shape[axis], 4 * STREAMS)  # Four partial sums are added up before they leave the cache.
    whole = views.slice_axis(terms, axis, 0, shape[axis] - rest)
    sums = reduce_sum(views.reshape(whole, (*shape[:axis], count, 4, STREAMS, *shape[axis + 1 :])), (axis + 2,))
    total = reduce_sum(COPY.bind(reduce_sum(sums, (axis + 1,))), axes)
    return (
        el.add(total, reduce_sum(views.slice_axis(terms, axis, shape[axis] - rest, shape[axis]), axes))
        if rest
        else total
    )


def _panel_width(target: CpuTarget, y: Array, columns: int) -> int:
    """0 if packing would gain nothing."""
    width = target.vector_bytes // y.itemsize * target.vector_registers // 8
    fits = target.first_cache_bytes < y.size * y.itemsize <= MOST_PANEL_BYTES
    return width * (fits and (columns >= 8 * width or columns % width == 0 < columns - width))


def _with_panels(x: Array, y: Array, numbers: Numbers, width: int) -> Array:
    """A matrix that a loop does not change is packed once, ahead of it."""
    y = views.transpose(y, (1, 0)) if numbers[0][1] == (1,) else y
    padded = views.pad(y, 0, [(0, 0, 0), (0, -y.shape[1] % width, 0)])
    panels = COPY.bind(views.transpose(views.reshape(padded, (y.shape[0], padded.shape[1] // width, width)), (1, 0, 2)))
    result = dot_general(x, panels, ((numbers[0][0], (1,)), ((), ())))
    whole = views.reshape(result, (*result.shape[:-2], padded.shape[1]))
    return views.slice_axis(whole, whole.ndim - 1, 0, y.shape[1])


def _is_reused(x: Array) -> bool:
    """Whether it is made outside a loop that is long enough to repay laying it out anew."""
    builder: Any = state.trace
    source = builder.node(unpermuted(x)[0])
    is_laid_out = source.primitive in (el.convert_element_type, COPY)
    return source.region.runs * FEWEST_REUSES <= builder.region.runs and not is_laid_out


def _by_columns(target: CpuTarget, x: Array, y: Array, numbers: Numbers, sizes: Shape) -> Any:
    """A few vectors times a matrix that a loop does not change, laid out so that no row ends in a sum across lanes."""
    side = int(sizes[1] > sizes[0])
    matrix, other, summed = (x, y)[side], (y, x)[side], numbers[0][side]
    if matrix.ndim != 2 or numbers[1][0] or len(summed) != 1 or not _is_reused(matrix):
        return NotImplemented
    few, many, length = *sorted(sizes[:2]), sizes[2]
    if unpermuted(matrix)[1][summed[0]] != 1 or few > FEW_ROWS or many < FEWEST_TURNED_ROWS:
        return NotImplemented
    if length > LONGEST_TURNED_ROW * few or matrix.size * matrix.itemsize > MOST_PANEL_BYTES:
        return NotImplemented
    turned, swapped = views.transpose(matrix, (summed[0], 1 - summed[0])), ((numbers[0][1 - side], (0,)), numbers[1])
    width = _panel_width(target, turned, many) if few > 1 else 0
    result = _with_panels(other, turned, swapped, width) if width else dot_general(other, COPY.bind(turned), swapped)
    return result if side else _unswapped(result, x, numbers)


def expand_dot(target: CpuTarget, x: Array, y: Array, **params: Any) -> Any:
    numbers: Numbers = params["dimension_numbers"]
    sizes = m, n, k = dot.matrix_sizes(x, y, numbers)
    is_plain = x.dtype == y.dtype == (params["preferred_element_type"] or x.dtype) and x.itemsize >= 4
    if is_plain and min(m, n) == 1 < k and max(x.size, y.size) * x.itemsize >= target.uncached_bytes:
        return dot.as_plain_sum(x, y, numbers, partial(_by_streams, target), _stored_if_permuted)
    if is_plain and m * n * k > target.register_terms and dtypes.kind(x.dtype) != "c":
        if (turned := _by_columns(target, x, y, numbers, sizes)) is not NotImplemented:
            return turned
    if not (x.size and y.size and dot.has_reuse(sizes)):
        return NotImplemented
    result = dot_general_p.type_rule(x.aval, y.aval, **params)
    longest = max(zip(*numbers[0]), key=lambda axes: x.shape[axes[0]])
    if _suits_pairs(target, x, y, result, sizes):
        pairs = map(_in_pairs, (x, y), longest)
        return el.convert(
            _paired_dot_p.bind(*pairs, dimension_numbers=numbers, preferred_element_type=None), result.dtype
        )
    if {x.dtype, y.dtype, result.dtype} != {dot.working_dtype(x.dtype, y.dtype, result.dtype)} or x.dtype == bool:
        return NotImplemented
    if dtypes.kind(x.dtype) == "c":
        is_y_large = y.size > max(4 * x.size, result.size)
        return _unswapped(_complex(y, x, _swapped(numbers)), x, numbers) if is_y_large else _complex(x, y, numbers)
    source, order = unpermuted(x)
    ends_in_sum = max((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=order.__getitem__) in numbers[0][0]
    lanes = target.vector_bytes // x.itemsize
    if 2 * n <= lanes and n <= SHORT_AXIS <= m // 4 and ends_in_sum and (k <= SHORT_AXIS or k >= 4 * lanes):
        return _thin(x, y, numbers)
    if min(m, n) <= SHORT_AXIS and _runs_along_batch(
        *max(zip((x, y), numbers[1]), key=lambda side: side[0].size), lanes
    ):
        return dot.as_plain_sum(x, y, numbers)
    if m >= 3 * SYMMETRIC_BLOCK and k >= FEWEST_SYMMETRIC_TERMS and _is_symmetric(x, y, numbers):
        return _symmetric(source, order[numbers[0][0][0]])
    if _is_reused(y) and y.ndim == 2 and not numbers[1][1] and m <= FEW_ROWS and (width := _panel_width(target, y, n)):
        return _with_panels(x, y, numbers, width)
    return _in_stages(target, dot_general_p, (x, y), longest, k, params)


def expand_convolution(target: CpuTarget, x: Array, kernel: Array, **params: Any) -> Any:
    conv, (source, order) = Convolution(**params), unpermuted(x)
    lhs_spec, rhs_spec, _ = conv.dimension_numbers
    result = conv_general_dilated_p.type_rule(x.aval, kernel.aval, **params)
    if not (x.size and kernel.size and result.size):
        return NotImplemented
    if source is not x:  # It is padded in the order that it has.
        spec = tuple([order[axis] for axis in lhs_spec])
        return conv(source, kernel, dimension_numbers=conv.dimension_numbers._replace(lhs_spec=spec))
    is_padded = any(map(any, conv.padding)) or max(conv.lhs_dilation, default=1) > 1
    if is_padded or conv.groups > 1 or x.itemsize < 4 or result.dtype != x.dtype:
        return NotImplemented
    terms = kernel.size // kernel.shape[rhs_spec[0]]
    return _in_stages(target, conv_general_dilated_p, (x, kernel), (lhs_spec[1], rhs_spec[1]), terms, params)
