"""Turning a pytree of arrays into one vector, and back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import as_array
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.structure import PyTreeDef

__all__ = ["ravel_pytree"]


def _restore_dtype(piece: Array, dtype: Any) -> Array:
    if dtypes.kind(piece.dtype) == "c" and dtypes.kind(dtype) != "c":
        piece = lax.real(piece)
    return lax.convert_element_type(piece, dtype)


class _Unravel:
    """Compares by value, so that it can be a static argument without causing a trace at each call."""

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout

    def __call__(self, flat: Any) -> Any:
        treedef, shapes, leaf_dtypes, common = self.layout
        flat = as_array(flat)
        ends = list(itertools.accumulate(map(math.prod, shapes), initial=0))
        if flat.shape != (ends[-1],):
            raise ValueError(f"{here()}: unravel needs a vector of {ends[-1]} elements, but got shape {flat.shape}.")
        mixed = any(dtype != common for dtype in leaf_dtypes)
        if mixed and flat.dtype != common:
            raise TypeError(f"{here()}: the leaves differ in dtype, so unravel needs {common}, but got {flat.dtype}.")
        pieces = [flat[start:end].reshape(shape) for start, end, shape in zip(ends, ends[1:], shapes)]
        return treedef.unflatten(map(_restore_dtype, pieces, leaf_dtypes) if mixed else pieces)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unravel) and self.layout == other.layout

    def __hash__(self) -> int:
        return hash(self.layout)


class _Layout(NamedTuple):
    treedef: PyTreeDef
    shapes: tuple[Shape, ...]
    dtypes: tuple[Any, ...]
    common: Any


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """All the leaves joined into one vector, and a function that turns such a vector into a like pytree."""
    leaves, treedef = tree_flatten(pytree)
    arrays = list(map(as_array, leaves))
    leaf_dtypes = tuple(array.dtype for array in arrays)
    common = dtypes.result_type(*leaf_dtypes) if arrays else dtypes.float32
    pieces = [lax.convert_element_type(array, common).reshape(array.size) for array in arrays]
    flat = lax.concatenate(pieces, 0) if pieces else jnp.zeros(0, common)
    return flat, _Unravel(_Layout(treedef, tuple(array.shape for array in arrays), leaf_dtypes, common))
