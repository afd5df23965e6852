"""Reductions by a user's function, over whole axes or over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base.dtypes import PYTHON_SCALARS
from jiffy._engine.base.sizes import Shape, max_size
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import ConcreteArray, as_array
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.kernel.folds import identity
from jiffy._engine.primitives.basic import elementwise as el, reductions, views
from jiffy._engine.primitives.basic.families import alike, stretch, type_error
from jiffy._engine.primitives.products import windows
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves, tree_unflatten
from jiffy.lax._hints import laid_out

_BUILT_IN = {whole.pairwise: whole for whole in vars(reductions).values() if isinstance(whole, reductions.Reduce)}
_WINDOWED = {p.whole: p for p in (windows.reduce_window_sum, windows.reduce_window_max, windows.reduce_window_min)}


class _Reducer:
    """A user's function of two pytrees of scalars, with the operands and the starting values that it is for."""

    def __init__(self, name: str, operands: Any, init_values: Any, computation: Callable[[Any, Any], Any]) -> None:
        (leaves, self.structure), (starts, start_structure) = tree_flatten(operands), tree_flatten(init_values)
        if self.structure != start_structure or not leaves:
            given = f"{self.structure} and {start_structure}"
            raise ValueError(f"{here()}: {name} needs operands and initial values of one structure, but got {given}.")
        self.arrays = [as_array(leaf) for leaf in leaves]
        self.starts = [self._start(name, x, start) for x, start in zip(self.arrays, starts)]
        if len({x.shape for x in self.arrays}) > 1:
            raise ValueError(f"{here()}: {name} needs operands of one shape, but got {[x.shape for x in self.arrays]}.")

        def flat(*scalars: Array) -> list[Any]:
            halves = scalars[: len(leaves)], scalars[len(leaves) :]
            return tree_leaves(computation(*[tree_unflatten(self.structure, half) for half in halves]))

        avals = [x.aval.update(()) for x in self.arrays]
        self.program = trace_flat(flat, avals * 2, f"{name}'s computation")
        results = self.program.out_avals
        if len(results) != len(avals) or not all(a.matches(b) for a, b in zip(avals, results)):
            raise type_error(name, f"needs a computation that returns {avals}, but it returns {results}")

    @staticmethod
    def _start(name: str, x: Array, start: Any) -> Array:
        start = alike((x, start))[1] if type(start) in PYTHON_SCALARS else as_array(start)
        if start.shape or not (start.dtype == x.dtype or start.weak_type):
            raise type_error(name, f"starts from a scalar of dtype {x.dtype}, but got {start.aval.str_short()}")
        return el.convert(start, x.dtype, x.weak_type)

    def built_in(self) -> reductions.Reduce | None:
        """The primitive reduction that the function amounts to, if there is one."""
        jaxpr = self.program.jaxpr
        if len(self.arrays) == len(jaxpr.eqns) == 1 and jaxpr.outvars == jaxpr.eqns[0].outvars:
            return _BUILT_IN.get(jaxpr.eqns[0].primitive) if set(jaxpr.eqns[0].invars) == set(jaxpr.invars) else None
        return None

    def finish(self, whole: reductions.Reduce, reduced: Array) -> Any:
        """Bring the starting value into the result of a built-in reduction."""
        (start,) = self.starts
        if type(start) is not ConcreteArray or start.item() != identity(whole.op, start.dtype):
            reduced = whole.pairwise.bind(start, reduced)
        return tree_unflatten(self.structure, [renewed(reduced)])

    def _combine(self, a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
        vectors = [views.reshape(x, (x.size,)) for x in (*a, *b)]
        return [views.reshape(x, a[0].shape) for x in vmap(lambda *scalars: call(self.program, *scalars))(*vectors)]

    def by_pairs(self, arrays: Sequence[Array], axes: Sequence[int]) -> Any:
        """Combine neighbours until one is left, which keeps the order and gives every transformation its rule."""
        others = [axis for axis in range(arrays[0].ndim) if axis not in axes]
        length, kept = math.prod(arrays[0].shape[a] for a in axes), tuple([arrays[0].shape[a] for a in others])
        arrays = [views.reshape(views.transpose(x, (*axes, *others)), (length, *kept)) for x in arrays]
        total = [stretch(start, (1, *kept)) for start in self.starts]
        while length:
            if length % 2:
                total = self._combine(total, [views.slice_axis(x, 0, 0, 1) for x in arrays])
            if length > 1:
                left, right = ([views.slice_axis(x, 0, length % 2 + n, length, 2) for x in arrays] for n in (0, 1))
                arrays = self._combine(left, right)
            length //= 2
        return tree_unflatten(self.structure, [views.reshape(x, kept) for x in total])


def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce a pytree of arrays over some axes with an associative function of scalars."""
    reducer, axes = _Reducer("reduce", operands, init_values, computation), sorted(as_shape(dimensions))
    x = reducer.arrays[0]
    if len(set(axes)) != len(axes) or not set(axes) <= set(range(x.ndim)):
        raise ValueError(f"{here()}: reduce needs distinct axes of shape {x.shape}, but got {dimensions}.")
    whole = reducer.built_in()
    result = reducer.finish(whole, whole(x, axes)) if whole else reducer.by_pairs(reducer.arrays, axes)
    return laid_out(result, out_sharding)


def padtype_to_pads(
    in_shape: Sequence[int], window_shape: Sequence[int], window_strides: Sequence[int], padding: str
) -> list[tuple[int, int]]:
    """The pairs that "VALID", "SAME" or "SAME_LOWER" stand for. The last puts an odd element first, not last."""
    kind = str(padding).upper()
    if kind == "VALID":
        return [(0, 0)] * len(in_shape)
    if kind not in ("SAME", "SAME_LOWER"):
        raise ValueError(f"{here()}: padding must be 'VALID', 'SAME', 'SAME_LOWER' or pairs, but got {padding!r}.")
    pairs = []
    for size, window, stride in zip(*map(as_shape, (in_shape, window_shape, window_strides))):
        total = max_size(window - 1 - (size - 1) % max_size(stride, 1), 0)
        low = total // 2 if kind == "SAME" else total - total // 2
        pairs.append((low, total - low))
    return pairs


def window_geometry(
    shape: Shape, window: Any, strides: Any, padding: Any, base_dilation: Any, window_dilation: Any
) -> tuple[Any, ...]:
    """A user's description of windows as tuples, with the defaults filled in."""
    window, strides, base_dilation, window_dilation = (
        (1,) * len(shape) if sizes is None else as_shape(sizes)
        for sizes in (window, strides, base_dilation, window_dilation)
    )
    if isinstance(padding, str):
        padding = padtype_to_pads(shape, list(map(windows.dilated, window, window_dilation)), strides, padding)
    pairs = tuple(map(as_shape, padding))
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{here()}: padding must be a string or a (low, high) pair for each axis, but got {padding}.")
    return window, strides, pairs, base_dilation, window_dilation


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Any,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape that `reduce_window` gives."""
    shape = as_shape(operand_shape)
    geometry = window_geometry(shape, window_dimensions, window_strides, padding, base_dilation, window_dilation)
    return windows.window_counts(shape, *geometry)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduce each sliding window with an associative function of scalars, whose identity `init_value` should be."""
    reducer = _Reducer("reduce_window", operand, init_value, computation)
    x, whole = reducer.arrays[0], reducer.built_in()
    geometry = window_geometry(x.shape, window_dimensions, window_strides, padding, base_dilation, window_dilation)
    if any(size < 1 for size in geometry[0]):
        raise type_error("reduce_window", f"needs a window that holds an element, but got shape {geometry[0]}")
    if whole in _WINDOWED:
        return reducer.finish(whole, _WINDOWED[whole](x, *geometry))
    windows.check_geometry("reduce_window", x.shape, *geometry)
    window, strides, pairs, spacing, dilation = geometry
    padded = [windows.spread(array, start, pairs, spacing) for array, start in zip(reducer.arrays, reducer.starts)]
    return reducer.by_pairs(
        [windows.sliding_windows(array, window, strides, dilation) for array in padded], range(x.ndim)
    )
