"""The running logarithm of a sum of exponentials."""

from collections.abc import Sequence

import numpy as np

from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.cumulative import Cumulative
from jiffy._engine.primitives.functions import elementary


def _gap(a: Array, b: Array) -> Array:
    """a - b, but 0 for equal infinities."""
    return el.select(el.and_(el.eq(a, b), el.not_(el.is_finite(a))), 0, el.sub(a, b))


class _LogAddExp:
    """As much of a binary primitive as `Cumulative` needs."""

    form = None

    def __call__(self, a: Array, b: Array) -> Array:
        # One comparison picks both sides, so that the derivatives of every order are right at a tie.
        first = el.ge(a, b)
        large, small = el.select(first, a, b), el.select(first, b, a)
        return el.add(large, elementary.log1p(elementary.exp(_gap(small, large))))

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        (a, b), (da, db) = primals, tangents
        gap = _gap(a, b)
        return self(a, b), el.add(el.mul(da, elementary.logistic(gap)), el.mul(db, elementary.logistic(el.neg(gap))))


cumlogsumexp = Cumulative("cumlogsumexp", "f", _LogAddExp(), np.logaddexp)
