"""Along which axes each operation can be computed piece by piece.

As in `einsum`, axes that go together share a label. An axis labelled None is needed whole, and one whose label the
results lack is reduced. An operand that lacks a label is the same for every piece.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.base import Shape
from jiffy._engine.core import Params, Primitive
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.across_devices import exchanges
from jiffy._engine.primitives.across_devices.collectives import deal_p
from jiffy._engine.primitives.basic import reductions, views
from jiffy._engine.primitives.basic.cumulative import Cumulative
from jiffy._engine.primitives.basic.families import Elementwise
from jiffy._engine.primitives.indices import dynamic_slices, indexing, sorting
from jiffy._engine.primitives.indices.index_layout import gather_layout, scatter_layout
from jiffy._engine.primitives.linalg.family import MatrixPrimitive
from jiffy._engine.primitives.products import attention, convolution, dot, windows
from jiffy._engine.primitives.products.fourier import fft_p
from jiffy._engine.spmd.running_apart import side_by_side_p

Labels = Sequence[Hashable]


class Split(NamedTuple):
    """`sized` names the parameters that hold lengths, with the labels of those. `reduction` joins partial results."""

    operands: Sequence[Labels]
    result: Labels
    sized: dict[str, Labels] = {}
    reduction: Any = reductions.reduce_sum


def _except(rank: int, whole: Any) -> Labels:
    return [None if axis in whole else axis for axis in range(rank)]


def _alike(shapes: Sequence[Shape], whole: Any, **sized: Any) -> Split:
    labels = _except(len(shapes[0]), whole)
    return Split([labels if shape else () for shape in shapes], labels, dict.fromkeys(sized, labels))


def _attention(shapes: Sequence[Shape], out: Shape, options: attention.Attention, **_: Any) -> Split:
    labels = [0, None, 2 if shapes[0][2] == shapes[1][2] else None]  # A head that shares its keys stays with them.
    operands = [labels[: len(shape)] for shape in shapes]
    if options.has_bias:
        operands[3] = [label if n > 1 else None for label, n in zip(labels[::2], shapes[3])]
    return Split(operands, labels)


def _changed(a: Shape, b: Shape) -> list[int]:
    return [axis for axis, lengths in enumerate(zip(a, b)) if lengths[0] != lengths[1]]


def _broadcast(shapes: Any, out: Shape, shape: Shape, broadcast_dimensions: Shape) -> Split:
    labels = range(len(out))
    return Split(
        [[d if n == out[d] else None for d, n in zip(broadcast_dimensions, shapes[0])]], labels, {"shape": labels}
    )


def _reshape(shapes: Any, out: Shape, new_sizes: Shape) -> Split:
    """Pieces of an axis are pieces of another if as many elements come before each."""
    old, new = ([math.prod(s[:axis]) if n > 1 else None for axis, n in enumerate(s)] for s in (shapes[0], out))
    return Split([[label if label in new else None for label in old]], new, {"new_sizes": new})


def _dot(shapes: Any, out: Shape, dimension_numbers: Any, **_: Any) -> Split:
    operands = []
    for side, (shape, summed, batch) in enumerate(zip(shapes, *dimension_numbers)):
        names = {a: ("sum", n) for n, a in enumerate(summed)} | {a: ("batch", n) for n, a in enumerate(batch)}
        operands.append([names.get(axis, ("free", side, axis)) for axis in range(len(shape))])
    free = [label for labels in operands for label in labels if label[0] == "free"]
    return Split(operands, [("batch", n) for n in range(len(dimension_numbers[1][0]))] + free)


def _convolution(shapes: Any, out: Shape, **params: Any) -> Split | None:
    conv = convolution.Convolution(**params)
    roles: Any = ("example", "input"), ("output", "input"), ("example", "output")
    sized: dict[str, Labels] = {}
    if conv.feature_group_count > 1:
        roles, sized = (("example", "group"), ("group", None), ("example", "group")), {"feature_group_count": ["group"]}
    elif conv.batch_group_count > 1:
        roles, sized = (("group", "input"), ("group", "input"), (None, "group")), {"batch_group_count": ["group"]}
    named = (dict(zip(spec, names)) for spec, names in zip(conv.dimension_numbers, roles))
    x, kernel, result = ([labels.get(axis) for axis in range(len(out))] for labels in named)
    return Split([x, kernel], result, sized)


def _windows_of(layout: Any) -> tuple[Labels, Labels, Labels]:
    """The labels of a gather's or scatter's operand, indices and windows."""
    numbers = layout.numbers
    grid = [("point", n) for n in range(len(layout.grid))]
    whole = [a for a in layout.window_axes if layout.sizes[a] == layout.shape[a] and a not in numbers.start_index_map]
    of_operand: dict[int, Hashable] = {a: grid[n] for a, n in zip(*numbers[3:])} | {a: a for a in whole}
    of_windows = dict(zip(layout.order, [*grid, *map(of_operand.get, layout.window_axes)]))
    return (
        [of_operand.get(a) for a in range(len(layout.shape))],
        [*grid, None],
        [of_windows[d] for d in sorted(of_windows)],
    )


def _gather(shapes: Any, out: Shape, dimension_numbers: Any, slice_sizes: Shape, **_: Any) -> Split:
    x, indices, result = _windows_of(gather_layout(*shapes, dimension_numbers, slice_sizes))
    return Split([x, indices], result, {"slice_sizes": [label if type(label) is int else None for label in x]})


def _scatter(primitive: Primitive, shapes: Any, dimension_numbers: Any, **_: Any) -> Split:
    labels = _windows_of(scatter_layout(*shapes, dimension_numbers))
    return Split(labels, labels[0], {}, reductions.reduce_sum if primitive is indexing.scatter_add_p else None)


def _sliding(shapes: Any, out: Shape, **geometry: Shape) -> Split:
    labels = _except(len(shapes[0]), [a for a, sizes in enumerate(zip(*geometry.values())) if max(sizes) > 1])
    return Split([labels], [None] * len(labels) + list(labels))


def _pooling(shapes: Any, padding: Any, **geometry: Shape) -> Split:
    return _alike(
        shapes, [a for a, (pad, *sizes) in enumerate(zip(padding, *geometry.values())) if any(pad) or max(sizes) > 1]
    )


_RULES: dict[Primitive, Callable[..., Split | None]] = {
    views.broadcast_in_dim_p: _broadcast,
    views.reshape_p: _reshape,
    views.transpose_p: lambda shapes, out, permutation: Split([range(len(out))], permutation),
    views.rev_p: lambda shapes, out, dimensions: _alike(shapes, dimensions),
    views.slice_p: lambda shapes, out, **_: _alike(shapes, _changed(shapes[0], out), limit_indices=True),
    views.concatenate_p: lambda shapes, out, dimension: _alike(shapes, [dimension]),
    views.pad_p: lambda shapes, out, padding_config: _alike(
        shapes, [a for a, p in enumerate(padding_config) if any(p)]
    ),
    views.bitcast_convert_type_p: lambda shapes, out, **_: Split(
        [_except(len(shapes[0]), [len(out)])], range(len(out))
    ),
    dynamic_slices.dynamic_slice_p: lambda shapes, out, **_: _alike(shapes, _changed(shapes[0], out), slice_sizes=True),
    dynamic_slices.dynamic_update_slice_p: lambda shapes, out: _alike(shapes, _changed(*shapes[:2])),
    dot.dot_general_p: _dot,
    convolution.conv_general_dilated_p: _convolution,
    attention.attention_p: _attention,
    attention.attention_tangent_p: _attention,
    attention.attention_cotangents_p: _attention,
    indexing.gather_p: _gather,
    windows.sliding_windows_p: _sliding,
    sorting.sort_p: lambda shapes, out, dimension, **_: _alike(shapes, [dimension]),
    sorting.top_k_p: lambda shapes, out, axis, k: _alike(shapes, [axis]),
    fft_p: lambda shapes, out, fft_lengths, **_: _alike(shapes, range(len(out) - len(fft_lengths), len(out))),
    deal_p: lambda shapes, out, axis, **_: _alike(shapes, [axis]),
    exchanges.all_gather_p: lambda shapes, out, line: Split([range(1, len(out))], [None, *range(1, len(out))]),
    exchanges.all_reduce_p: lambda shapes, out, line: _alike(shapes, []),
    exchanges.reduce_scatter_p: lambda shapes, out, line: Split([[None, *range(len(out))]], range(len(out))),
    exchanges.all_to_all_p: lambda shapes, out, **_: _alike(shapes, [0]),
    exchanges.ppermute_p: lambda shapes, out, **_: _alike(shapes, [0]),
    side_by_side_p: lambda shapes, out, mapped, **_: Split([[0] * flag for flag in mapped], [0], {"size": [0]}),
}


def split_of(primitive: Primitive, shapes: Sequence[Shape], out: Shape, params: Params) -> Split | None:
    """`out` is the first result's shape. Trailing axes with no label are needed whole."""
    if primitive in _RULES:
        return _RULES[primitive](shapes, out, **params)
    if isinstance(primitive, Elementwise) or type(primitive.form) is Pointwise:
        return Split([[a if n == out[a] else None for a, n in enumerate(shape)] for shape in shapes], range(len(out)))
    if isinstance(primitive, reductions.Reduce) or primitive in (reductions.argmax_p, reductions.argmin_p):
        labels, joins = range(len(shapes[0])), isinstance(primitive, reductions.Reduce)
        return Split([labels], [a for a in labels if a not in params["axes"]], {}, primitive if joins else None)
    if isinstance(primitive, Cumulative):
        return _alike(shapes, [params["axis"]])
    if isinstance(primitive, indexing.Scatter):
        return _scatter(primitive, shapes, **params)
    if isinstance(primitive, windows.ReduceWindow):
        return _pooling(shapes, **params)
    if isinstance(primitive, MatrixPrimitive):
        batch = range(len(shapes[0]) - primitive.ranks[0])
        return Split([batch] * len(shapes), batch)
    return None
