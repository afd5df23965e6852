"""Gather and scatter: reading and writing many windows whose corners are data.

The two are each other's transposes and share one geometry, a `WindowLayout`. No mode ever leaves the operand's memory.
Either may have the parameter `repeats`, a promise that no element is reached more often than that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from jiffy._engine.base import Flush, Shape, dtypes, here
from jiffy._engine.base.sizes import maybe_at_most, min_size
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.tracing import UndefinedPrimal, Zero
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.expr import Const
from jiffy._engine.kernel.forms import Operand, Output, Put, View, Writer
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.cumulative import LONGEST_PLAIN_SUM
from jiffy._engine.primitives.basic.families import (
    batch_at,
    batch_size,
    check_kind,
    check_same_dtype,
    instantiate,
    is_linear,
    move_axis,
    zero_tangent,
    zeros,
)
from jiffy._engine.primitives.indices.index_layout import (
    CLIP,
    FILL_OR_DROP,
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
    WindowLayout,
    gather_layout,
    scatter_layout,
    with_batch_axis,
)

_SPARSE = 16  # With this many elements for each update, NumPy sorts the updates sooner than it widens the elements.


@lru_cache(maxsize=4096)
def _gather_shape(x: ShapedArray, indices: ShapedArray, numbers: Any, sizes: Shape) -> ShapedArray:
    check_kind("gather's index argument", indices.dtype, "iu")
    return shaped(gather_layout(x.shape, indices.shape, numbers, sizes).windows_shape, x.dtype, x.weak_type)


def _gather_type(x: ShapedArray, indices: ShapedArray, dimension_numbers: Any, slice_sizes: Shape, **_: Any) -> Any:
    return _gather_shape(x, indices, dimension_numbers, slice_sizes)


def _numpy_gather(
    x: np.ndarray, indices: np.ndarray, dimension_numbers: Any, slice_sizes: Shape, mode: Any, fill_value: Any, **_: Any
) -> np.ndarray:
    layout = gather_layout(x.shape, indices.shape, dimension_numbers, slice_sizes)
    if 0 in layout.windows_shape:
        return np.empty(layout.windows_shape, x.dtype)
    corners, inside = layout.numpy_corners(indices, mode is FILL_OR_DROP)
    windows = layout.numpy_read(x, corners)
    if inside is not None:
        windows = np.array(windows)
        windows[~inside] = fill_value if type(fill_value) is tuple else np.asarray(fill_value).astype(x.dtype)
    return windows.transpose(views.inverse_permutation(layout.order))


def _gather_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
    result = gather_p.bind(*primals, **params)
    if type(tangents[0]) is Zero:
        return result, zero_tangent(result)
    return result, gather_p.bind(tangents[0], primals[1], **params | {"fill_value": 0})


def _gather_transpose(
    cotangent: Array,
    x: UndefinedPrimal,
    indices: Array,
    dimension_numbers: Any,
    slice_sizes: Shape,
    fill_value: Any,
    **params: Any,
) -> list[Any]:
    numbers = ScatterDimensionNumbers(*dimension_numbers)
    return [scatter_add_p.bind(zeros(x.aval), indices, cotangent, dimension_numbers=numbers, **params), None]


def _gather_batch(
    operands: Sequence[Array], dims: Sequence[Any], dimension_numbers: Any, slice_sizes: Shape, **params: Any
) -> tuple[Array, int]:
    x, indices = (value if dim is None else move_axis(value, dim, 0) for value, dim in zip(operands, dims))
    in_operand, in_indices = (dim is not None for dim in dims)
    if in_operand:
        slice_sizes = (min_size(x.shape[0], 1) if in_indices else x.shape[0], *slice_sizes)
    else:
        params |= {"unique_indices": False, "indices_are_sorted": False}
        params.pop("repeats", None)
    numbers = with_batch_axis(dimension_numbers, in_operand, in_indices)
    return gather_p.bind(x, indices, dimension_numbers=numbers, slice_sizes=slice_sizes, **params), 0


def _gather_element(
    index: Position,
    x: Operand,
    indices: Operand,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Any:
    at, inside = gather_layout(x.shape, indices.shape, dimension_numbers, slice_sizes).locate(index, indices)
    return ex.select(inside, x[at], ex.scalar(fill_value, x.dtype)) if mode is FILL_OR_DROP else x[at]


def _expand_gather(x: Array, indices: Array, **params: Any) -> Any:
    return (
        gather_p.bind(x, el.convert(indices, dtypes.int32), **params) if ex.is_opaque(indices.dtype) else NotImplemented
    )


gather_p = Primitive(
    "gather",
    type_rule=_gather_type,
    evaluate=_numpy_gather,
    repays_compiling=lambda result, *_, **params: result.size >= LARGE,
    jvp=_gather_jvp,
    transpose=_gather_transpose,
    batch=_gather_batch,
    expand=_expand_gather,
    form=View(_gather_element, irregular=True),
)


def gather(
    x: Any,
    indices: Any,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: GatherScatterMode = CLIP,
    fill_value: Any = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    **promise: int,
) -> Array:
    """`fill_value` is a Python number, and only FILL_OR_DROP needs it."""
    return gather_p.bind(
        x,
        indices,
        dimension_numbers=dimension_numbers,
        slice_sizes=slice_sizes,
        unique_indices=unique_indices,
        indices_are_sorted=indices_are_sorted,
        mode=mode,
        fill_value=fill_value,
        **promise,
    )


def _layout(x: Any, indices: Any, updates: Any, numbers: ScatterDimensionNumbers) -> WindowLayout:
    return scatter_layout(x.shape, indices.shape, updates.shape, numbers)


class Scatter(Primitive):
    """Combines windows into an array in the order of their indices. With no `pairwise`, each replaces what was there.

    A window that does not fit is moved inside under CLIP, and dropped under the other modes.
    """

    def __init__(self, name: str, kinds: str, pairwise: Primitive | None, on_booleans: Primitive | None) -> None:
        super().__init__(
            name, form=Writer(self._write, updates=True), flush=Flush.IN_PLACE if pairwise else Flush.NEVER
        )
        self.kinds, self.pairwise, self.on_booleans = kinds, pairwise, on_booleans

    def __call__(
        self,
        x: Any,
        indices: Any,
        updates: Any,
        dimension_numbers: ScatterDimensionNumbers,
        mode: GatherScatterMode = FILL_OR_DROP,
        unique_indices: bool = False,
        indices_are_sorted: bool = False,
        **promise: int,
    ) -> Array:
        flags = {"unique_indices": unique_indices, "indices_are_sorted": indices_are_sorted, **promise}
        return self.bind(x, indices, updates, dimension_numbers=dimension_numbers, mode=mode, **flags)

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        x, indices, updates = avals
        check_kind(self.name, check_same_dtype(self.name, (x, updates)), self.kinds)
        check_kind(f"{self.name}'s index argument", indices.dtype, "iu")
        _layout(x, indices, updates, params["dimension_numbers"])
        return shaped(x.shape, x.dtype, x.weak_type and updates.weak_type)

    def repays_compiling(self, result: Any, x: Any, indices: Any, updates: ShapedArray, **_: Any) -> bool:
        return updates.size >= LARGE

    def _combiner(self, dtype: Any) -> Any:
        return self.on_booleans if dtype == dtypes.bool_ else self.pairwise

    def working_dtype(self, x: Any, indices: Any, updates: Any, params: dict[str, Any]) -> Any:
        """The dtype in which updates are combined, so that rounding errors do not pile up."""
        if self.pairwise not in (el.add, el.sub, el.mul) or not dtypes.is_inexact(x.dtype):
            return x.dtype
        repeats = _most_repeats(x, indices, updates, params)
        if repeats > LONGEST_PLAIN_SUM and self.pairwise is not el.mul:
            return dtypes.complex128 if dtypes.kind(x.dtype) == "c" else dtypes.float64
        return dtypes.float32 if repeats > 1 and x.dtype.itemsize < 4 else x.dtype

    def evaluate(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray, **params: Any) -> np.ndarray:
        if not x.size or not updates.size:
            return x
        layout, mode = _layout(x, indices, updates, params["dimension_numbers"]), params["mode"]
        combiner, result = self._combiner(x.dtype), x.copy()
        corners, inside = layout.numpy_corners(indices, mode is not CLIP)
        starts = layout.numpy_starts(corners)
        windows = updates.transpose(layout.order).reshape(len(starts), -1)
        if inside is not None:
            starts, windows = starts[inside.reshape(-1)], windows[inside.reshape(-1)]
        width = windows.shape[1]
        if combiner is None and width > 1 and layout.is_whole_rows:
            result.reshape(-1, width)[starts // width] = windows
            return result
        # NumPy's `ufunc.at` is ten times faster with one flat index than with rows.
        places = starts if width == 1 else (starts[:, None] + layout.numpy_offsets()).reshape(-1)
        if combiner is None:
            result.reshape(-1)[places] = windows.reshape(-1)
        else:
            working = self.working_dtype(x, indices, updates, params)
            _combine_at(_UFUNCS[combiner], result.reshape(-1), places, windows.reshape(-1), working)
        return result

    def batch(self, operands: Sequence[Array], dims: Sequence[Any], dimension_numbers: Any, **params: Any) -> Any:
        size, in_indices = batch_size(operands, dims), dims[1] is not None
        x, updates = batch_at(operands[0], dims[0], size), batch_at(operands[2], dims[2], size)
        indices = move_axis(operands[1], dims[1], 0) if in_indices else operands[1]
        numbers = with_batch_axis(dimension_numbers, True, in_indices)
        return self.bind(x, indices, updates, dimension_numbers=numbers, **params), 0

    def expand(self, x: Array, indices: Array, updates: Array, **params: Any) -> Any:
        if not x.size or not updates.size:
            return x
        if ex.is_opaque(indices.dtype):
            return self.bind(x, el.convert(indices, dtypes.int32), updates, **params)
        wide = self.working_dtype(x, indices, updates, params)
        if self.pairwise is not None and ex.is_opaque(wide):
            wide = dtypes.float32 if dtypes.is_inexact(x.dtype) else dtypes.int32
        if wide == x.dtype:
            return NotImplemented
        # It sorts and branches, by primitives that are built on these.
        from jiffy._engine.primitives.indices.crowded_scatters import widened

        return widened(self, x, indices, updates, wide, params)

    def _write(
        self, out: Output, x: Operand, indices: Operand, updates: Operand, dimension_numbers: Any, mode: Any, **_: Any
    ) -> None:
        layout, combiner = _layout(x, indices, updates, dimension_numbers), self._combiner(x.dtype)
        merge = combiner.form.element if combiner else None
        # Windows that can overlap in part are taken one by one. Others are read in the order that they are stored.
        order = layout.order if layout.slides else tuple(range(len(updates.shape)))
        back, ordered = views.inverse_permutation(order), [order.index(layout.order[n]) for n in layout.colliding_axes]
        if _are_distinct(layout.locate(ix.counters(0, updates.shape), indices)[0], updates.shape):
            ordered = []

        def put(step: Position) -> Put:
            index = tuple([step[axis] for axis in back])
            at, inside = layout.locate(index, indices)
            if mode is CLIP or (type(inside) is Const and inside.value):
                return Put(at, updates[index], merge)
            return Put(at, updates[index], lambda old, new: ex.select(inside, merge(old, new) if merge else new, old))

        out.start_from(x)
        out.region([updates.shape[axis] for axis in order], put, ordered)


def _are_distinct(places: Position, shape: Shape) -> bool:
    """Whether each loop moves along an axis of its own, as for a strided slice. A user's promise is not enough."""
    moving = [at.terms for at in places if type(at) is ix.Index]
    counters = {terms[0][0] for terms in moving if len(terms) == 1 and type(terms[0][0]) is ix.LoopCounter}
    return len(counters) == sum(length > 1 for length in shape)


def _combine_at(ufunc: np.ufunc, flat: np.ndarray, places: np.ndarray, terms: np.ndarray, working: Any) -> None:
    if working == flat.dtype:
        if flat.itemsize >= 4 or not dtypes.is_narrow_float(working):
            return ufunc.at(flat, places, terms)
        working = dtypes.float32
    if _SPARSE * len(places) < len(flat):
        reached, places = np.unique(places, return_inverse=True)
        ufunc.at(table := flat[reached].astype(working), places, terms.astype(working))
        flat[reached] = table
    else:
        ufunc.at(table := flat.astype(working), places, terms.astype(working))
        # The way there and back would flush a subnormal that no update reached.
        np.copyto(flat, table.astype(flat.dtype), where=table != flat.astype(working))


_UFUNCS: dict[Primitive, np.ufunc] = {
    el.add: np.add,
    el.sub: np.subtract,
    el.mul: np.multiply,
    el.min_: np.minimum,
    el.max_: np.maximum,
    el.and_: np.logical_and,
    el.or_: np.logical_or,
}

scatter_p = Scatter("scatter", el.ANY, None, None)
scatter_add_p = Scatter("scatter-add", "biufc", el.add, el.or_)
scatter_sub_p = Scatter("scatter-sub", el.NUMBERS, el.sub, None)
scatter_mul_p = Scatter("scatter-mul", "biufc", el.mul, el.and_)
scatter_min_p = Scatter("scatter-min", "biufc", el.min_, el.and_)
scatter_max_p = Scatter("scatter-max", "biufc", el.max_, el.or_)


def _most_repeats(x: Any, indices: Any, updates: Any, params: dict[str, Any]) -> int:
    """How many updates can reach one element."""
    if params["unique_indices"] and params["mode"] is not CLIP:  # Clipping can send distinct indices to one place.
        return 1
    count = _layout(x, indices, updates, params["dimension_numbers"]).windows_per_example
    return min_size(count, params.get("repeats", count))


def read_back(x: Array, indices: Array, shape: Shape, dimension_numbers: Any, mode: Any, **flags: Any) -> Array:
    """The elements of `x` that updates of this shape land on, with 0 for the dropped ones."""
    if x.size == 0:
        return zeros(shaped(shape, x.dtype))
    sizes = scatter_layout(x.shape, indices.shape, shape, dimension_numbers).sizes
    mode = CLIP if mode is CLIP else FILL_OR_DROP
    return gather(x, indices, GatherDimensionNumbers(*dimension_numbers), sizes, mode, 0, **flags)


def _additive_jvp(primitive: Scatter) -> Callable[..., Any]:
    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
        result, (dx, _, du) = primitive.bind(*primals, **params), tangents
        if type(du) is Zero and (primitive is not scatter_p or type(dx) is Zero):
            return result, dx
        return result, primitive.bind(instantiate(dx), primals[1], instantiate(du), **params)

    return jvp


def _additive_transpose(sign: Callable[[Array], Array]) -> Callable[..., Any]:
    def transpose(cotangent: Array, x: Any, indices: Array, updates: Any, **params: Any) -> list[Any]:
        of_updates = sign(read_back(cotangent, indices, updates.aval.shape, **params)) if is_linear(updates) else None
        return [cotangent if is_linear(x) else None, None, of_updates]

    return transpose


def _survives(x: ShapedArray, indices: Array, updates: ShapedArray, params: dict[str, Any]) -> Array:
    """Which updates no later one overwrites. Axes along which that cannot change have length 1."""
    thin, shape = _layout(x, indices, updates, params["dimension_numbers"]).thinned()
    count = shaped(shape, dtypes.int32).size
    counter = dtypes.index_dtype(count)
    labels = views.reshape(views.iota(counter, (count,), 0), shape)
    # Only places that were written are read back, so the cost follows the updates and not the operand.
    owners = scatter_p.bind(views.uninitialised_p.bind(aval=shaped(thin, counter)), indices, labels, **params)
    return el.eq(read_back(owners, indices, shape, **params), labels)


def _set_transpose(cotangent: Array, x: Any, indices: Array, updates: Any, **params: Any) -> list[Any]:
    of_updates = None
    # The read comes first so that the cotangent can then be overwritten in place.
    if is_linear(updates):
        of_updates = read_back(cotangent, indices, updates.aval.shape, **params)
        if x.aval.size != 0 and maybe_at_most(2, _most_repeats(x.aval, indices, updates.aval, params)):
            of_updates = el.select(_survives(x.aval, indices, updates.aval, params), of_updates, 0)
    of_x = scatter_p.bind(cotangent, indices, zeros(updates.aval), **params) if is_linear(x) else None
    return [of_x, None, of_updates]


def _mul_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
    (x, indices, updates), (dx, _, du) = primals, tangents
    tangent = dx if type(dx) is Zero else scatter_mul_p.bind(dx, indices, updates, **params)
    if type(du) is not Zero:
        if _most_repeats(x, indices, updates, params) > 1:
            raise NotImplementedError(
                f"{here()}: scatter_mul has a derivative with respect to its updates only with unique_indices=True "
                "and a mode other than 'clip'."
            )
        shares = el.mul(read_back(x, indices, updates.shape, **params), du)
        tangent = scatter_add_p.bind(instantiate(tangent), indices, shares, **params)
    return scatter_mul_p.bind(*primals, **params), tangent


def _mul_transpose(cotangent: Array, x: Any, indices: Array, updates: Any, **params: Any) -> list[Any]:
    if is_linear(updates):
        raise TypeError("Only a linear function can be transposed, but scatter_mul is not linear in its updates.")
    return [scatter_mul_p.bind(cotangent, indices, updates, **params), None, None]


def _extreme_jvp(primitive: Scatter) -> Callable[..., Any]:
    """The tangents of the values that tie for the result are averaged."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
        (x, indices, updates), (dx, _, du) = primals, tangents
        result = primitive.bind(*primals, **params)
        kept, won = el.eq(x, result), el.eq(updates, read_back(result, indices, updates.shape, **params))
        ties = scatter_add_p.bind(el.convert(kept, dtypes.int32), indices, el.convert(won, dtypes.int32), **params)
        dx, du = (instantiate(t) if type(t) is Zero else el.select(mask, t, 0) for mask, t in ((kept, dx), (won, du)))
        return result, el.div(scatter_add_p.bind(dx, indices, du, **params), el.convert(el.max_(ties, 1), x.dtype))

    return jvp


scatter_p.jvp, scatter_p.transpose = _additive_jvp(scatter_p), _set_transpose
scatter_add_p.jvp, scatter_add_p.transpose = _additive_jvp(scatter_add_p), _additive_transpose(lambda x: x)
scatter_sub_p.jvp, scatter_sub_p.transpose = _additive_jvp(scatter_sub_p), _additive_transpose(el.neg)
scatter_mul_p.jvp, scatter_mul_p.transpose = _mul_jvp, _mul_transpose
scatter_min_p.jvp, scatter_max_p.jvp = _extreme_jvp(scatter_min_p), _extreme_jvp(scatter_max_p)


def _corner_table(starts: Sequence[Array], dims: Sequence[Any], room: Sequence[int]) -> tuple[Array, Shape]:
    """One row of corner coordinates per example, and the axes they are for. Axes with no room to move are left out."""
    size, axes = batch_size(starts, dims), tuple([axis for axis, spare in enumerate(room) if spare != 0])
    if not axes:
        return zeros(shaped((size, 0), dtypes.int32)), ()
    moving = [starts[axis] for axis in axes]
    if len({start.dtype for start in moving}) > 1:
        wide = dtypes.index_dtype(*room)
        limits = [min_size(room[axis], dtypes.highest(start.dtype)) for axis, start in zip(axes, moving)]
        moving = [el.convert(el.clamp(0, start, limit), wide) for start, limit in zip(moving, limits)]
    return views.concatenate([views.broadcast_in_dim(s, (size, 1), range(s.ndim)) for s in moving], 1), axes


def slice_per_example(
    x: Array, dim: int | None, starts: Sequence[Array], start_dims: Sequence[Any], sizes: Shape
) -> Array:
    """A dynamic slice whose corner differs between examples. The result has the batch first."""
    shape = [size for axis, size in enumerate(x.shape) if axis != dim]
    corners, axes = _corner_table(starts, start_dims, [whole - size for whole, size in zip(shape, sizes)])
    flat = tuple([axis for axis in axes if sizes[axis] == 1])
    numbers = GatherDimensionNumbers(tuple(range(len(sizes) - len(flat))), flat, axes)
    params = {"mode": CLIP, "fill_value": None, "unique_indices": False, "indices_are_sorted": False}
    result, _ = _gather_batch((x, corners), (dim, 0), numbers, sizes, **params)
    return views.reshape(result, (corners.shape[0], *sizes))


def update_per_example(x: Array, update: Array, starts: Sequence[Array], start_dims: Sequence[Any]) -> Array:
    """A dynamic update whose corner differs between examples. The arrays and the result have the batch first."""
    corners, axes = _corner_table(starts, start_dims, [a - b for a, b in zip(x.shape[1:], update.shape[1:])])
    numbers = ScatterDimensionNumbers(tuple(range(x.ndim - 1)), (), axes)
    return scatter_p(x, corners, update, with_batch_axis(numbers, True, True), CLIP, unique_indices=True)
