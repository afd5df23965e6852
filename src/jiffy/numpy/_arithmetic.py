"""Arithmetic: the four operations, powers, division with a remainder, and the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import numpy_dtype_promotion
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import ConcreteArray
from jiffy._engine.core.ownership import fresh_results, renewed
from jiffy._engine.core.tracing import eval_trace, is_readable, state
from jiffy._engine.primitives.basic import elementwise
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._promotion import (
    INEXACT,
    NUMERIC,
    broadcast_arrays,
    check_arraylike,
    ensure_array,
    ensure_arrays,
    kind_of,
    promote_one,
    promote_pair,
    promote_shapes,
    refuse_complex,
    scalar,
    select,
    widened,
)


def add(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x + y`."""
    x, y = promote_pair("add", x, y)
    return lax.bitwise_or(x, y) if x.aval.dtype is dtypes.bool_ else elementwise.add(x, y)


def subtract(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x - y`."""
    return elementwise.sub(*promote_pair("subtract", x, y))


def multiply(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x * y`."""
    x, y = promote_pair("multiply", x, y)
    return lax.bitwise_and(x, y) if x.aval.dtype is dtypes.bool_ else elementwise.mul(x, y)


def true_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `x1 / x2`, in a float or complex dtype."""
    return elementwise.div(*promote_pair("true_divide", x1, x2, INEXACT))


def negative(x: ArrayLike, /) -> Array:
    """Elementwise `-x`."""
    return lax.neg(ensure_array("negative", x))


def positive(x: ArrayLike, /) -> Array:
    """Elementwise `+x`."""
    return renewed(ensure_array("positive", x))


def absolute(x: ArrayLike, /) -> Array:
    """The magnitude of each element."""
    x = ensure_array("absolute", x)
    return renewed(x) if kind_of(x) in "bu" else lax.abs(x)


def fabs(x: ArrayLike, /) -> Array:
    """The magnitude of each real element, as a float."""
    return lax.abs(refuse_complex("fabs", promote_one("fabs", x, INEXACT)))


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1 for real elements, and `x / |x|` for complex ones."""
    return lax.sign(ensure_array("sign", x))


def square(x: ArrayLike, /) -> Array:
    """Elementwise `x * x`."""
    return lax.square(promote_one("square", x, NUMERIC))


def reciprocal(x: ArrayLike, /) -> Array:
    """Elementwise `1 / x`."""
    return lax.integer_pow(promote_one("reciprocal", x, INEXACT), -1)


def real(val: ArrayLike, /) -> Array:
    """The real part of each element."""
    x = ensure_array("real", val)
    return lax.real(x) if kind_of(x) == "c" else renewed(x)


def imag(val: ArrayLike, /) -> Array:
    """The imaginary part of each element."""
    x = ensure_array("imag", val)
    return lax.imag(x) if kind_of(x) == "c" else lax.full_like(x, 0)


def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate of each element."""
    x = ensure_array("conjugate", x)
    return lax.conj(x) if kind_of(x) == "c" else renewed(x)


def _whole_number(x: ArrayLike) -> int | None:
    """The value of an integer scalar that is not traced."""
    if isinstance(x, (int, np.integer)):
        return int(x)
    if isinstance(x, (ConcreteArray, np.ndarray)) and not x.ndim and dtypes.is_integer(x.dtype):
        return int(x)
    return None


def _wide_enough(base: Array, exponent: ArrayLike) -> Array:
    """An integer base in the dtype that it would have if the exponent were traced, so that both wrap around alike."""
    if isinstance(exponent, int) or base.weak_type or not dtypes.is_integer(base.dtype):
        return base
    with numpy_dtype_promotion("standard"):
        return convert(base, dtypes.promote(base, exponent)[0])


def _integer_power(base: Array, exponent: Array) -> Array:
    """By repeated squaring, wrapping around as multiplication does."""
    bits = dtypes.iinfo(exponent.dtype).bits
    if is_readable(exponent):
        bits = max(int(exponent._value.max(initial=1)).bit_length(), 1)
    result, factor = select((exponent & 1) != 0, base, 1), base
    for bit in range(1, bits - (kind_of(exponent) == "i" and bits == dtypes.iinfo(exponent.dtype).bits)):
        factor = factor * factor
        result = select(((exponent >> bit) & 1) != 0, result * factor, result)
    # With a negative exponent, only 1 and -1 give a whole number. The rest truncate to zero.
    return select((exponent < 0) & (lax.abs(base) != 1), 0, result) if kind_of(exponent) == "i" else result


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `x1 ** x2`."""
    whole = _whole_number(x2)
    if whole is not None:
        return lax.integer_pow(_wide_enough(promote_one("power", x1, NUMERIC), x2), whole)
    if type(x2) is float and x2 in (2.0, 3.0, 4.0) and isinstance(x1, Array) and kind_of(x1) == "f":
        return lax.integer_pow(x1, int(x2))
    check_arraylike("power", x1, x2)
    base_dtype, exponent_dtype = dtypes.dtype_and_weakness(x1)[0], dtypes.dtype_and_weakness(x2)[0]
    if dtypes.is_inexact(base_dtype) and dtypes.is_integer(exponent_dtype):
        base, exponent = promote_shapes("power", x1, x2)
        # As a float, a large exponent would no longer show whether it is odd.
        wide = widened(base)
        result = lax.pow(wide, convert(exponent, wide.dtype) if kind_of(wide) == "c" else exponent)
        return convert(result, base.dtype, base.weak_type and exponent.weak_type)
    base, exponent = promote_pair("power", x1, x2, NUMERIC)
    if dtypes.is_integer(base.dtype):
        return convert(_integer_power(base, exponent), base.dtype)
    return lax.pow(base, exponent)


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Elementwise `x ** y`, in a float or complex dtype."""
    base, exponent = promote_pair("float_power", x, y, INEXACT)
    if kind_of(base) == "f" and dtypes.is_integer(dtypes.dtype_and_weakness(y)[0]):
        return convert(power(base, y), base.dtype, base.weak_type and exponent.weak_type)
    return lax.pow(base, exponent)


def _real_pair(function: str, x1: ArrayLike, x2: ArrayLike) -> Sequence[Array]:
    x, y = promote_pair(function, x1, x2, NUMERIC)
    return refuse_complex(function, x), y


def _has_wrong_sign(rest: Array, divisor: Array) -> Array:
    """Whether truncating division left a remainder whose sign is not the divisor's, as flooring requires."""
    if isinstance(divisor, ConcreteArray) and not divisor.ndim and divisor._value > 0:
        return rest < 0
    return (rest != 0) & lax.ne(lax.sign(rest), lax.sign(divisor))


def _nonzero_if_integer(divisor: Array) -> Array:
    """An integer remainder by zero is zero, just as it is by one."""
    if kind_of(divisor) == "f" or (is_readable(divisor) and divisor._value.all()):
        return divisor
    return select(divisor == 0, 1, divisor)


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of truncating division, which has the sign of `x1`."""
    x, y = _real_pair("fmod", x1, x2)
    return lax.rem(x, _nonzero_if_integer(y))


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `x1 % x2`, which has the sign of `x2`."""
    x, y = _real_pair("remainder", x1, x2)
    rest = lax.rem(x, _nonzero_if_integer(y))
    return rest if kind_of(x) == "u" else select(_has_wrong_sign(rest, y), lax.add(rest, y), rest)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Elementwise `x1 // x2`."""
    x, y = _real_pair("floor_divide", x1, x2)
    if kind_of(x) == "u":
        return lax.div(x, y)
    if kind_of(x) == "i":
        quotient = lax.div(x, y)
        return select(_has_wrong_sign(lax.rem(x, y), y), quotient - 1, quotient)
    # floor(x / y) is one too high where the quotient rounds up to a whole number, as in 1 // 0.1.
    dtype, (x, y) = x.dtype, map(widened, (x, y))
    rest = select(y == 0, 0, lax.rem(x, y))
    quotient = lax.div(x - rest, y)
    quotient = lax.round(select(_has_wrong_sign(rest, y), quotient - 1, quotient))
    return convert(quotient, dtype, quotient.weak_type)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """The pair `(x1 // x2, x1 % x2)`."""
    x, y = _real_pair("divmod", x1, x2)
    return floor_divide(x, y), remainder(x, y)


def _magnitudes(function: str, x1: ArrayLike, x2: ArrayLike) -> tuple[list[Array], np.dtype]:
    """Absolute values as unsigned integers, which can hold that of the most negative one, and the result's dtype."""
    dtype = dtypes.promote(*ensure_arrays(function, x1, x2))[0]
    if not dtypes.is_integer(dtype):
        raise ValueError(f"{here()}: {function} takes integers, but got {dtype}.")
    unsigned = np.dtype(f"u{dtype.itemsize}")
    return broadcast_arrays(*[convert(absolute(x), unsigned) for x in promote_pair(function, x1, x2)]), dtype


def _euclid(x: Array, y: Array) -> Array:
    def unfinished(pair: tuple[Array, Array]) -> Array:
        return (pair[1] != 0).any()

    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return select(pair[1] == 0, *pair), fmod(*pair)

    pair = (x, y)
    if state.trace is not eval_trace:
        return lax.while_loop(unfinished, step, pair)[0]
    while unfinished(pair):  # An eager while_loop would compile.
        pair = step(pair)
    return pair[0]


@fresh_results
def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of each pair of integers."""
    (x, y), dtype = _magnitudes("gcd", x1, x2)
    return convert(_euclid(x, y), dtype)


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of each pair of integers."""
    (x, y), dtype = _magnitudes("lcm", x1, x2)
    return convert(x // lax.max(_euclid(x, y), scalar(1, x.dtype)) * y, dtype)
