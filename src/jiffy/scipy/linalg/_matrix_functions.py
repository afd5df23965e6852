"""Functions of matrices, and Sylvester's equation. The methods are in Higham, "Functions of Matrices" (2008)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.compiling.large_calls import compiled_when_large
from jiffy._engine.api.custom.custom_derivatives import custom_jvp
from jiffy._engine.api.derivatives.autodiff import jvp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.tracing import concrete_value
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.linalg import matrices as mx
from jiffy._engine.primitives.linalg.family import check_square, shape_error
from jiffy._engine.primitives.linalg.triangular import triangular_solve
from jiffy.numpy import linalg
from jiffy.numpy._promotion import broadcast_shapes, broadcast_to, widened
from jiffy.numpy.linalg._arguments import check_choice, inexact, square_matrices
from jiffy.scipy.linalg._decompositions import rsf2csf, schur

# By precision: the degree of the Pade approximant, and the 1-norm up to which it is exact to rounding.
_PADE = {dtypes.float32: (7, 3.925724783138660), dtypes.float64: (13, 5.371920351148152)}


def _pade(a: Array, degree: int, upper_triangular: bool) -> Array:
    square = a @ a
    powers = [mx.identity(a.shape, a.dtype), square, square @ square]
    powers.append(powers[2] @ square)

    def polynomial(parity: int) -> Array:
        weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(parity, degree + 1, 2)]
        low, high = ([w * p for w, p in zip(part, powers[n:])] for n, part in enumerate((weights[:4], weights[4:])))
        total = sum(low[1:], low[0])
        return total + powers[3] @ sum(high[1:], high[0]) if high else total

    even, odd = polynomial(0), a @ polynomial(1)
    # As a correction to the identity, which keeps the digits of a result that is close to it.
    if upper_triangular:
        return powers[0] + triangular_solve(even - odd, 2 * odd, lower=False)
    return powers[0] + linalg.solve(even - odd, 2 * odd)


@compiled_when_large("A", "max_squarings", cost=8)
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential, by scaling and squaring. It is NaN if that takes more than `max_squarings` squarings."""
    given = square_matrices("expm", A)
    if not given.size:
        return given
    a = widened(given)
    degree, reach = _PADE[dtypes.to_real(a.dtype)]
    size = linalg.matrix_norm(el.stop_gradient(a), ord=1, keepdims=True)
    needed = jnp.maximum(jnp.ceil(jnp.log2(size / reach)), 0)
    feasible = needed <= max_squarings
    squarings = jnp.where(feasible, needed, 0).astype(dtypes.int32)
    result = _pade(a * jnp.ldexp(jnp.ones_like(size), -squarings).astype(a.dtype), degree, upper_triangular)

    def square(step: Any, x: Array) -> Array:
        # Finished matrices are kept out of the product, whose overflow would turn their gradient into NaN.
        active = jnp.where(step < squarings, x, 0)
        return jnp.where(step < squarings, active @ active, x)

    def square_if_needed(x: Array, step: Array) -> tuple[Array, None]:
        return lax.cond(step < most, square, lambda _, x: x, step, x), None

    most = squarings.max()
    if concrete_value(most) is None:
        result, _ = lax.scan(square_if_needed, result, jnp.arange(max_squarings, dtype=dtypes.int32))
    else:
        for step in range(int(most)):
            result = square(step, result)
    return el.convert(jnp.where(feasible, result, math.nan), given.dtype)


def expm_frechet(A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True) -> Any:
    """The matrix exponential of `A` and its derivative in the direction `E`, or the derivative alone."""
    check_choice("expm_frechet", "method", method, (None, "SPS", "blockEnlarge"))
    a, e = inexact("expm_frechet", A, E)
    if check_square("expm_frechet", a) != check_square("expm_frechet", e):
        raise shape_error("expm_frechet", f"needs two matrices of one size, but got shapes {a.shape} and {e.shape}")
    a, e = jnp.broadcast_arrays(a, e)
    value, derivative = jvp(expm, (a,), (e,))
    return (value, derivative) if compute_expm else derivative


def _complex_schur(a: Array) -> tuple[Array, Array]:
    # By way of the real form, real eigenvalues stay exactly real, and so on one side of any branch cut.
    return schur(a) if mx.is_complex(a) else rsf2csf(*schur(a))


def _column(x: Array, j: Array) -> Array:
    return lax.dynamic_slice_in_dim(x, j, 1, x.ndim - 1)


def _fill_above_diagonal(diagonal: Array, system: Callable[[Array, Array], tuple[Array, Array]]) -> Array:
    """Build an upper triangular matrix column by column.

    `system(so_far, j)` gives a triangular matrix and a column, whose first j equations decide the top of column j.
    """
    start = mx.diagonal_matrix(diagonal)
    on_diagonal = mx.mask(start.shape, el.eq)

    def fill(j: Array, so_far: Array) -> Array:
        matrix, column = system(so_far, j)
        inside = mx.mask(start.shape, lambda row, other: (row < j) & (other < j))
        matrix = jnp.where(inside, matrix, on_diagonal.astype(start.dtype))
        top = triangular_solve(matrix, jnp.where(inside[..., :1], column, 0), lower=False)
        return lax.dynamic_update_slice_in_dim(so_far, _column(so_far, j) + top, j, start.ndim - 1)

    return lax.fori_loop(1, diagonal.shape[-1], fill, start) if diagonal.shape[-1] > 1 else start


def _shifted(t: Array, shift: Array, instead_of_zero: float | None = None) -> Array:
    """`t` with `shift` added to its diagonal."""
    moved = t + shift
    moved = moved if instead_of_zero is None else jnp.where(moved == 0, instead_of_zero, moved)
    return jnp.where(mx.mask(t.shape, el.eq), moved, t)


@custom_jvp
def _square_root(a: Array) -> Array:
    t, z = _complex_schur(a)
    # Adding zero clears an imaginary part of -0, which would pick the other root of a negative eigenvalue.
    roots = jnp.sqrt(lax.complex(mx.diagonal(t).real, mx.diagonal(t).imag + 0.0))
    least = float(dtypes.finfo(t.dtype).tiny) ** 0.5

    def system(root: Array, j: Array) -> tuple[Array, Array]:
        return _shifted(root, _column(mx.as_row(roots), j), least), _column(t, j)

    return z @ _fill_above_diagonal(roots, system) @ mx.adjoint(z)


@_square_root.defjvp
def _square_root_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    root = _square_root(primals[0])
    return root, solve_sylvester(root, root, tangents[0].astype(root.dtype), tol=0)


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root, as a complex matrix. It is the same for every `blocksize`."""
    return _square_root(square_matrices("sqrtm", A))


def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """Apply a scalar function to a matrix with distinct eigenvalues. Unless `disp`, also estimate the error."""
    a = square_matrices("funm", A)
    if a.ndim != 2:
        raise shape_error("funm", f"needs one square matrix, but got shape {a.shape}")
    t, z = _complex_schur(a)
    eigenvalues = mx.diagonal(t)

    def system(f: Array, j: Array) -> tuple[Array, Array]:
        # Parlett's recurrence: a function of T commutes with T.
        return _shifted(t, -eigenvalues[j], 1.0), f @ _column(t, j) - _column(t, j) * f[j, j]

    result = z @ _fill_above_diagonal(jnp.asarray(func(eigenvalues), t.dtype), system) @ mx.adjoint(z)
    if disp:
        return result
    eps = float(dtypes.finfo(t.dtype).eps)
    gaps = jnp.where(mx.mask(t.shape, el.eq), math.inf, abs(mx.as_row(eigenvalues) - mx.as_column(eigenvalues)))
    gap = jnp.minimum(gaps.min(initial=math.inf), abs(eigenvalues[:1]).max(initial=0))
    error = jnp.clip(eps / jnp.where(gap == 0, eps, gap) * linalg.norm(jnp.triu(t, 1), 1), eps, 1)
    return result, jnp.where(jnp.isfinite(result).all(), error, math.inf)


def _triangular_sylvester(r: Array, s: Array, f: Array) -> Array:
    """Solve r @ y + y @ s = f for upper triangular `r` and `s`, column by column (Bartels and Stewart)."""
    shifts = mx.as_row(mx.diagonal(s))

    def fill(j: Array, y: Array) -> Array:
        column = triangular_solve(_shifted(r, _column(shifts, j)), _column(f, j) - y @ _column(s, j), lower=False)
        return lax.dynamic_update_slice_in_dim(y, column, j, y.ndim - 1)

    return lax.fori_loop(0, f.shape[-1], fill, jnp.zeros_like(f))


def _sylvester(a: Array, b: Array, c: Array, method: str, tol: float) -> Array:
    wide = c.astype(dtypes.to_complex(c.dtype))
    if method == "schur":
        (r, u), (s, v) = _complex_schur(a), _complex_schur(b)
        sums = mx.as_column(mx.diagonal(r)) + mx.as_row(mx.diagonal(s))
        x = u @ _triangular_sylvester(r, s, mx.adjoint(u) @ wide @ v) @ mx.adjoint(v)
    else:
        (of_a, u), (of_b, v) = linalg.eig(a), linalg.eig(b)
        sums = mx.as_column(of_a) + mx.as_row(of_b)
        x = u @ (linalg.solve(u, wide @ v) / sums) @ linalg.inv(v)
    x = x if mx.is_complex(c) else x.real.astype(c.dtype)
    return jnp.where((abs(sums) < tol).any((-2, -1), keepdims=True), math.nan, x)


def solve_sylvester(A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8) -> Array:
    """Solve A @ X + X @ B = C. X is NaN if an eigenvalue of A and one of B sum to less than `tol` in size."""
    check_choice("solve_sylvester", "method", method, ("schur", "eigen"))
    a, b, c = inexact("solve_sylvester", A, B, C)
    if c.shape[-2:] != (check_square("solve_sylvester", a), check_square("solve_sylvester", b)):
        shapes = f"{a.shape}, {b.shape} and {c.shape}"
        raise ValueError(f"{here()}: solve_sylvester needs shapes (m, m), (n, n) and (m, n), but got {shapes}.")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2])
    a, b, c = (broadcast_to(x, batch + x.shape[-2:]) for x in (a, b, c))
    if not c.size:
        return c
    return lax.custom_linear_solve(
        lambda x: a @ x + x @ b,
        c,
        lambda _, c: _sylvester(a, b, c, method, tol),
        lambda _, c: _sylvester(mx.transposed(a), mx.transposed(b), c, method, tol),
    )
