"""Matrix powers and chains, and the Array API's stricter spellings of products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import shape_error
from jiffy.numpy import _products, _shapes, _triangles
from jiffy.numpy._promotion import ensure_array, ensure_arrays
from jiffy.numpy.linalg._solves import inv


@fresh_results
def matrix_power(a: ArrayLike, n: int) -> Array:
    """A square matrix to a whole power, by repeated squaring."""
    a, n = ensure_array("matrix_power", a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"{here()}: matrix_power needs square matrices, but got shape {a.shape}.")
    if n == 0:
        return mx.identity(a.shape, a.dtype)
    result = a = inv(a) if n < 0 else a
    for bit in bin(abs(n))[3:]:
        result = result @ result
        result = result @ a if bit == "1" else result
    return result


def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> Array:
    """The product of a chain of matrices, in the order that takes least arithmetic. The ends may be vectors."""
    chain = ensure_arrays("multi_dot", *arrays)
    if len(chain) < 2 or any(x.ndim != 2 for x in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        shapes = [x.shape for x in chain]
        raise shape_error("multi_dot", f"needs two or more matrices, with vectors only at the ends, but got {shapes}")
    sizes = [chain[0].shape[0] if chain[0].ndim == 2 else 1, *(x.shape[0] for x in chain[1:])]
    sizes.append(chain[-1].shape[1] if chain[-1].ndim == 2 else 1)
    # The cost of the cheapest product of chain[start:stop], and where it splits.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start, stop in zip(range(len(chain)), range(length, len(chain) + 1)):
            best[start, stop] = min(
                (best[start, at][0] + best[at, stop][0] + sizes[start] * sizes[at] * sizes[stop], at)
                for at in range(start + 1, stop)
            )

    def multiply(start: int, stop: int) -> Array:
        at = best[start, stop][1]
        return (
            chain[at] if at == start else _products.matmul(multiply(start, at), multiply(at, stop), precision=precision)
        )

    return multiply(0, len(chain))


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of three-dimensional vectors."""
    x1, x2 = ensure_arrays("cross", x1, x2)
    if not x1.ndim or not x2.ndim or x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise shape_error("linalg.cross", f"needs size 3 along axis {axis}, but got shapes {x1.shape} and {x2.shape}")
    return _products.cross(x1, x2, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors."""
    x1, x2 = ensure_arrays("outer", x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise shape_error("linalg.outer", f"needs two vectors, but got shapes {x1.shape} and {x2.shape}")
    return _products.outer(x1, x2)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix in a stack."""
    return _triangles.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum along a diagonal of each matrix in a stack."""
    return _triangles.trace(x, offset, -2, -1, dtype)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Swap the last two axes."""
    return _shapes.matrix_transpose(x)


def matmul(x1: ArrayLike, x2: ArrayLike, /, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """The matrix product, as `x1 @ x2`."""
    return _products.matmul(x1, x2, precision=precision, preferred_element_type=preferred_element_type)


def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The inner product along an axis, with the first argument conjugated."""
    return _products.vecdot(x1, x2, axis=axis, precision=precision, preferred_element_type=preferred_element_type)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: Any = 2,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of products over pairs of axes."""
    return _products.tensordot(
        x1, x2, axes, precision=precision, preferred_element_type=preferred_element_type, out_sharding=out_sharding
    )
