"""The softmax functions of `nn`, with SciPy's default of normalising the whole array."""

from __future__ import annotations

from jiffy import nn
from jiffy._engine.core.array import Array, ArrayLike

logsumexp = nn.logsumexp


def softmax(x: ArrayLike, /, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`, or over all elements if there is none."""
    return nn.softmax(x, axis=axis)


def log_softmax(x: ArrayLike, /, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """The logarithm of `softmax`, computed without overflow."""
    return nn.log_softmax(x, axis=axis)
