"""Factorisations by Householder reflectors, I - tau v adjoint(v), signed and stored as LAPACK does it."""

from __future__ import annotations

from jiffy._engine.backends.xla.stablehlo.linalg import steps
from jiffy._engine.backends.xla.stablehlo.linalg.steps import column, column_numbers, repeat, row, row_numbers
from jiffy._engine.core import Array, Primitive, shaped
from jiffy._engine.core.tracing import Rule
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch, zeros
from jiffy._engine.primitives.basic.reductions import reduce_and
from jiffy._engine.primitives.linalg import matrices as mx, qr, spectral, triangular
from jiffy._engine.primitives.linalg.norm import euclidean_norm_p


def column_norms(x: Array) -> Array:
    return mx.as_row(euclidean_norm_p.bind(el.abs_(x), axes=(x.ndim - 2,)))


def _from_row(x: Array, k: Array) -> Array:
    return el.select(el.ge(row_numbers(x), k), x, 0)


def _vector(stored: Array, head: Array) -> Array:
    return el.select(el.eq(row_numbers(stored), head), 1, _from_row(stored, head))


def _reflector(x: Array, head: Array) -> tuple[Array, Array]:
    """What clears a column below row `head`: the column that it leaves, with v in place of the zeros, and tau."""
    numbers, alpha, norm = row_numbers(x), row(x, head), column_norms(_from_row(x, head))
    is_clear = mx.as_row(reduce_and(el.or_(el.le(numbers, head), el.eq(x, 0)), (x.ndim - 2,)))
    is_clear = el.and_(is_clear, el.eq(el.imag(alpha), 0)) if mx.is_complex(x) else is_clear
    beta = el.convert(el.select(el.lt(mx.real_part(alpha), 0), norm, el.neg(norm)), x.dtype)
    stored = el.select(el.gt(numbers, head), el.div(x, el.sub(alpha, beta)), el.select(el.eq(numbers, head), beta, x))
    return el.select(is_clear, x, stored), el.select(is_clear, 0, el.div(el.sub(beta, alpha), beta))


def _reflected(c: Array, v: Array, tau: Array) -> Array:
    return el.sub(c, el.mul(el.mul(tau, v), mx.product(mx.adjoint(v), c)))


def _cleared(a: Array, k: Array, head: Array) -> tuple[Array, Array, Array]:
    """Clear column k below row `head`, and reflect the later columns to match. Also gives v and tau."""
    stored, tau = _reflector(column(a, k), head)
    v, numbers = _vector(stored, head), column_numbers(a)
    a = el.select(el.gt(numbers, k), _reflected(a, v, mx.conjugate(tau)), a)
    return el.select(el.eq(numbers, k), stored, a), v, tau


def _no_taus(x: Array, count: int) -> Array:
    return zeros(shaped((*x.shape[:-2], count, 1), x.dtype))


def _geqrf(x: Array, pivoting: bool) -> list[Array]:
    def step(k: Array, a: Array, taus: Array, order: Array) -> list[Array]:
        if pivoting:
            other = steps.largest_from(mx.transposed(column_norms(_from_row(a, k))), k)
            a, order = mx.transposed(steps.exchanged(mx.transposed(a), k, other)), steps.exchanged(order, k, other)
        a, _, tau = _cleared(a, k, k)
        return [a, steps.with_row(taus, k, tau), order]

    rank, unmoved = min(x.shape[-2:]), stretch(mx.transposed(column_numbers(x)), (*x.shape[:-2], x.shape[-1], 1))
    reflectors, taus, order = repeat(rank, step, x, _no_taus(x, rank), unmoved)
    return [reflectors, steps.as_vector(taus)] + [steps.as_vector(order)] * pivoting


def _ormqr(a: Array, taus: Array, c: Array, left: bool, transpose: bool) -> list[Array]:
    if not left:
        return [mx.adjoint(_ormqr(a, taus, mx.adjoint(c), True, not transpose)[0])]
    scales = mx.as_column(mx.conjugate(taus) if transpose else taus)

    def reflect(k: Array, c: Array) -> list[Array]:
        return [_reflected(c, _vector(column(a, k), k), row(scales, k))]

    return repeat(taus.shape[-1], reflect, c, reverse=not transpose)


def _hessenberg(x: Array) -> list[Array]:
    def step(k: Array, a: Array, taus: Array) -> list[Array]:
        a, v, tau = _cleared(a, k, el.add(k, 1))
        return [el.sub(a, el.mul(el.mul(mx.product(a, v), tau), mx.adjoint(v))), steps.with_row(taus, k, tau)]

    reduced, taus = repeat(x.shape[-1] - 1, step, x, _no_taus(x, x.shape[-1] - 1))
    return [reduced, steps.as_vector(taus)]


def _tridiagonal(x: Array, lower: bool) -> list[Array]:
    if not lower:
        axes = (x.ndim - 2, x.ndim - 1)
        reduced, *vectors = _tridiagonal(views.rev(x, axes), lower=True)
        return [views.rev(reduced, axes), *[views.rev(vector, axes[:1]) for vector in vectors]]
    reduced, taus = _hessenberg(mx.hermitian_from(x, lower=True))
    d, e = (mx.real_part(mx.diagonal(mx.rows(reduced, first, x.shape[-1]))) for first in (0, 1))
    return [el.select(mx.mask(x.shape, el.ge), reduced, x), d, e, taus]


def _cholesky_update(r: Array, w: Array) -> list[Array]:
    reflectors, _ = _geqrf(views.concatenate([mx.triangle(r, lower=False), mx.as_row(w)], r.ndim - 2), pivoting=False)
    upper = mx.rows(reflectors, 0, r.shape[-1])
    return [mx.triangle(el.select(el.lt(mx.as_column(mx.diagonal(upper)), 0), el.neg(upper), upper), lower=False)]


RULES: dict[Primitive, Rule] = {
    qr.geqrf_p: _geqrf,
    qr.ormqr_p: _ormqr,
    qr.householder_product_p: lambda a, taus: _ormqr(a, taus, mx.identity(a.shape, a.dtype), True, False),
    spectral.hessenberg_p: _hessenberg,
    spectral.tridiagonal_p: _tridiagonal,
    triangular.cholesky_update_p: _cholesky_update,
}
