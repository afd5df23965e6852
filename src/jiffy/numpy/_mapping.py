"""Applying a function across the axes of arrays, through `vmap`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.ownership import fresh_results, renewed
from jiffy._engine.trees.flattening import tree_leaves
from jiffy._recipes import pickled_as_call
from jiffy.numpy._promotion import as_axes, broadcast_shapes, check_rank_promotion, ensure_array

CoreAxes = tuple[str, ...]

_OPERAND = r"\((?:\w+(?:,\w+)*)?\)"
_OPERANDS = rf"{_OPERAND}(?:,{_OPERAND})*"


def _parse_signature(signature: str) -> list[list[CoreAxes]]:
    """`(m,n),(n)->(m)` as the names of each input's and each output's core axes."""
    text = "".join(signature.split())
    if not re.fullmatch(f"{_OPERANDS}->{_OPERANDS}", text):
        raise ValueError(f"{here()}: {signature!r} is not a signature of the form '(m,n),(n)->(m)'.")
    return [[tuple(re.findall(r"\w+", each)) for each in re.findall(_OPERAND, side)] for side in text.split("->")]


def _loop_shape(shape: Shape, core: CoreAxes, sizes: dict[str, int]) -> Shape:
    """The axes before the core ones. Core sizes are recorded in `sizes`, and must agree with those already there."""
    loops = len(shape) - len(core)
    if loops < 0:
        raise ValueError(f"{here()}: an array of shape {shape} has too few axes for core axes {core}.")
    for name, size in zip(core, shape[loops:]):
        if sizes.setdefault(name, size) != size:
            raise ValueError(f"{here()}: core axis {name!r} has inconsistent sizes, {sizes[name]} and {size}.")
    return shape[:loops]


def _check_outputs(result: Any, outputs: list[CoreAxes] | None, sizes: dict[str, int]) -> None:
    if outputs is None:
        return
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(outputs):
        raise TypeError(f"{here()}: the signature has {len(outputs)} outputs, but the function gave {len(results)}.")
    for value, core in zip(results, outputs):
        for shape in map(jnp.shape, tree_leaves(value)):
            if _loop_shape(shape, core, sizes):
                raise ValueError(f"{here()}: an output of shape {shape} does not match core axes {core}.")


def _map_over_loops(function: Callable[..., Any], arrays: Sequence[Array], loop_shapes: Sequence[Shape]) -> Any:
    """Map over the broadcast leading axes. An argument is not mapped along an axis where it would only repeat."""
    shape = broadcast_shapes(*loop_shapes)
    aligned = [(None,) * (len(shape) - len(loops)) + loops for loops in loop_shapes]
    for axis in reversed(range(len(shape))):
        function = vmap(function, tuple(0 if loops[axis] == shape[axis] else None for loops in aligned))
    squeezed = [
        jnp.reshape(x, (*(size for size, full in zip(loops, shape) if size == full), *x.shape[len(own) :]))
        for x, loops, own in zip(arrays, aligned, loop_shapes)
    ]
    return function(*squeezed)


@pickled_as_call
def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[int | str] = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    """Make a function of scalars, or of the core axes that `signature` names, broadcast over all other axes.

    Arguments whose position or keyword is in `excluded`, and those that are None, are passed as they are.
    """
    if not all(isinstance(each, (int, str)) for each in excluded):
        raise TypeError(f"{here()}: `excluded` holds positions and keywords, but got {excluded!r}.")
    if any(isinstance(each, int) and each < 0 for each in excluded):
        raise ValueError(f"{here()}: positions in `excluded` cannot be negative, but got {excluded!r}.")
    inputs, outputs = (None, None) if signature is None else _parse_signature(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key in given if key not in excluded]
        if inputs is not None and (len(keys) != len(inputs) or any(isinstance(key, str) for key in keys)):
            raise TypeError(
                f"{here()}: signature {signature!r} takes {len(inputs)} positional arguments, but got {keys}. "
                "List any others in `excluded`."
            )
        cores = dict(zip(keys, inputs or [()] * len(keys)))
        if any(core and given[key] is None for key, core in cores.items()):
            raise ValueError(f"{here()}: an argument with core axes in {signature!r} cannot be None.")
        arrays = {key: jnp.asarray(given[key]) for key in keys if given[key] is not None}
        sizes: dict[str, int] = {}
        loop_shapes = [_loop_shape(x.shape, cores[key], sizes) for key, x in arrays.items()]
        check_rank_promotion("vectorize", *loop_shapes)

        def on_cores(*values: Array) -> Any:
            bound = {**given, **dict(zip(arrays, values))}
            result = pyfunc(*(bound[position] for position in range(len(args))), **{key: bound[key] for key in kwargs})
            _check_outputs(result, outputs, sizes)
            return result

        return renewed(_map_over_loops(on_cores, list(arrays.values()), loop_shapes))

    return vectorized


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    """Apply a function to each vector along an axis. The axes of its result take that axis's place."""
    x = ensure_array("apply_along_axis", arr)
    axis = as_axis(axis, x.ndim)

    def mapped(vector: Array) -> Any:
        return func1d(vector, *args, **kwargs)

    for _ in range(axis + 1, x.ndim):
        mapped = vmap(mapped, in_axes=-1, out_axes=-1)
    for _ in range(axis):
        mapped = vmap(mapped)
    return renewed(mapped(x))


@fresh_results
def apply_over_axes(func: Callable[..., Array], a: ArrayLike, axes: Sequence[int]) -> Array:
    """Apply a reduction `func(a, axis)` over each axis in turn, keeping those axes with size 1."""
    x = ensure_array("apply_over_axes", a)
    for axis in as_axes(axes, x.ndim):
        result = func(x, axis)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"{here()}: the function must keep or remove one axis, but made {x.shape} {result.shape}.")
        x = result if result.ndim == x.ndim else jnp.expand_dims(result, axis)
    return x
