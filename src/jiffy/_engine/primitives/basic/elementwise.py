"""Arithmetic, comparison, selection, conversion and bit operations."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Flush, dtypes
from jiffy._engine.base.dtypes import bool_
from jiffy._engine.core import Array, ConcreteArray, ShapedArray, as_array, shaped, state
from jiffy._engine.core.concrete import constant, without_mask
from jiffy._engine.core.tracing import Zero, evaluate_on_host
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr, Pair, Words
from jiffy._engine.kernel.maths.complex_arithmetic import complex_divide, complex_sqrt, hypot
from jiffy._engine.primitives.basic.families import (
    Elementwise,
    alike,
    broadcast_shape,
    check_kind,
    check_same_dtype,
    in_single_precision,
    is_linear,
    scalar_like,
    stretch,
    type_error,
    unbroadcast,
    zero_tangent,
)

NUMBERS, REALS, INEXACT, BITS, ANY = "iufc", "iuf", "fc", "biu", "biufck0"


def _is_complex(x: Any) -> bool:
    return dtypes.kind(x.aval.dtype) == "c"


def _same(tangent: Array, *_: Any) -> Array:
    return tangent


def _transposed(*cotangents: Callable[..., Array]) -> Callable[..., list[Any]]:
    """A transpose rule from one function of (cotangent, *operands) per operand."""

    def transpose(cotangent: Array, *operands: Any) -> list[Any]:
        return [
            unbroadcast(rule(cotangent, *operands), x.aval) if is_linear(x) else None
            for rule, x in zip(cotangents, operands)
        ]

    return transpose


def _known(factor: Any) -> Array:
    if is_linear(factor):
        raise TypeError("Only a linear function can be transposed, but this one multiplies or divides by its input.")
    return factor


add = Elementwise("add", NUMBERS, np.add, operator.add, partials=[_same, _same], transpose=_transposed(_same, _same))
add_any = Elementwise("add_any", NUMBERS, np.add, operator.add, partials=add.partials, transpose=add.transpose)
neg: Elementwise = Elementwise(
    "neg",
    NUMBERS,
    np.negative,
    operator.neg,
    partials=[lambda g, *_: neg(g)],
    transpose=_transposed(lambda ct, x: neg(ct)),
    flush=Flush.NEVER,  # It only turns a bit over.
)
sub = Elementwise(
    "sub",
    NUMBERS,
    np.subtract,
    operator.sub,
    partials=[_same, lambda g, *_: neg(g)],
    transpose=_transposed(_same, lambda ct, x, y: neg(ct)),
)
mul: Elementwise = Elementwise(
    "mul",
    NUMBERS,
    np.multiply,
    operator.mul,
    partials=[lambda g, out, x, y: mul(g, y), lambda g, out, x, y: mul(x, g)],
    transpose=_transposed(lambda ct, x, y: mul(ct, _known(y)), lambda ct, x, y: mul(_known(x), ct)),
)
fma = Elementwise(
    "fma",
    "f",
    lambda a, b, c: a.astype(np.float64) * b + c,
    ex.fma,
    is_exact=False,
    partials=[lambda g, out, a, b, c: mul(g, b), lambda g, out, a, b, c: mul(a, g), _same],
)


def _numpy_div(x: np.ndarray, y: np.ndarray) -> Any:
    if not dtypes.is_integer(x.dtype):
        return np.true_divide(x, y)
    return np.where(y == 0, np.array(-1).astype(x.dtype), (x - np.fmod(x, y)) // y)


def _safe_divisor(y: Expr) -> Expr:
    """Hardware traps on zero, and on the most negative integer over -1."""
    return ex.select(y.eq(0) | y.eq(-1) if y.dtype.kind == "i" else y.eq(0), 1, y)


def _divide(x: Any, y: Any) -> Any:
    if type(x) is Pair:
        return complex_divide(x, y)
    if x.dtype.kind == "f":
        return x / y
    quotient = x / _safe_divisor(y)
    return ex.select(y.eq(0), -1, ex.select(y.eq(-1), -x, quotient) if x.dtype.kind == "i" else quotient)


def _remainder(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind != "f":
        return ex.select(y.eq(0), x, x % _safe_divisor(y))
    return _float_remainder(x, y)


@ex.routine
def _float_remainder(x: Expr, y: Expr) -> Expr:
    # The fused step is exact while the quotient is a whole number that is at most one too large.
    a, b = abs(x), abs(y)
    quotient = ex.floor(a / b)
    rest = ex.fma(-quotient, b, a)
    rest = ex.select(rest < 0, ex.fma(1.0 - quotient, b, a), rest)
    ordinary = (quotient < 2.0 ** (np.finfo(x.dtype).nmant - 1)) & (b < np.inf)
    return ex.rarely(~ordinary, ex.copysign(rest, x), "fmod", x, y)


div: Elementwise = Elementwise(
    "div",
    NUMBERS,
    _numpy_div,
    _divide,
    cost=4,
    # Through the quotient, because y * y overflows long before the derivative does.
    partials=[lambda g, out, x, y: div(g, y), lambda g, out, x, y: mul(g, neg(div(out, y)))],
    transpose=_transposed(lambda ct, x, y: div(ct, _known(y)), lambda ct, x, y: _known(y)),
)
rem = Elementwise(
    "rem",
    REALS,
    in_single_precision(lambda x, y: np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "iu" else np.fmod(x, y)),
    _remainder,
    cost=12,
    partials=[_same, lambda g, out, x, y: mul(g, round_(div(sub(out, x), y), rounding_method=TO_NEAREST_EVEN))],
)


def _numpy_sign(x: np.ndarray) -> Any:
    return np.where(x == 0, x, np.sign(x))


def _sign(x: Any) -> Any:
    if type(x) is Pair:
        size = hypot(*x)
        return ex.select(size.eq(0), x, Pair(x.re / size, x.im / size))
    return ex.select(x > 0, 1, x if x.dtype.kind == "u" else ex.select(x < 0, -1, x))


def _abs_partial(g: Array, out: Array, x: Array) -> Array:
    if _is_complex(x):
        return real(mul(g, conj(sign(x))))
    return select(ge(x, 0), g, neg(g))


def _sign_partial(g: Array, out: Array, x: Array) -> Any:
    if not _is_complex(x):
        return zero_tangent(out)
    size = abs_(x)
    turn = div(imag(mul(g, conj(out))), select(eq(size, 0), 1, size))
    return mul(convert(turn, x.dtype), mul(out, 1j))


sign = Elementwise("sign", NUMBERS, _numpy_sign, _sign, partials=[_sign_partial], cost=4)
abs_ = Elementwise(
    "abs",
    "ifc",
    np.abs,
    lambda x: hypot(*x) if type(x) is Pair else abs(x),
    result=dtypes.to_real,
    partials=[_abs_partial],
)


def _share(x: Array, out: Array, other: Array) -> Array:
    """1 where `x` alone is the result, and a half at a tie."""
    return select(eq(x, out), select(eq(other, out), scalar_like(0.5, x.dtype), 1), 0)


def _lexically_less(x: Pair, y: Pair) -> Expr:
    return (x.re < y.re) | (x.re.eq(y.re) & (x.im < y.im))


def _extreme(name: str, evaluate: Any, element: Any, swap: bool) -> Elementwise:
    def either(x: Any, y: Any) -> Any:
        if type(x) is not Pair:
            return element(x, y)
        x_is_nan, y_is_nan = (ex.is_nan(z.re) | ex.is_nan(z.im) for z in (x, y))
        return ex.select(x_is_nan | (~y_is_nan & (_lexically_less(y, x) if swap else _lexically_less(x, y))), x, y)

    partials = [lambda g, out, x, y: mul(g, _share(x, out, y)), lambda g, out, x, y: mul(g, _share(y, out, x))]
    return Elementwise(name, "biufc", in_single_precision(evaluate), either, partials=partials, cost=2)


max_ = _extreme("max", np.maximum, ex.maximum, swap=True)
min_ = _extreme("min", np.minimum, ex.minimum, swap=False)
clamp = Elementwise(
    "clamp",
    "biuf",
    in_single_precision(lambda low, x, high: np.minimum(np.maximum(x, low), high)),
    lambda low, x, high: ex.minimum(ex.maximum(x, low), high),
    cost=3,
    partials=[
        lambda g, out, low, x, high: select(and_(gt(low, x), lt(low, high)), g, 0),
        lambda g, out, low, x, high: select(and_(gt(x, low), lt(x, high)), g, 0),
        lambda g, out, low, x, high: select(lt(high, max_(x, low)), g, 0),
    ],
)

AWAY_FROM_ZERO: int = 0
TO_NEAREST_EVEN: int = 1


def _numpy_round(x: np.ndarray, rounding_method: int) -> Any:
    if rounding_method == TO_NEAREST_EVEN:
        return np.rint(x)
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _round(x: Expr, rounding_method: int) -> Expr:
    if rounding_method == TO_NEAREST_EVEN:
        return ex.round_even(x)
    whole = ex.trunc(x)
    return ex.select(abs(x - whole) >= 0.5, whole + ex.copysign(1.0, x), whole)


floor = Elementwise("floor", "f", np.floor, ex.floor)
ceil = Elementwise("ceil", "f", np.ceil, ex.ceil)
round_: Elementwise = Elementwise("round", "f", in_single_precision(_numpy_round), _round)
is_finite = Elementwise("is_finite", "f", np.isfinite, lambda x: abs(x) < np.inf, result=lambda _: bool_)


def _sqrt(x: Any) -> Any:
    return complex_sqrt(x) if type(x) is Pair else ex.sqrt(x)


def _reciprocal(x: Any) -> Any:
    return _divide(Pair(ex.const(1, x.re.dtype), ex.const(0, x.re.dtype)), x) if type(x) is Pair else 1.0 / x


sqrt = Elementwise("sqrt", INEXACT, np.sqrt, _sqrt, cost=6, partials=[lambda g, out, x: mul(g, div(0.5, out))])
rsqrt = Elementwise(
    "rsqrt",
    INEXACT,
    in_single_precision(lambda x: 1 / np.sqrt(x)),
    lambda x: _reciprocal(_sqrt(x)),
    cost=10,
    partials=[lambda g, out, x: mul(g, mul(-0.5, div(out, x)))],
)


def _square_parts(re: Any, im: Any) -> tuple[Any, Any]:
    """Factored, so that parts of nearly one size do not cancel."""
    return (re - im) * (re + im), 2 * re * im


def _numpy_square(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.square(x)
    return np.stack(_square_parts(x.real, x.imag), -1).view(x.dtype)[..., 0]


def _compiled_square(x: Any) -> Any:
    return ex.Pair(*_square_parts(*x)) if type(x) is ex.Pair else x * x


square = Elementwise("square", NUMBERS, _numpy_square, _compiled_square, partials=[lambda g, out, x: mul(g, mul(2, x))])


def _by_squaring(x: Any, exponent: int) -> Any:
    result = None
    while exponent:
        if exponent & 1:
            result = x if result is None else result * x
        exponent >>= 1
        x = x * x if exponent else x
    return result


def _numpy_integer_pow(x: np.ndarray, y: int) -> Any:
    return np.ones_like(x) if y == 0 else _by_squaring(x, y) if y > 0 else 1 / _by_squaring(x, -y)


def _integer_pow(x: Any, y: int) -> Any:
    if y == 0:
        return Pair(ex.const(1, x.re.dtype), ex.const(0, x.re.dtype)) if type(x) is Pair else ex.const(1, x.dtype)
    return _by_squaring(x, y) if y > 0 else _reciprocal(_by_squaring(x, -y))


def _integer_pow_partial(g: Array, out: Array, x: Array, y: int) -> Any:
    if y in (0, 1):
        return g if y else zero_tangent(out)
    return mul(g, mul(y, x if y == 2 else integer_pow(x, y=y - 1)))


class _IntegerPow(Elementwise):
    def type_rule(self, *avals: Any, **params: Any) -> Any:
        if params["y"] < 0 and dtypes.is_integer(avals[0].dtype):
            raise type_error(self.name, f"cannot raise integers to the negative power {params['y']}. Use floats")
        return super().type_rule(*avals)


integer_pow = _IntegerPow(
    "integer_pow", NUMBERS, in_single_precision(_numpy_integer_pow), _integer_pow, partials=[_integer_pow_partial]
)

and_: Elementwise = Elementwise("and", BITS, np.bitwise_and, operator.and_)
or_ = Elementwise("or", BITS, np.bitwise_or, operator.or_)
xor = Elementwise("xor", BITS, np.bitwise_xor, operator.xor)
not_ = Elementwise("not", BITS, np.invert, operator.invert)


def _with_sign(dtype: DType, letter: str) -> np.dtype:
    return np.dtype(f"{letter}{dtype.itemsize}")


def _shift(name: str, shift: Callable[[Any, Any], Any], signedness: str) -> Elementwise:
    """A count at or past the width, or negative, shifts every bit out."""

    def evaluate(x: np.ndarray, count: np.ndarray) -> Any:
        seen_as, width = _with_sign(x.dtype, signedness), 8 * x.itemsize
        count = count.view(_with_sign(x.dtype, "u"))
        shifted = shift(x.view(seen_as), np.minimum(count, width - 1).astype(seen_as))
        return np.asarray(shifted if signedness == "i" else shifted * (count < width)).view(x.dtype)

    def element(x: Expr, count: Expr) -> Expr:
        seen_as, width = _with_sign(x.dtype, signedness), 8 * x.dtype.itemsize
        count = ex.cast(count, _with_sign(x.dtype, "u"))
        shifted = shift(ex.cast(x, seen_as), ex.cast(ex.minimum(count, width - 1), seen_as))
        return ex.cast(shifted if signedness == "i" else ex.select(count < width, shifted, 0), x.dtype)

    return Elementwise(name, "iu", evaluate, element)


shift_left = _shift("shift_left", operator.lshift, "u")
shift_right_logical = _shift("shift_right_logical", operator.rshift, "u")
shift_right_arithmetic = _shift("shift_right_arithmetic", operator.rshift, "i")


def _numpy_clz(x: np.ndarray) -> Any:
    smeared = x.view(_with_sign(x.dtype, "u"))
    for step in range((8 * x.itemsize).bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return np.bitwise_count(~smeared)


population_count = Elementwise(
    "population_count", "iu", lambda x: np.bitwise_count(x.view(_with_sign(x.dtype, "u"))), ex.count_ones, cost=4
)
clz = Elementwise("clz", "iu", _numpy_clz, ex.count_leading_zeros, cost=4)


def _equal(x: Any, y: Any) -> Expr:
    if type(x) is Words:
        return reduce(operator.and_, map(_equal, x, y))
    return x.re.eq(y.re) & x.im.eq(y.im) if type(x) is Pair else x.eq(y)


def _less(x: Any, y: Any) -> Expr:
    return _lexically_less(x, y) if type(x) is Pair else x < y


def _less_or_equal(x: Any, y: Any) -> Expr:
    return _lexically_less(x, y) | _equal(x, y) if type(x) is Pair else x <= y


def _comparison(name: str, evaluate: Any, element: Any, kinds: str = "biufc") -> Elementwise:
    return Elementwise(name, kinds, evaluate, element, result=lambda _: bool_)


eq = _comparison("eq", operator.eq, _equal, "biufck")
ne = _comparison("ne", operator.ne, lambda x, y: ~_equal(x, y) if isinstance(x, tuple) else x.ne(y), "biufck")
lt: Elementwise = _comparison("lt", np.less, _less)
le = _comparison("le", np.less_equal, _less_or_equal)
gt: Elementwise = _comparison("gt", np.greater, lambda x, y: _less(y, x))
ge = _comparison("ge", np.greater_equal, lambda x, y: _less_or_equal(y, x))


def _select_type(which: ShapedArray, *cases: ShapedArray) -> ShapedArray:
    check_kind("select_n's first argument", which.dtype, "biu")
    if not cases or (which.dtype == bool_ and len(cases) > 2):
        raise type_error("select_n", f"cannot choose among {len(cases)} cases with {which.dtype}")
    weak = all(case.weak_type for case in cases)
    return shaped(broadcast_shape("select_n", (which, *cases)), check_same_dtype("select_n", cases), weak)


def _numpy_select(which: np.ndarray, *cases: np.ndarray) -> Any:
    if which.dtype == bool_:
        return np.where(which, cases[-1], cases[0])
    return reduce(lambda chosen, n: np.where(which >= n, cases[n], chosen), range(len(cases)), cases[0])


def _select(which: Expr, *cases: Any) -> Any:
    if which.dtype == bool_:
        return ex.select(which, cases[-1], cases[0])
    reachable = range(1, min(len(cases), np.iinfo(which.dtype).max + 1))
    return reduce(lambda chosen, n: ex.select(which >= n, cases[n], chosen), reachable, cases[0])


def _select_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Any]:
    result = select_n.bind(*primals)
    if all(type(tangent) is Zero for tangent in tangents[1:]):
        return result, zero_tangent(result)
    cases = [scalar_like(0, result.dtype) if type(tangent) is Zero else tangent for tangent in tangents[1:]]
    return result, stretch(select_n.bind(primals[0], *cases), result.shape)


def _select_transpose(cotangent: Array, which: Array, *cases: Any) -> list[Any]:
    zero = scalar_like(0, cotangent.dtype)

    def only(n: int) -> Array:
        return select_n.bind(which, *(cotangent if n == other else zero for other in range(len(cases))))

    return [None, *(unbroadcast(only(n), case.aval) if is_linear(case) else None for n, case in enumerate(cases))]


select_n = Elementwise(
    "select_n", ANY, _numpy_select, type_rule=_select_type, jvp=_select_jvp, transpose=_select_transpose
)
select_n.form = add.form._replace(element=_select, computes=False)


def select(condition: Any, if_true: Any, if_false: Any) -> Array:
    """`where`, for operands of one dtype and compatible shapes."""
    return select_n.bind(condition, *alike((if_false, if_true)))


def _convert_type(x: ShapedArray, new_dtype: DType, weak_type: bool) -> ShapedArray:
    if x.dtype != new_dtype and (dtypes.kind(x.dtype) in "k0" or dtypes.kind(new_dtype) in "k0"):
        extended, other = (x.dtype, new_dtype) if dtypes.has_rules(x.dtype) else (new_dtype, x.dtype)
        if not dtypes.has_rules(extended) or dtypes.storage(extended) != other:
            raise ValueError(f"An array of {x.dtype} cannot be converted to {new_dtype}.")
    return shaped(x.shape, new_dtype, weak_type)


def _numpy_convert(x: np.ndarray, new_dtype: DType, weak_type: bool) -> Any:
    old, new = dtypes.kind(x.dtype), dtypes.kind(new_dtype)
    if old == "c" and new not in "cb":
        x, old = x.real, "f"
    if old == "f" and new in "iu":
        x, limits = x.astype(np.float32) if x.itemsize < 4 else x, dtypes.iinfo(new_dtype)
        inside = np.where(x <= limits.min, np.array(limits.min, new_dtype), np.where(x == x, x, 0).astype(new_dtype))
        return np.where(x >= float(limits.max + 1), np.array(limits.max, new_dtype), inside)
    if ex.is_opaque(x.dtype) and x.dtype != dtypes.storage(new_dtype):
        x = x.astype(np.float32 if old == "f" else np.int32)  # ml_dtypes has no direct casts among its own types.
    return x.astype(dtypes.storage(new_dtype), copy=False)


def _convert_partial(g: Array, out: Array, x: Array, new_dtype: DType, weak_type: bool) -> Any:
    return (
        convert(g, dtypes.tangent_dtype(new_dtype), weak_type) if dtypes.has_tangents(new_dtype) else zero_tangent(out)
    )


convert_element_type = Elementwise(
    "convert_element_type",
    ANY,
    _numpy_convert,
    lambda x, new_dtype, weak_type: ex.convert(x, new_dtype),
    type_rule=_convert_type,
    partials=[_convert_partial],
    transpose=lambda ct, x, new_dtype, weak_type: [convert(ct, x.aval.dtype, x.aval.weak_type)],
)


def convert(x: Any, dtype: DType, weak_type: bool = False) -> Array:
    """`x` as exactly this dtype. Concrete scalars convert at once, even under a trace."""
    if not isinstance(x, Array):
        # Straight to the target, so that no digit is lost to the 32-bit default on the way.
        plain = without_mask(x) if isinstance(x, (int, float, complex, np.generic, np.ndarray)) else None
        if plain is not None and dtypes.kind(plain.dtype) != "?":
            x = constant(plain, plain.dtype)
            return evaluate_on_host(convert_element_type, (x,), {"new_dtype": dtype, "weak_type": weak_type})
        x = as_array(x)
    aval = x.aval
    if aval.dtype == dtype and aval.weak_type == weak_type:
        return x
    params = {"new_dtype": dtype, "weak_type": weak_type}
    if type(x) is ConcreteArray and not aval.shape:
        return evaluate_on_host(convert_element_type, (x,), params)
    return state.trace.process(convert_element_type, (x,), params)


# Cotangents pair with tangents without conjugation, as in JAX, hence the signs on the imaginary parts.
real: Elementwise = Elementwise(
    "real",
    "c",
    np.real,
    lambda z: z.re,
    result=dtypes.to_real,
    partials=[lambda g, *_: real(g)],
    transpose=lambda ct, z: [complex_(ct, 0)],
)
imag: Elementwise = Elementwise(
    "imag",
    "c",
    np.imag,
    lambda z: z.im,
    result=dtypes.to_real,
    partials=[lambda g, *_: imag(g)],
    transpose=lambda ct, z: [complex_(0, neg(ct))],
)
conj: Elementwise = Elementwise(
    "conj",
    "c",
    np.conj,
    lambda z: Pair(z.re, -z.im),
    partials=[lambda g, *_: conj(g)],
    transpose=lambda ct, z: [conj(ct)],
)


def _numpy_complex(re: np.ndarray, im: np.ndarray) -> Any:
    result = np.empty(np.broadcast_shapes(re.shape, im.shape), dtypes.to_complex(re.dtype))
    result.real, result.imag = re, im
    return result


def _complex_dtype(part: DType) -> DType:
    if part.itemsize < 4:
        raise type_error("complex", f"takes float32 or float64 parts, but got {part}")
    return dtypes.to_complex(part)


complex_: Elementwise = Elementwise(
    "complex",
    "f",
    _numpy_complex,
    Pair,
    result=_complex_dtype,
    partials=[lambda g, *_: complex_(g, 0), lambda g, *_: complex_(0, g)],
    transpose=_transposed(lambda ct, *_: real(ct), lambda ct, *_: neg(imag(ct))),
)

stop_gradient = Elementwise("stop_gradient", ANY, lambda x: x, expand=lambda x: x, type_rule=lambda x: x)
