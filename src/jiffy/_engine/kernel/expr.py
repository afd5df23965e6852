"""Scalar expressions: the value of one element, as a function of loop counters.

Back ends run them on scalars, vectors or GPU lanes. An expression's dtype is bool, an integer, float32 or float64: a
narrow float is a float32 that has been rounded, and a complex number is a `Pair`. Equal expressions are one object.
Python numbers take the dtype of the expression beside them. Nothing is reassociated or contracted: write `fma`.
"""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.base.dtypes import bool_, float32, float64, int64, uint16, uint32
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.index import Index, IndexAtom, IndexLike, LoopCounter, interned

E = TypeVar("E", bound="Expr")


def _operator(op: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: Expr, other: Any) -> Any:
        if type(other) is Pair:
            return NotImplemented
        other = other if isinstance(other, Expr) else const(other, self.dtype)
        return binary(op, other, self) if reflected else binary(op, self, other)

    return apply


class Expr:
    """`op` applied to `args`. `loops` has bit d set if the value changes with the loop at depth d.

    Integer `/` and `%` truncate and need a safe divisor; shifts need a count below the width; `>>` follows the
    signedness; comparisons with NaN are false, but for `ne`. Use `.eq` and `.ne`: `==` is identity.
    """

    __slots__ = ("op", "args", "dtype", "loops")
    loops: int
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to the reflected operator.

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: DType, loops: int = 0) -> None:
        for arg in args:
            loops |= arg.loops
        self.op, self.args, self.dtype, self.loops = op, args, dtype, loops

    __add__, __radd__ = _operator("add"), _operator("add")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __mod__ = _operator("rem")
    __and__, __rand__ = _operator("and"), _operator("and")
    __or__, __ror__ = _operator("or"), _operator("or")
    __xor__, __rxor__ = _operator("xor"), _operator("xor")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("lt", True), _operator("le", True)
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Expr:
        return node("neg", (self,), self.dtype) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Expr:
        return node("abs", (self,), self.dtype) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype == bool_ else -1)

    def __bool__(self) -> bool:
        raise TypeError("A kernel expression has no value yet: use select().")

    def __repr__(self) -> str:
        return f"{self.op}(...)"


class Const(Expr):
    """`is_given` says that it is a float which the program has, and not only one of a function's coefficients."""

    __slots__ = ("value", "is_given")

    def __init__(self, value: bool | int | float, dtype: DType) -> None:
        super().__init__("const", (), dtype)
        self.is_given = False
        self.value: Any = value


class Parameter(Expr):
    """An argument of a routine."""

    __slots__ = ("position",)

    def __init__(self, position: int, dtype: DType) -> None:
        super().__init__("parameter", (), dtype)
        self.position = position


class Indexed(Expr):
    """The value of the index `at`. The compiler's loads are a kind of this."""

    __slots__ = ("at",)

    def __init__(self, at: IndexLike, dtype: DType) -> None:
        super().__init__("index", (), dtype, at.loops if type(at) is Index else 0)
        self.at = at


class Fold(Expr):
    """Its term, or the product of its two factors, combined over loops of these `lengths` that start at `depth`."""

    __slots__ = ("combiner", "depth", "lengths")

    def __init__(self, args: tuple[Expr, ...], combiner: str, depth: int, lengths: Shape) -> None:
        super().__init__("fold", args, args[0].dtype)
        self.combiner, self.depth, self.lengths = combiner, depth, lengths
        self.loops &= (1 << depth) - 1


class RoutineCall(Expr):
    __slots__ = ("routine",)

    def __init__(self, routine: Routine, args: tuple[Expr, ...]) -> None:
        super().__init__("call", args, routine.results[0].dtype)
        self.routine = routine


class RoutineResult(Expr):
    """One of the results of a routine that has several."""

    __slots__ = ("position",)

    def __init__(self, call: RoutineCall, position: int) -> None:
        super().__init__("result", (call,), call.routine.results[position].dtype)
        self.position = position


class Rarely(Expr):
    """The second operand, except that where the first holds the exact float64 `function` of the rest is called."""

    __slots__ = ("function",)

    def __init__(self, function: str, args: tuple[Expr, ...]) -> None:
        super().__init__("rarely", args, args[1].dtype)
        self.function = function


class Computed(IndexAtom):
    """An integer expression as part of an index."""

    __slots__ = ("value",)

    def __init__(self, low: int, high: int, value: Expr) -> None:
        super().__init__(low, high, value.loops)
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


def unique(cls: Callable[..., E], *fields: Any) -> E:
    """The one expression of this class with these fields."""
    found = interned().get((cls, fields))
    if found is None:
        found = interned()[cls, fields] = cls(*fields)
    return found


node = partial(unique, Expr)


def const(value: Any, dtype: DType) -> Const:
    """A number of a register dtype. Integers wrap, so a bit pattern can be written as it reads."""
    kind = dtype.kind
    if kind == "f":
        value = ctypes.c_float(value).value if dtype.itemsize == 4 else float(value)
    elif kind == "b":
        value = bool(value)
    else:
        span = 1 << 8 * dtype.itemsize
        low = -span // 2 if kind == "i" else 0
        value = (int(value) - low) % span + low
    key = (dtype, value.hex() if kind == "f" else value)  # As text, 0.0 and -0.0 differ and NaN equals itself.
    found = interned().get(key)
    if found is None:
        found = interned()[key] = Const(value, dtype)
    return found


_COMPARISONS = {"lt": "__lt__", "le": "__le__", "eq": "__eq__", "ne": "__ne__"}
_FOLDED = {"add": "__add__", "sub": "__sub__", "mul": "__mul__", "and": "__and__", "or": "__or__", "xor": "__xor__"}


def _folded(value: Any, dtype: DType) -> Expr:
    """The result of arithmetic on constants, flushed as the processor would flush it."""
    result = const(value, dtype)
    is_subnormal = dtype.kind == "f" and abs(result.value) < np.finfo(dtype).tiny
    return const(math.copysign(0, value), dtype) if is_subnormal else result


def _of_indices(op: str, a: Expr, b: Expr) -> Expr | None:
    """Arithmetic on counters stays an index, with its bounds. So `x[arange(n) + 1]` is as regular as a slice."""
    i, j = (x.at if type(x) is Indexed else x.value if type(x) is Const else None for x in (a, b))
    if i is None or j is None:
        return None
    if op in ("lt", "le"):
        low, high = ix.bounds(j - i - (op == "lt"))
        return const(low >= 0, bool_) if low >= 0 or high < 0 else None
    if op not in ("add", "sub") and not (op == "mul" and int in (type(i), type(j))):
        return None
    result = getattr(operator, op)(i, j)
    return index_value(result, a.dtype) if max(map(abs, ix.bounds(result))) < 2**31 else None


def binary(op: str, a: Expr, b: Expr) -> Expr:
    dtype = a.dtype
    if dtype != b.dtype:
        raise TypeError(f"Kernel operation {op} mixes {dtype} and {b.dtype}.")
    if type(a) is Const and type(b) is Const and (op in _COMPARISONS or op in _FOLDED):
        value = getattr(a.value, _COMPARISONS.get(op) or _FOLDED[op])(b.value)
        return const(value, bool_) if op in _COMPARISONS else _folded(value, dtype)
    if type(a) is Const and type(b) is Const and op == "div" and dtype.kind == "f" and b.value:
        return _folded(a.value / b.value, dtype)
    if (type(a) is Indexed or type(b) is Indexed) and (known := _of_indices(op, a, b)) is not None:
        return known
    if op in _COMPARISONS:
        return node(op, (a, b), bool_)
    if type(a) is Const and op in ("add", "mul", "and", "or"):
        a, b = b, a
    if type(b) is Const:
        if b.value == 1 and (op in ("mul", "div") or (op == "and" and dtype == bool_)):
            return a
        if b.value == 0 and dtype.kind != "f" and op not in ("div", "rem"):
            return b if op in ("mul", "and") else a
    return node(op, (a, b), dtype)


def _alike(*values: Any) -> tuple[Expr, ...]:
    dtype = next(value.dtype for value in values if isinstance(value, Expr))
    return tuple([value if isinstance(value, Expr) else const(value, dtype) for value in values])


def select(condition: Expr, if_true: Any, if_false: Any) -> Any:
    """Both sides are computed, so both must be safe to compute."""
    if type(if_true) is Pair:
        return Pair(*(select(condition, a, b) for a, b in zip(if_true, if_false)))
    if type(if_true) is Words:
        return Words(select(condition, a, b) for a, b in zip(if_true, if_false))
    if_true, if_false = _alike(if_true, if_false)
    if type(condition) is Const:
        return if_true if condition.value else if_false
    if if_true is if_false:
        return if_true
    return node("select", (condition, if_true, if_false), if_true.dtype)


def fma(a: Any, b: Any, c: Any) -> Expr:
    """a * b + c, rounded once."""
    args = _alike(a, b, c)
    return node("fma", args, args[0].dtype) if args[0].dtype.kind == "f" else args[0] * args[1] + args[2]


def muladd(a: Any, b: Any, c: Any) -> Expr:
    """a * b + c: an `fma` if the processor has that, and otherwise a product and a sum."""
    args = _alike(a, b, c)
    return node("muladd", args, args[0].dtype) if args[0].dtype.kind == "f" else fma(*args)


def pair_products(a: Expr, b: Expr) -> Expr:
    """For words that each hold two int16, or two bfloat16: the product of the low ones plus that of the high ones."""
    return node("pair_products", (a, b), a.dtype)


def _unary(op: str) -> Callable[[Expr], Expr]:
    return lambda x: node(op, (x,), x.dtype)


sqrt, floor, ceil, trunc, round_even = map(_unary, ("sqrt", "floor", "ceil", "trunc", "round_even"))
count_ones, count_leading_zeros = _unary("count_ones"), _unary("count_leading_zeros")


def copysign(magnitude: Any, sign: Any) -> Expr:
    args = _alike(magnitude, sign)
    return node("copysign", args, args[0].dtype)


def is_nan(x: Expr) -> Expr:
    return x.ne(x)


def _extreme(a: Any, b: Any, beats: Callable[[Expr, Expr], Expr]) -> Expr:
    a, b = _alike(a, b)
    if type(b) is Const:
        a, b = b, a
    chosen = select(beats(a, b), a, b)  # One instruction on x86, and it gives b when either is NaN.
    return select(is_nan(a), a, chosen) if a.dtype.kind == "f" else chosen


def maximum(a: Any, b: Any) -> Expr:
    """NaN if either is."""
    return _extreme(a, b, lambda a, b: a > b)


def minimum(a: Any, b: Any) -> Expr:
    """NaN if either is."""
    return _extreme(a, b, lambda a, b: a < b)


def cast(x: Expr, dtype: DType) -> Expr:
    """Convert between register dtypes. A float that an integer dtype cannot hold gives an unspecified integer."""
    if x.dtype == dtype:
        return x
    if dtype == bool_:
        return x.ne(0)
    if type(x) is Const and (x.dtype.kind == "f") == (dtype.kind == "f"):
        return const(x.value, dtype)
    return node("cast", (x,), dtype)


def bitcast(x: Expr, dtype: DType) -> Expr:
    if x.op == "bitcast":
        x = x.args[0]
    if x.dtype.kind != "f" and dtype.kind != "f":
        return cast(x, dtype)
    return x if x.dtype == dtype else node("bitcast", (x,), dtype)


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function of expressions (to one, or to a tuple) as a unit that is generated once and called or inlined.

    Keyword arguments are Python constants, and part of the routine's identity.
    """

    @wraps(function)
    def call(*args: Expr, **options: Any) -> Any:
        key = (function, tuple(sorted(options.items())), tuple([arg.dtype for arg in args]))
        body = interned().get(key)
        if body is None:
            results = function(*(unique(Parameter, n, arg.dtype) for n, arg in enumerate(args)), **options)
            several = type(results) is tuple
            body = interned()[key] = Routine(
                function.__name__, options, key[2], results if several else (results,), several
            )
        called = unique(RoutineCall, body, args)
        if not body.several:
            return called
        return tuple([unique(RoutineResult, called, n) for n in range(len(body.results))])

    return call


class Routine:
    def __init__(self, name: str, options: dict[str, Any], dtypes: Any, results: Sequence[Expr], several: bool) -> None:
        self.name, self.options, self.parameter_dtypes = name, options, dtypes
        self.results, self.several = results, several
        self.cost: int = sum(e.routine.cost if type(e) is RoutineCall else 1 for e in walk(results) if e.args)


def rarely(condition: Expr, usual: Expr, function: str, *args: Expr) -> Expr:
    return unique(Rarely, function, (condition, usual, *args))


def walk(roots: Sequence[Any]) -> list[Expr]:
    """Every expression under the roots, those inside indices included, operands first."""
    order: list[Expr] = []
    seen: set[Any] = set()
    stack: list[tuple[Any, bool]] = [(root, False) for root in reversed(roots)]
    while stack:
        item, finished = stack.pop()
        if finished:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            if isinstance(item, Expr):
                stack.append((item, True))
                if item.args:
                    stack += [(arg, False) for arg in item.args if arg not in seen]
                elif isinstance(item, Indexed):
                    stack.append((item.at, False))
            elif type(item) is Index:
                inner: list[Any] = [term for term, _ in item.terms if type(term) is not LoopCounter]
                stack += [(term.value if type(term) is Computed else term.operand, False) for term in inner]
    return order


class Pair(NamedTuple):
    """A complex number."""

    re: Any
    im: Any

    def __add__(self, other: Any) -> Pair:
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Any) -> Pair:
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)


class Words(tuple[Expr, ...]):
    """The uint32 words of a key that is too wide for one integer. They are only moved, chosen among and compared."""


def is_opaque(dtype: DType) -> bool:
    """Whether kernels can only move elements of this dtype (the 8-bit floats and sub-byte integers)."""
    return dtypes.kind(dtype) in "iuf" and dtype.itemsize == 1 and dtype.kind not in "iu"


def memory_dtype(dtype: DType) -> DType:
    """The dtype of the words that a kernel loads and stores for elements of `dtype`."""
    if dtypes.is_wide_key(dtype):
        return uint32
    kind = dtypes.kind(dtype := dtypes.storage(dtype))
    if kind in "b0" or is_opaque(dtype):
        return dtypes.uint8
    return uint16 if kind == "f" and dtype.itemsize == 2 else dtypes.to_real(dtype)


def from_memory(word: Expr, dtype: DType) -> Expr:
    dtype = dtypes.storage(dtype)
    if dtype == bool_:
        return word.ne(0)
    if word.dtype != uint16 or dtype == uint16:
        return word
    return _half_to_float(word) if dtype == dtypes.float16 else bitcast(cast(word, uint32) << 16, float32)


def to_memory(x: Expr, dtype: DType) -> Expr:
    """The stored form of a value. Narrow floats round to nearest even, by integer operations that need no library."""
    dtype = dtypes.storage(dtype)
    if dtype == bool_:
        return cast(x, dtypes.uint8)
    if x.dtype.kind != "f" or dtype.itemsize != 2:
        return x
    if type(x) is RoutineCall and x.routine.name == "_half_to_float" and dtype == dtypes.float16:
        return x.args[0]
    return _float_to_half(x) if dtype == dtypes.float16 else _float_to_bfloat(x)


@routine
def _half_to_float(word: Expr) -> Expr:
    bits = cast(word, uint32)
    magnitude = bits & 0x7FFF
    normal = bitcast((magnitude << 13) + select(magnitude >= 0x7C00, const(0x70000000, uint32), 0x38000000), float32)
    subnormal = cast(bitcast(magnitude, dtypes.int32), float32) * 2.0**-24
    return bitcast(bitcast(select(magnitude < 0x400, subnormal, normal), uint32) | (bits & 0x8000) << 16, float32)


@routine
def _float_to_half(x: Expr) -> Expr:
    bits = bitcast(abs(x), uint32)
    normal = (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13
    subnormal = bitcast(abs(x) + 0.5, uint32) - 0x3F000000  # The sum's last place is the subnormals' spacing.
    finite = select(bits < 0x38800000, subnormal, minimum(normal, 0x7C00))
    return cast(select(is_nan(x), 0x7E00, finite) | bitcast(x, uint32) >> 16 & 0x8000, uint16)


@routine
def _float_to_bfloat(x: Expr) -> Expr:
    bits = bitcast(x, uint32)
    return cast(select(is_nan(x), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16, uint16)


def rounded(x: Any, dtype: DType) -> Any:
    """Round a float32 result to `dtype` if that is a narrow float."""
    return from_memory(to_memory(x, dtype), dtype) if dtypes.is_narrow_float(dtype) else x


def scalar(value: Any, dtype: DType) -> Any:
    """A constant element of an array of any dtype."""
    if dtypes.is_wide_key(dtype):
        return Words(const(word, uint32) for word in ((value,) * dtype.words if type(value) is int else value))
    kind = dtypes.kind(dtype := dtypes.storage(dtype))
    if kind == "c":
        return Pair(*(const(part, dtypes.to_real(dtype)) for part in (complex(value).real, complex(value).imag)))
    if kind == "0":
        return const(0, dtypes.uint8)
    if is_opaque(dtype):
        return const(np.array(value, dtype).view(np.uint8), dtypes.uint8)
    return const(value, float32 if dtypes.is_narrow_float(dtype) else dtype)


def convert(x: Any, dtype: DType) -> Any:
    """An element as an element of `dtype`, with JAX's values at the edges."""
    kind = dtypes.kind(dtype)
    if kind == "k":  # Only from the dtype that stores it.
        return x
    if kind == "c":
        part = dtypes.to_real(dtype)
        return Pair(cast(x.re, part), cast(x.im, part)) if type(x) is Pair else Pair(cast(x, part), const(0, part))
    if type(x) is Pair:
        return x.re.ne(0) | x.im.ne(0) if kind == "b" else convert(x.re, dtype)
    if kind in "iu" and x.dtype.kind == "f":
        limits = np.iinfo(dtype)
        inside = select(x <= float(limits.min), limits.min, select(is_nan(x), 0, cast(x, dtype)))
        return select(x >= float(limits.max + 1), limits.max, inside)
    if not dtypes.is_narrow_float(dtype):
        return cast(x, dtype)
    single = cast(x, float32)
    if x.dtype == float64 and dtype == dtypes.float16:
        # Rounding twice can land on the wrong side of a tie. Rounding to odd first cannot.
        back, bits = cast(single, float64), bitcast(single, uint32)
        toward_zero = select(abs(back) > abs(x), bits - 1, bits)
        single = bitcast(select(back.ne(x), toward_zero | 1, bits), float32)
    return rounded(single, dtype)


def index_value(index: IndexLike, dtype: DType = int64) -> Expr:
    """An index as an integer expression."""
    if type(index) is not Index:
        return const(index, dtype)
    # Vectors of 32-bit integers are twice as wide, and convert to floats in one instruction.
    fits = dtypes.int32 if max(-index.low, index.high) < 2**31 and dtype.itemsize <= 4 else int64
    return cast(unique(Indexed, index, fits), dtype)


def index_between(index: IndexLike, low: int, high: int) -> Expr:
    """Whether low <= index <= high."""
    least, most = ix.bounds(index)
    if most < low or least > high:
        return const(False, bool_)
    value = index_value(index, dtypes.int32 if max(-least, most, -low, high) < 2**31 else int64)
    return (value >= low if least < low else const(True, bool_)) & (value <= high if most > high else True)


def value_between(x: Expr, low: int, high: int) -> Expr:
    """Whether low <= x <= high, for an integer of any width."""
    limits = np.iinfo(x.dtype)
    if high < max(low, limits.min) or low > limits.max:
        return const(False, bool_)
    return (x >= low if low > limits.min else const(True, bool_)) & (x <= high if high < limits.max else True)


def clamped_index(x: Expr, high: int) -> IndexLike:
    """An integer expression of any width as an index, clamped to 0..high."""
    if type(x) is Const:
        return min(max(x.value, 0), high)
    if type(x) is Indexed:
        return ix.clamped(x.at, 0, high)
    if x.dtype.kind == "i":
        x = maximum(x, 0)
    return ix.atom(Computed, 0, high, minimum(x, high) if high < np.iinfo(x.dtype).max else x)
