"""Choosing the order of each value's axes in memory.

Work on a transposed array is done in the order that its memory has, and the transpose is moved to the result. There it
meets others and cancels, or is absorbed by a product, or is at last carried out once.

    sum(exp(x.T), axis=0)    ->    sum(exp(x), axis=1)
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from jiffy._engine.base import Shape
from jiffy._engine.compiler.graph.nodes import COPY, ArrayNode
from jiffy._engine.core import Array, Params, Primitive
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.cumulative import Cumulative
from jiffy._engine.primitives.basic.reductions import Reduce
from jiffy._engine.primitives.products.windows import ReduceWindow, sliding_windows_p

FEWEST_ELEMENTS = 1024  # A smaller array is in the first cache, and code that looks for its pieces expects its order.

# Operations that treat each axis by itself: their parameters with an entry for each axis, and those that name axes.
_BY_AXIS: dict[Primitive, tuple[tuple[str, ...], tuple[str, ...]]] = {
    views.pad_p: (("padding_config",), ()),
    views.slice_p: (("start_indices", "limit_indices", "strides"), ()),
    views.rev_p: ((), ("dimensions",)),
    views.concatenate_p: ((), ("dimension",)),
}


def unpermuted(x: Any) -> tuple[Array, Shape]:
    """An array in the graph, and the permutation that makes it `x`."""
    if getattr(x, "node", None) is None or x.node.primitive is not views.transpose_p:
        return x, tuple(range(x.ndim))
    return x._trace.wrap(x.node.args[0]), x.node.params["permutation"]


def _common_order(nodes: tuple[ArrayNode, ...], size: int) -> Shape | None:
    """The permutation that the large operands have, if more bytes have it than have any other."""
    votes: Counter[Any] = Counter()
    for node in set(nodes):
        is_permuted = node.primitive is views.transpose_p
        source = node.args[0] if is_permuted else node
        if 4 * node.aval.size >= size and source.primitive not in (views.broadcast_in_dim_p, views.iota_p):
            votes[node.params["permutation"] if is_permuted else None] += node.aval.size * node.aval.dtype.itemsize
    return max(votes, key=lambda order: (votes[order], order is None), default=None)


def _unmerged(x: ArrayNode, axes: Shape) -> tuple[ArrayNode, Shape]:
    """If `x` only merges the axes of a transpose: that, and its axes that make up these."""
    if x.primitive is not views.reshape_p or x.args[0].primitive is not views.transpose_p:
        return x, axes
    parts, edges = x.args[0].aval.shape, [math.prod(x.aval.shape[:axis]) for axis in range(x.aval.ndim + 1)]
    starts = [math.prod(parts[:axis]) for axis in range(len(parts) + 1)]
    if not set(edges) <= set(starts):
        return x, axes
    return x.args[0], tuple([n for n in range(len(parts)) if any(edges[a] <= starts[n] < edges[a + 1] for a in axes)])


def _reduced(wrap: Callable[..., Array], reduce: Reduce, given: ArrayNode, given_axes: Shape) -> Array | None:
    x, axes = _unmerged(given, given_axes)
    if x.primitive is not views.transpose_p:
        return None
    order = x.params["permutation"]
    kept = [source for axis, source in enumerate(order) if axis not in axes]
    result = views.transpose(reduce(wrap(x.args[0]), [order[a] for a in axes]), list(map(sorted(kept).index, kept)))
    return views.reshape(result, [length for axis, length in enumerate(given.aval.shape) if axis not in given_axes])


def _with_unit_axes(wrap: Callable[..., Array], x: ArrayNode, shape: Shape) -> Array | None:
    """A reshape that only adds or drops axes of length 1."""
    old, new = ([axis for axis, length in enumerate(each) if length > 1] for each in (x.aval.shape, shape))
    if x.primitive is not views.transpose_p or [x.aval.shape[a] for a in old] != [shape[a] for a in new]:
        return None
    sources, order = [x.params["permutation"][axis] for axis in old], list(range(len(shape)))
    for axis, source in zip(new, sources):
        order[axis] = new[sorted(sources).index(source)]
    return views.transpose(views.reshape(wrap(x.args[0]), [shape[a] for a in views.inverse_permutation(order)]), order)


def in_memory_order(
    wrap: Callable[..., Array],
    build: Callable[..., Array],
    primitive: Primitive,
    nodes: tuple[ArrayNode, ...],
    params: Params,
) -> Any:
    """The same result as a transpose of work in another order, or None. `build` does that work as it is given."""
    size = max([node.aval.size for node in nodes])
    if size < FEWEST_ELEMENTS:
        return None
    if primitive is views.reshape_p:
        return _with_unit_axes(wrap, nodes[0], params["new_sizes"])
    if isinstance(primitive, Reduce):
        return _reduced(wrap, primitive, nodes[0], params["axes"])
    each: tuple[str, ...]
    named: tuple[str, ...]
    if type(primitive.form) is Pointwise and not primitive.multiple_results and primitive is not COPY:
        each, named = (), ()
    elif isinstance(primitive, Cumulative | ReduceWindow):
        each, named = ((), ("axis",)) if isinstance(primitive, Cumulative) else (tuple(params), ())
    elif primitive is sliding_windows_p:
        each, named = tuple(params), ()
    elif primitive in _BY_AXIS:
        each, named = _BY_AXIS[primitive]
    else:
        return None
    if (order := _common_order(nodes, size)) is None:
        return None
    back, changed = views.inverse_permutation(order), dict(params)
    for name in each:
        changed[name] = params[name] and tuple([params[name][axis] for axis in back])
    for name in named:
        changed[name] = order[params[name]] if type(params[name]) is int else tuple([order[a] for a in params[name]])
    operands = [views.transpose(wrap(node), back) if node.aval.shape else wrap(node) for node in nodes]
    order += tuple([axis + len(order) for axis in order]) * (primitive is sliding_windows_p)
    return views.transpose(build(primitive, operands, changed), order)
