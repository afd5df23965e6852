"""Complex division, modulus and square root, without needless overflow."""

import numpy as np

from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, Pair


def complex_divide(x: Pair, y: Pair) -> Pair:
    # Smith's method: scaling by the larger part of the divisor avoids overflow.
    wide = abs(y.re) >= abs(y.im)
    large, small = ex.select(wide, y.re, y.im), ex.select(wide, y.im, y.re)
    ratio = ex.select(large.eq(0), 0.0, small / large)
    scale = ex.select(large.eq(0), 0.0, large + small * ratio)
    turned = Pair(x.re * ratio + x.im, x.im * ratio - x.re)
    top = ex.select(large.eq(0), x, ex.select(wide, Pair(x.re + x.im * ratio, x.im - x.re * ratio), turned))
    return Pair(top.re / scale, top.im / scale)


@ex.routine
def hypot(x: Expr, y: Expr) -> Expr:
    large, small = ex.maximum(abs(x), abs(y)), ex.minimum(abs(x), abs(y))
    ratio = ex.select(large.eq(0), 0.0, small / large)
    return ex.select(abs(x).eq(np.inf) | abs(y).eq(np.inf), np.inf, large * ex.sqrt(ex.fma(ratio, ratio, 1.0)))


@ex.routine
def _root(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    large = ex.select(abs(y).eq(np.inf), np.inf, ex.sqrt(abs(x) * 0.5 + hypot(x * 0.5, y * 0.5)))
    small = ex.select(large.eq(0), 0.0, ex.select(abs(y).eq(np.inf), np.inf, abs(y) / (large + large)))
    return ex.select(x < 0, small, large), ex.copysign(ex.select(x < 0, large, small), y)


def complex_sqrt(z: Pair) -> Pair:
    return Pair(*_root(*z))
