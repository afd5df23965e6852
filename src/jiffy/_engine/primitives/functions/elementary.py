"""Exponentials, logarithms, powers, and the circular and hyperbolic functions."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.subnormals import flushed
from jiffy._engine.core import Array, ShapedArray, shaped
from jiffy._engine.core.tracing import Rule
from jiffy._engine.kernel.expr import Pair
from jiffy._engine.primitives.basic.elementwise import (
    INEXACT,
    abs_,
    add,
    and_,
    convert,
    div,
    eq,
    gt,
    lt,
    max_,
    min_,
    mul,
    ne,
    neg,
    or_,
    rsqrt,
    select,
    square,
    stop_gradient,
    sub,
)
from jiffy._engine.primitives.basic.families import (
    Elementwise,
    broadcast_shape,
    check_kind,
    check_same_dtype,
    in_single_precision,
)
from jiffy._engine.primitives.basic.views import bitcast

_ONES = {char: np.ones((), char) for char in "fd"}


def _maths(module: str) -> ModuleType:
    """Each is loaded by the first compile that needs it, so that eager programs never read the tables."""
    found: Any
    match module:
        case "bessel":
            from jiffy._engine.kernel.maths import bessel as found
        case "complex_functions":
            from jiffy._engine.kernel.maths import complex_functions as found
        case "error_functions":
            from jiffy._engine.kernel.maths import error_functions as found
        case "exponentials":
            from jiffy._engine.kernel.maths import exponentials as found
        case "gamma_functions":
            from jiffy._engine.kernel.maths import gamma_functions as found
        case "logarithms":
            from jiffy._engine.kernel.maths import logarithms as found
        case "powers":
            from jiffy._engine.kernel.maths import powers as found
        case _:
            from jiffy._engine.kernel.maths import trigonometry as found
    return found


def compiled(module: str, name: str) -> Rule:
    """A function of `kernel.maths`."""
    return lambda *values: getattr(_maths("complex_functions" if type(values[0]) is Pair else module), name)(*values)


def _from_flushed(evaluate: Rule) -> Rule:
    """The C library picks numbers apart as integers, which the processor's mode does not reach. A product it does."""

    def read(x: np.ndarray) -> Any:
        one = _ONES.get(x.dtype.char)
        return flushed(x) if one is None else x * one

    return in_single_precision(lambda x, y=None: evaluate(read(x)) if y is None else evaluate(read(x), read(y)))


def _function(
    name: str, evaluate: Rule, module: str, cost: int, *partials: Rule, kinds: str = INEXACT, blunt: bool = False
) -> Elementwise:
    """A `blunt` function has the same value, to the last bit, at zero and at any subnormal."""
    rule = in_single_precision(evaluate) if blunt else _from_flushed(evaluate)
    return Elementwise(name, kinds, rule, compiled(module, name), partials=partials, cost=cost)


def _is_complex(x: Any) -> bool:
    return x.dtype.kind == "c"


def _numpy_logistic(x: np.ndarray) -> Any:
    if _is_complex(x):
        decay = np.exp(np.where(x.real < 0, x, -x))
        return np.where(x.real < 0, decay, 1) / (1 + decay)
    return 1 / (1 + np.exp(-x))


def _numpy_log1p(x: np.ndarray) -> Any:
    if not _is_complex(x):
        return np.log1p(x)
    # NumPy forms 1 + z first, which loses a small z.
    z = x.astype(np.complex128)
    result = np.array(np.log(z - -1))  # Adding 1 would turn an imaginary -0 into +0.
    result.real = np.where(abs(z) < 0.5, np.log1p(z.real * (2 + z.real) + z.imag**2) / 2, result.real)
    return result


def _numpy_sech_squared(x: np.ndarray) -> Any:
    if _is_complex(x):
        return np.where(abs(x.real) > 40, 4 * np.exp(-2 * np.where(x.real < 0, -x, x)), np.square(1 / np.cosh(x)))
    return np.square(1 / np.cosh(x))


exp = _function("exp", np.exp, "exponentials", 15, lambda g, out, x: mul(g, out), blunt=True)
exp2 = _function("exp2", np.exp2, "exponentials", 14, lambda g, out, x: mul(g, mul(math.log(2), out)), blunt=True)


def _numpy_expm1(x: np.ndarray) -> np.ndarray:
    """On the real axis NumPy multiplies an overflow by a zero."""
    return np.where(x.imag == 0, np.expm1(x.real), np.expm1(x)) if x.dtype.kind == "c" else np.expm1(x)


# Not out + 1, which has no digits left when x is very negative.
expm1 = _function("expm1", _numpy_expm1, "exponentials", 20, lambda g, out, x: mul(g, exp(x)))
log = _function("log", np.log, "logarithms", 22, lambda g, out, x: div(g, x))
log1p = _function("log1p", _numpy_log1p, "logarithms", 26, lambda g, out, x: div(g, add(x, 1)))

# The slope of tanh and of the logistic function. From their results, as 1 - tanh(x)**2, it would lose every digit
# in the tails.
sech_squared: Elementwise = _function(
    "sech_squared",
    _numpy_sech_squared,
    "exponentials",
    20,
    lambda g, out, x: mul(g, mul(mul(-2, out), tanh(x))),
    blunt=True,
)
tanh: Elementwise = _function("tanh", np.tanh, "exponentials", 18, lambda g, out, x: mul(g, sech_squared(x)))
logistic = _function(
    "logistic",
    _numpy_logistic,
    "exponentials",
    17,
    lambda g, out, x: mul(g, mul(0.25, sech_squared(mul(0.5, x)))),
    blunt=True,
)
sinh: Elementwise = _function("sinh", np.sinh, "exponentials", 28, lambda g, out, x: mul(g, cosh(x)))
cosh: Elementwise = _function("cosh", np.cosh, "exponentials", 22, lambda g, out, x: mul(g, sinh(x)))
sin: Elementwise = _function("sin", np.sin, "trigonometry", 18, lambda g, out, x: mul(g, cos(x)))
cos: Elementwise = _function("cos", np.cos, "trigonometry", 19, lambda g, out, x: mul(g, neg(sin(x))), blunt=True)


def _tan_partial(g: Array, out: Array, x: Array) -> Array:
    return mul(g, sech_squared(mul(x, 1j)) if _is_complex(x) else add(1, square(out)))


tan = _function("tan", np.tan, "trigonometry", 22, _tan_partial)


def _one_minus_square(x: Array) -> Array:
    # The factored form keeps the value's digits near 1, and the plain form keeps the slope's near 0.
    return select(lt(abs_(x), 0.5), sub(1, square(x)), mul(sub(1, x), add(1, x)))


def _asin_slope(x: Array) -> Array:
    if _is_complex(x):
        return mul(rsqrt(neg(sub(x, 1))), rsqrt(neg(sub(neg(x), 1))))
    return rsqrt(_one_minus_square(x))


def _asinh_partial(g: Array, out: Array, x: Array) -> Array:
    if _is_complex(x):
        return div(g, cosh(out))
    large = gt(abs_(x), 2 / math.sqrt(dtypes.finfo(x.dtype).eps))  # Here the 1 is lost, and the square may overflow.
    return mul(g, select(large, div(1, abs_(select(large, x, 1))), rsqrt(add(1, square(select(large, 0, x))))))


def _over_squared_radius(top: Array, y: Array, x: Array) -> Array:
    """top / (x**2 + y**2), scaled so that the squares neither overflow nor vanish."""
    scale = stop_gradient(min_(max_(abs_(x), abs_(y)), float(dtypes.finfo(x.dtype).max)))
    scale = convert(scale, x.dtype, scale.weak_type)
    return div(div(div(top, scale), add(square(div(x, scale)), square(div(y, scale)))), scale)


def _numpy_atan2(y: np.ndarray, x: np.ndarray) -> Any:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if _is_complex(x) else np.arctan2(y, x)


asin = _function("asin", np.arcsin, "trigonometry", 24, lambda g, out, x: mul(g, _asin_slope(x)))
acos = _function("acos", np.arccos, "trigonometry", 26, lambda g, out, x: mul(g, neg(_asin_slope(x))))
atan = _function("atan", np.arctan, "trigonometry", 22, lambda g, out, x: div(g, add(1, square(x))))
atan2 = _function(
    "atan2",
    _numpy_atan2,
    "trigonometry",
    34,
    lambda g, out, y, x: mul(g, _over_squared_radius(x, y, x)),
    lambda g, out, y, x: mul(g, _over_squared_radius(neg(y), y, x)),
)
asinh = _function("asinh", np.arcsinh, "logarithms", 44, _asinh_partial)
acosh = _function(
    "acosh", np.arccosh, "logarithms", 40, lambda g, out, x: mul(g, mul(rsqrt(sub(x, 1)), rsqrt(neg(sub(neg(x), 1)))))
)
atanh = _function("atanh", np.arctanh, "logarithms", 34, lambda g, out, x: div(g, _one_minus_square(x)))
cbrt = _function("cbrt", np.cbrt, "powers", 36, lambda g, out, x: div(g, mul(3, square(out))), kinds="f")


def _pow_type(x: ShapedArray, y: ShapedArray) -> ShapedArray:
    check_kind("pow", x.dtype, INEXACT)
    whole = dtypes.is_integer(y.dtype)
    if not whole:
        check_same_dtype("pow", (x, y))
    return shaped(broadcast_shape("pow", (x, y)), x.dtype, x.weak_type and (whole or y.weak_type))


def _numpy_pow(x: np.ndarray, y: np.ndarray) -> Any:
    if not dtypes.is_integer(y.dtype):
        if y.size == 1 and y.item() == 0.5 and not _is_complex(x):
            x = np.where(x == -np.inf, np.inf, x + 0)  # NumPy takes a square root here, which differs at -0 and -inf.
        return np.power(x, y)
    if _is_complex(x):
        return np.power(x, y.astype(x.dtype))
    # The sign comes from the integer, which as a float may have lost its last bit.
    size = np.power(np.abs(x).astype(np.float64), y.astype(np.float64))
    return np.where(y & 1, np.copysign(size, x), size)


def _pow_base_partial(g: Array, out: Array, x: Array, y: Array) -> Array:
    if dtypes.is_integer(y.dtype):
        return mul(g, mul(convert(y, x.dtype, x.weak_type), pow_(x, select(eq(y, 0), y, sub(y, 1)))))
    # Only 0 ** 0 is set aside: at any other base, the slope's own derivative by y needs the true exponent.
    return mul(g, mul(y, pow_(x, select(and_(eq(y, 0), eq(x, 0)), 0, sub(y, 1)))))


def _pow_exponent_partial(g: Array, out: Array, x: Array, y: Array) -> Array:
    return mul(g, mul(log(select(ne(x, 0), x, 1)), out))


pow_: Elementwise = Elementwise(
    "pow",
    INEXACT,
    _from_flushed(_numpy_pow),
    compiled("powers", "pow_"),
    partials=[_pow_base_partial, _pow_exponent_partial],
    type_rule=_pow_type,
    cost=70,
)


def _expand_nextafter(x: Array, toward: Array) -> Array:
    """On the stored bits, where a narrow float is not yet a float32 and a subnormal is not yet zero."""
    word = np.dtype(f"i{x.itemsize}")
    start, end, limits = bitcast(x, word), bitcast(toward, word), np.iinfo(word)
    position, goal = (select(lt(bits, 0), sub(limits.min, bits), bits) for bits in (start, end))
    step = select(eq(lt(position, goal), lt(start, 0)), sub(start, 1), add(start, 1))
    step = select(eq(position, 0), add(and_(end, limits.min), 1), step)
    result = select(
        or_(ne(x, x), ne(toward, toward)), math.nan, bitcast(select(eq(position, goal), end, step), x.dtype)
    )
    return convert(result, x.dtype, x.weak_type and toward.weak_type)


nextafter = Elementwise(
    "nextafter", "f", np.nextafter, partials=[lambda g, out, x, toward: g, None], expand=_expand_nextafter
)
