"""Elementwise primitives: as StableHLO's own operation if there is one, and otherwise from their kernel expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.backends.xla.stablehlo import syntax
from jiffy._engine.backends.xla.stablehlo.writing import emit, retyped
from jiffy._engine.base import DType, dtypes
from jiffy._engine.core import Array, Params, Primitive, ShapedArray
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Rule
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Const, Expr, Pair, Parameter, Rarely, RoutineCall, RoutineResult
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import stretch
from jiffy._engine.primitives.functions import elementary


def widened(dtype: DType) -> DType:
    """The dtype in which jiffy computes with elements of this one."""
    return dtypes.float32 if dtypes.is_narrow_float(dtype) else dtypes.int32 if ex.is_opaque(dtype) else dtype


def _same_as(op: str, kinds: str, **fields: Any) -> Rule:
    def rule(out: ShapedArray, *args: Array) -> Any:
        if dtypes.kind(args[0].dtype) not in kinds:
            return NotImplemented
        return emit(op, [stretch(x, out.shape) for x in args], out, **fields)

    return rule


def _comparison(direction: str, kinds: str) -> Rule:
    return _same_as("compare", kinds, comparison_direction=syntax.choice("comparison_direction", direction))


def _select(out: ShapedArray, which: Array, *cases: Array) -> Array:
    chosen = stretch(cases[0], out.shape)
    is_boolean = which.dtype == dtypes.bool_
    for n, case in enumerate(cases[1 : dtypes.highest(which.dtype) + 1], 1):
        reached = stretch(which if is_boolean else el.ge(which, n), out.shape)
        chosen = emit("select", [reached, stretch(case, out.shape), chosen], out)
    return chosen


def _convert(out: ShapedArray, x: Array, new_dtype: DType, weak_type: bool) -> Array:
    if x.dtype == new_dtype:
        return x
    if new_dtype == dtypes.bool_:
        return el.ne(x, 0)
    if dtypes.kind(x.dtype) == "c" and dtypes.kind(new_dtype) != "c":
        return el.convert(el.real(x), new_dtype)
    return emit("convert", [x], out)


def _round(out: ShapedArray, x: Array, rounding_method: int) -> Array:
    return emit("round_nearest_even" if rounding_method == el.TO_NEAREST_EVEN else "round_nearest_afz", [x], out)


def _bits(x: Array) -> Array:
    return views.bitcast(x, np.dtype(f"u{x.itemsize}"))


def _copysign(magnitude: Array, sign: Array) -> Array:
    sign_bit = el.and_(_bits(sign), 1 << 8 * sign.itemsize - 1)
    return views.bitcast(el.or_(_bits(el.abs_(magnitude)), sign_bit), sign.dtype)


def _pow(out: ShapedArray, x: Array, y: Array) -> Any:
    if dtypes.kind(x.dtype) == "c" or not dtypes.is_integer(y.dtype):
        return _same_as("power", "f")(out, x, y)
    # The sign comes from the integer, which as a float may have lost its last bit.
    x = el.convert(x, widened(x.dtype))
    size = elementary.pow_(el.abs_(x), el.convert(y, x.dtype))
    return el.convert(el.select(el.eq(el.and_(y, 1), 1), _copysign(size, x), size), out.dtype)


def _fma(out: ShapedArray, *args: Array) -> Array:
    """StableHLO has no fused form. Products of halves are exact, so a sum that cancels still keeps its digits."""
    a, b, c = (el.convert(x, widened(x.dtype)) for x in args)
    mask = 2 ** (8 * a.itemsize) - 2 ** (np.finfo(a.dtype).nmant // 2 + 1)
    a_high, b_high = (views.bitcast(el.and_(_bits(x), mask), x.dtype) for x in (a, b))
    a_low, b_low = el.sub(a, a_high), el.sub(b, b_high)
    total = c
    for left, right in ((a_high, b_high), (a_high, b_low), (a_low, b_high), (a_low, b_low)):
        total = el.add(total, el.mul(left, right))
    return el.convert(el.select(el.is_finite(total), total, el.add(el.mul(a, b), c)), out.dtype)


_FUNCTIONS = {
    elementary.exp: "exponential",
    elementary.expm1: "exponential_minus_one",
    elementary.log: "log",
    elementary.log1p: "log_plus_one",
    elementary.tanh: "tanh",
    elementary.logistic: "logistic",
    elementary.sin: "sine",
    elementary.cos: "cosine",
    elementary.tan: "tan",
    elementary.atan2: "atan2",
    elementary.cbrt: "cbrt",
}

RULES: dict[Primitive, Rule] = {
    **{primitive: _same_as(op, "f") for primitive, op in _FUNCTIONS.items()},
    **{p: _same_as(p.name, "biu") for p in (el.and_, el.or_, el.xor, el.not_)},
    **{p: _same_as(p.name, "iu") for p in (el.shift_left, el.shift_right_logical, el.shift_right_arithmetic)},
    **{p: _same_as(p.name, "f") for p in (el.floor, el.ceil, el.is_finite, el.sqrt, el.rsqrt)},
    **{p: _same_as(p.name, "fc") for p in (el.real, el.imag, el.complex_)},
    **{p: _same_as(p.name, "if") for p in (el.abs_, el.sign)},
    **{p: _comparison(p.name.upper(), "biufck") for p in (el.eq, el.ne)},
    **{p: _comparison(p.name.upper(), "biuf") for p in (el.lt, el.le, el.gt, el.ge)},
    el.add: _same_as("add", el.NUMBERS),
    el.add_any: _same_as("add", el.NUMBERS),
    el.sub: _same_as("subtract", el.NUMBERS),
    el.mul: _same_as("multiply", el.NUMBERS),
    el.div: _same_as("divide", el.NUMBERS),
    el.neg: _same_as("negate", el.NUMBERS),
    el.rem: _same_as("remainder", el.REALS),
    el.max_: _same_as("maximum", "biuf"),
    el.min_: _same_as("minimum", "biuf"),
    el.clamp: lambda out, low, x, high: el.min_(el.max_(x, low), high),
    el.population_count: _same_as("popcnt", "iu"),
    el.clz: _same_as("count_leading_zeros", "iu"),
    el.select_n: _select,
    el.convert_element_type: _convert,
    el.round_: _round,
    el.fma: _fma,
    elementary.pow_: _pow,
}

_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{p.name: p for p in (el.add, el.sub, el.mul, el.div, el.rem, el.neg, el.abs_, el.sqrt, el.floor, el.ceil)},
    **{p.name: p for p in (el.and_, el.or_, el.xor, el.lt, el.le, el.eq, el.ne)},
    "shl": el.shift_left,
    "shr": lambda x, count: (el.shift_right_arithmetic if x.dtype.kind == "i" else el.shift_right_logical)(x, count),
    "select": el.select,
    **dict.fromkeys(("fma", "muladd"), lambda a, b, c: el.add(el.mul(a, b), c)),
    "trunc": lambda x: el.select(el.lt(x, 0), el.ceil(x), el.floor(x)),
    "round_even": lambda x: el.round_(x, rounding_method=el.TO_NEAREST_EVEN),
    "count_ones": el.population_count,
    "count_leading_zeros": el.clz,
    "copysign": _copysign,
}
# Routines, and functions of the C library, that are left to XLA.
_BUILT_IN: dict[str, Callable[..., Array]] = {primitive.name: primitive for primitive in _FUNCTIONS} | {"fmod": el.rem}
_ARITHMETIC = frozenset(("add", "sub", "mul", "div", "fma", "muladd"))


def _fenced(x: Array) -> Array:
    """The same number, which XLA will not look through."""
    limits = np.finfo(x.dtype)
    return emit(
        "reduce_precision", [x], x.aval, exponent_bits=f"{limits.nexp} : i32", mantissa_bits=f"{limits.nmant} : i32"
    )


def _operands(expr: Expr, values: dict[Expr, Any]) -> list[Any]:
    """XLA would turn (x + a) - a into x, where a kernel means to round x, and x / a / b into x / (a * b)."""
    regroups = expr.op == "div" or (expr.op in _ARITHMETIC and any([type(arg) is Const for arg in expr.args]))
    if not regroups or expr.dtype.kind != "f":
        return [values[arg] for arg in expr.args]
    return [_fenced(values[arg]) if arg.op in _ARITHMETIC else values[arg] for arg in expr.args]


def _on_arrays(roots: Sequence[Expr], parameters: Sequence[Array]) -> list[Array]:
    values: dict[Expr, Any] = {}
    for expr in ex.walk(roots):
        op, args = expr.op, _operands(expr, values)
        value: Any
        if type(expr) is Const:
            value = constant(expr.value, expr.dtype)
        elif type(expr) is Parameter:
            value = parameters[expr.position]
        elif op in ("cast", "bitcast"):
            value = (el.convert if op == "cast" else views.bitcast)(args[0], expr.dtype)
        elif type(expr) is RoutineCall and expr.routine.several:
            value = _on_arrays(expr.routine.results, args)
        elif type(expr) is RoutineCall:
            built_in = None if expr.routine.options else _BUILT_IN.get(expr.routine.name)
            value = built_in(*args) if built_in else _on_arrays(expr.routine.results, args)[0]
        elif type(expr) is RoutineResult:
            value = args[0][expr.position]
        elif type(expr) is Rarely:
            value = el.select(args[0], _BUILT_IN[expr.function](*args[2:]), args[1])
        else:
            value = _OPERATIONS[op](*args)
        values[expr] = value
    return [values[root] for root in roots]


def from_kernel(element: Rule, avals: Sequence[ShapedArray], args: Sequence[Array], params: Params) -> list[Array]:
    """Do to whole arrays what a `Pointwise` kernel does to one element."""
    parameters: list[Array] = []

    def parameter(x: Array) -> Expr:
        parameters.append(x)
        return ex.unique(Parameter, len(parameters) - 1, x.dtype)

    def operand(x: Array) -> Any:
        if dtypes.kind(x.dtype) == "c":
            return Pair(parameter(el.real(x)), parameter(el.imag(x)))
        return parameter(el.convert(retyped(x, x.aval.update(dtype=x.aval.storage)), widened(x.aval.storage)))

    elements = element(*map(operand, args), **params)
    results = [x if type(x) is Pair else (x,) for x in (elements if type(elements) is tuple else (elements,))]
    parts = iter(_on_arrays([part for result in results for part in result], parameters))
    wholes = [el.complex_(next(parts), next(parts)) if type(result) is Pair else next(parts) for result in results]
    return [stretch(el.convert(x, aval.storage), aval.shape) for x, aval in zip(wholes, avals)]
