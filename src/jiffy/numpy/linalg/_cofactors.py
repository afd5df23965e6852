"""The determinant's second and higher derivatives, at a matrix of any rank.

Jacobi's formula takes them from the inverse, in terms that grow without bound near a singular matrix and then cancel.
Here a pivoted QR factorisation makes the matrix diagonal instead, and the derivative of order m is taken from a formula
that divides by none of the m smallest elements of that diagonal.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from jiffy import lax
from jiffy._engine.api.derivatives.autodiff import grad, jvp
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.triangular import triangular_solve
from jiffy.numpy._comparison import where
from jiffy.numpy._creation import ones_like, zeros_like
from jiffy.numpy._elementary import exp
from jiffy.numpy._joining import concatenate, split
from jiffy.numpy._promotion import broadcast_arrays
from jiffy.numpy._sorting import argsort
from jiffy.numpy._take import take_along_axis


def _diagonalised(a: Array) -> tuple[Array, Array, Array]:
    """Well-conditioned `left` and `right`, and the diagonal of `left @ a @ right`, which falls in size."""
    identity = mx.identity(a.shape, a.dtype)
    # With the largest rows first, small rows keep their digits (Cox and Higham, "Stability of Householder QR
    # factorization for weighted least squares problems", 1998).
    rows = argsort(abs(a).max(-1), descending=True)[..., None]
    q, r, columns = lax.linalg.qr(take_along_axis(a, rows, -2), pivoting=True)
    diagonal = mx.diagonal(r)
    unit = r / mx.as_column(el.select(diagonal == 0, 1, diagonal))
    inverse = triangular_solve(unit, identity, lower=False, unit_diagonal=True)
    left = take_along_axis(mx.adjoint(q), mx.transposed(argsort(rows, -2)), -1)
    return left, diagonal, take_along_axis(inverse, mx.as_column(argsort(columns)), -2)


def _by_permutations(x: Array) -> Array:
    """Leibniz's formula, which never divides."""
    size = x.shape[-1]
    permutations = np.array(list(itertools.permutations(range(size))))
    inversions = np.triu(permutations[:, :, None] > permutations[:, None, :]).sum((1, 2))
    terms = reduce(el.mul, [x[..., row, columns] for row, columns in enumerate(permutations.T)])
    return where(inversions % 2 == 1, -terms, terms).sum(-1)


def _near_diagonal(small: Array, x: Array) -> Array:
    """det(diag(1, ..., 1, *small) + x), up to the power of `x` that is the number of small elements."""
    order = small.shape[-1]
    (block, column), (row, corner) = (split(half, [-order], -1) for half in split(x, [-order], -2))
    # The series for log(det(I + block)) and for the Schur complement.
    log, power = mx.diagonal(block).sum(-1), block
    complement = corner + where(np.eye(order, dtype=bool), mx.as_row(small), 0)
    for degree in range(2, order + 1):
        if degree > 2:
            power, column = -(block @ power), -(block @ column)
        log, complement = log - (power * mx.transposed(block)).sum((-2, -1)) / degree, complement - row @ column
    return (exp(log) * _by_permutations(complement)).sum()


def _along(f: Callable[[Array], Array], direction: Array) -> Callable[[Array], Array]:
    return lambda x: jvp(f, (x,), (direction,))[1]


def cofactor_derivative(
    a: Array, directions: Sequence[Array], det: Callable[[Array], Array], product: Callable[[Array], Array]
) -> Array:
    """The derivative of the cofactors along each of the directions in turn. All have one rank, and broadcast."""
    order, n = len(directions) + 1, a.shape[-1]
    left, diagonal, right = _diagonalised(a)
    large, small = mx.columns(diagonal, 0, n - order), mx.columns(diagonal, n - order, n)
    # In units of the last of the large elements, which cancel out. If that is 0, so is the derivative.
    divisors = el.select(large == 0, 1, large)
    unit = divisors[..., -1:] if order < n else ones_like(small[..., :1])
    weighed = mx.as_column(concatenate([unit / divisors, ones_like(small)], -1)) * left
    moved = broadcast_arrays(*[weighed @ direction @ right for direction in directions])
    gradient = grad(partial(_near_diagonal, small / unit), holomorphic=mx.is_complex(a))
    inner = reduce(_along, moved, gradient)(zeros_like(moved[0]))
    factor = product(large) / (det(left) * det(right))
    return mx.transposed(weighed) @ inner @ mx.transposed(right) * factor[..., None, None]
