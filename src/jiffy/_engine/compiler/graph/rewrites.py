"""Local simplifications, tried as each node is made. None of them changes a bit of any result."""

import math
from collections.abc import Callable
from typing import Any

from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.guarded_updates import guarded
from jiffy._engine.compiler.graph.nodes import ArrayNode, Constant
from jiffy._engine.core import Array, Params, Primitive, ShapedArray
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice_p

Wrap = Callable[[ArrayNode], Array]


class NodeTracer(Tracer):
    """A node as an array, so that rewrites and expansions are written like any other array code."""

    __slots__ = ("node",)

    def __init__(self, trace: Any, node: ArrayNode) -> None:
        self._trace = trace
        self.aval = node.aval
        self.node = node


def rewrite(builder: Any, primitive: Primitive, args: tuple[ArrayNode, ...], params: Params, aval: ShapedArray) -> Any:
    """A simpler array with the same value, or None."""
    if type(primitive.form) is Pointwise:
        for arg in args:
            if arg.primitive is views.broadcast_in_dim_p:
                # Work on the smaller arrays and broadcast afterwards, if that is still needed.
                return stretch(primitive.bind(*[_unstretched(builder.wrap, x) for x in args], **params), aval.shape)
    rule = _RULES.get(primitive)
    simpler = rule and rule(builder.wrap, *args, **params)
    return None if simpler is None else stretch(simpler, aval.shape)


def _unstretched(wrap: Wrap, node: ArrayNode) -> Array:
    if node.primitive is not views.broadcast_in_dim_p:
        return wrap(node)
    source = node.args[0].aval
    sizes = dict(zip(node.params["broadcast_dimensions"], source.shape))
    shape = () if source.size == 1 else [sizes.get(axis, 1) for axis in range(node.aval.ndim)]
    return views.reshape(wrap(node.args[0]), shape)


def number_in(node: ArrayNode) -> Any:
    return node.value.item() if type(node) is Constant and node.aval.size == 1 else None


def _is_real(node: ArrayNode) -> bool:
    return dtypes.kind(node.aval.dtype) != "c"


def _multiply(wrap: Wrap, x: ArrayNode, y: ArrayNode) -> Any:
    return None if not _is_real(x) else wrap(y) if number_in(x) == 1 else wrap(x) if number_in(y) == 1 else None


def _divide(wrap: Wrap, x: ArrayNode, y: ArrayNode) -> Any:
    divisor = number_in(y)
    exact = type(divisor) is float and abs(math.frexp(divisor)[0]) == 0.5 and 2**-14 <= abs(divisor) <= 2**14
    return el.mul(wrap(x), 1 / divisor) if exact else None


def _accumulate(wrap: Wrap, x: ArrayNode, y: ArrayNode) -> Any:
    return wrap(y) if number_in(x) == 0 else wrap(x) if number_in(y) == 0 else None


def _select(wrap: Wrap, which: ArrayNode, *cases: ArrayNode) -> Any:
    if number_in(which) is not None:
        return wrap(cases[min(max(int(number_in(which)), 0), len(cases) - 1)])
    return wrap(cases[0]) if len(set(cases)) == 1 else guarded(wrap, which, *cases)


def _convert(wrap: Wrap, x: ArrayNode, new_dtype: Any, weak_type: bool) -> Any:
    return wrap(x) if x.aval.dtype == new_dtype else None


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _only_unit_axes_differ(a: Shape, b: Shape) -> bool:
    return [size for size in a if size != 1] == [size for size in b if size != 1]


def _reshape(wrap: Wrap, x: ArrayNode, new_sizes: Shape) -> Any:
    if x.aval.shape == new_sizes:
        return wrap(x)
    if x.primitive is views.broadcast_in_dim_p and x.args[0].aval.size == 1:
        return views.reshape(wrap(x.args[0]), ())
    return views.reshape(wrap(x.args[0]), new_sizes) if x.primitive is views.reshape_p else None


def _broadcast(wrap: Wrap, x: ArrayNode, shape: Shape, broadcast_dimensions: Shape) -> Any:
    if x.aval.size == math.prod(shape):
        return views.reshape(wrap(x), shape)
    if x.primitive is not views.broadcast_in_dim_p:
        return None
    dims = [broadcast_dimensions[dim] for dim in x.params["broadcast_dimensions"]]
    return views.broadcast_in_dim(wrap(x.args[0]), shape, dims)


def _transpose(wrap: Wrap, x: ArrayNode, permutation: Shape) -> Any:
    if [axis for axis in permutation if x.aval.shape[axis] != 1] == _long_axes(x.aval.shape):
        return views.reshape(wrap(x), [x.aval.shape[axis] for axis in permutation])
    if x.primitive is views.transpose_p:
        return views.transpose(wrap(x.args[0]), [x.params["permutation"][axis] for axis in permutation])
    if x.primitive is views.broadcast_in_dim_p:
        small = _unstretched(wrap, x)
        return views.transpose(small, permutation) if small.ndim else small
    return None


def _slice(wrap: Wrap, x: ArrayNode, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Any:
    """Taking back a part of what was just joined costs nothing, even through a transpose or a change of unit axes."""
    joined = x
    while joined.primitive in (views.reshape_p, views.transpose_p):
        joined = joined.args[0]
    if strides is not None or joined.primitive is not views.concatenate_p:
        return None
    source, starts, limits = x.args[0], list(start_indices), list(limit_indices)
    if x.primitive is views.transpose_p:
        order = views.inverse_permutation(x.params["permutation"])
        part = views.slice_(wrap(source), [starts[axis] for axis in order], [limits[axis] for axis in order])
        return views.transpose(part, x.params["permutation"])
    if x.primitive is views.reshape_p:
        if not _only_unit_axes_differ(x.aval.shape, source.aval.shape):
            return None
        low, high = [0] * source.aval.ndim, [1] * source.aval.ndim
        for theirs, ours in zip(_long_axes(source.aval.shape), _long_axes(x.aval.shape)):
            low[theirs], high[theirs] = starts[ours], limits[ours]
        return views.reshape(views.slice_(wrap(source), low, high), [b - a for a, b in zip(starts, limits)])
    axis = x.params["dimension"]
    for piece in x.args:
        if 0 <= starts[axis] and limits[axis] <= piece.aval.shape[axis]:
            return views.slice_(wrap(piece), starts, limits)
        starts[axis] -= piece.aval.shape[axis]
        limits[axis] -= piece.aval.shape[axis]
    return None


def _dynamic_slice(wrap: Wrap, x: ArrayNode, *starts: ArrayNode, slice_sizes: Shape) -> Any:
    room = [whole - size for whole, size in zip(x.aval.shape, slice_sizes)]
    known = [number_in(start) if spare else 0 for start, spare in zip(starts, room)]
    if None in known:
        return None
    corner = [min(max(start, 0), spare) for start, spare in zip(known, room)]
    return views.slice_(wrap(x), corner, [start + size for start, size in zip(corner, slice_sizes)])


_RULES: dict[Primitive, Callable[..., Any]] = {
    el.mul: _multiply,
    el.div: _divide,
    el.add_any: _accumulate,
    el.select_n: _select,
    el.convert_element_type: _convert,
    views.reshape_p: _reshape,
    views.broadcast_in_dim_p: _broadcast,
    views.transpose_p: _transpose,
    views.slice_p: _slice,
    dynamic_slice_p: _dynamic_slice,
}
