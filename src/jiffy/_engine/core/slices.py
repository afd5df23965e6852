"""Slices whose length is known while tracing, and whose start need not be."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.trees.registry import register_pytree_node


@dataclass(frozen=True)
class Slice:
    """In an index, `size` elements that are `stride` apart. A traced `start` is clamped, so that they all exist."""

    start: Any
    size: int
    stride: int = 1

    def __post_init__(self) -> None:
        if operator.index(self.size) < 0 or operator.index(self.stride) < 1:
            raise ValueError(f"{here()}: a slice needs size >= 0 and stride >= 1, but got {self}.")

    @property
    def span(self) -> int:
        return max((self.size - 1) * self.stride + 1, 0)


def _flatten(piece: Slice) -> tuple[list[Any], tuple[Any, ...]]:
    is_fixed = type(piece.start) is int
    return [] if is_fixed else [piece.start], (*[piece.start] * is_fixed, piece.size, piece.stride)


def _unflatten(fixed: tuple[Any, ...], start: Any) -> Slice:
    fields: list[Any] = [*start, *fixed]
    return Slice(*fields)


register_pytree_node(Slice, _flatten, _unflatten)


def ds(start: Any, size: int | None = None, stride: int | None = None) -> Any:
    """A slice of `size` elements from `start`, which may be traced. `ds(n)` is the first n, and `ds(None)` all."""
    if start is None:
        return slice(None)
    start, size = (0, start) if size is None else (start, size)
    return Slice(start, size, 1 if stride is None else stride)


def has_slices(index: Any) -> bool:
    return Slice in map(type, index) if type(index) is tuple else type(index) is Slice
