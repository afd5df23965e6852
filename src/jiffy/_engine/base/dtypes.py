"""Element types: their kinds, the 32-bit defaults, weak types and promotion.

ml_dtypes is slow to import, so its types are known here by name until a program uses one.
"""

import importlib
import math
from functools import cache
from typing import Any

import numpy as np

from jiffy._engine.base.config import settings
from jiffy._engine.base.errors import TypePromotionError
from jiffy._engine.base.source import here, warn

DType = Any  # A `numpy.dtype` or an `ExtendedDType`.

bool_ = np.dtype(np.bool_)
int8, int16, int32, int64 = map(np.dtype, (np.int8, np.int16, np.int32, np.int64))
uint8, uint16, uint32, uint64 = map(np.dtype, (np.uint8, np.uint16, np.uint32, np.uint64))
float16, float32, float64 = map(np.dtype, (np.float16, np.float32, np.float64))
complex64, complex128 = map(np.dtype, (np.complex64, np.complex128))
float0 = np.dtype([("float0", np.void, 0)])  # The tangent type of integers: it holds nothing.

TINY_FLOAT_NAMES = (
    "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
)  # fmt: skip
TINY_INTEGER_NAMES = ("int1", "int2", "int4", "uint1", "uint2", "uint4")
ML_DTYPE_NAMES = frozenset(("bfloat16", *TINY_FLOAT_NAMES, *TINY_INTEGER_NAMES))

NUMPY_DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))

# Every dtype of numbers that arrays can hold. NumPy's `kind` would also pass long doubles and other packages' types.
_KINDS = {
    **{dtype.name: dtype.kind for dtype in NUMPY_DTYPES},
    **dict.fromkeys(("bfloat16", *TINY_FLOAT_NAMES), "f"),
    **{name: name[0] for name in TINY_INTEGER_NAMES},
}


class extended(np.generic):
    """The scalar type above every dtype that NumPy does not know."""


class prng_key(extended):
    """The scalar type of typed random keys."""


class ExtendedDType:
    """A dtype whose elements are opaque to NumPy, and are stored as `_storage`.

    A library's subclass has `_rules`, whose `physical_element_aval` names the real number that stores an element. With
    `tangent_dtype` there it has derivatives, and with `add` and `zero` it can be a tangent itself.
    """

    name: str
    type: Any
    _rules: Any
    kind = "V"

    @property
    def _storage(self) -> np.dtype:
        element = self._rules.physical_element_aval(self)
        if element.shape or kind(stored := to_dtype(element.dtype)) not in "iuf":
            raise NotImplementedError(f"{here()}: {self} must be stored as one integer or float, not as {element}.")
        return stored

    @property
    def itemsize(self) -> int:
        return self._storage.itemsize


class KeyDType(ExtendedDType):
    """The keys of one generator, each of which is some uint32 words.

    One or two words are stored as an integer (the first in the low half), so those keys move like any number. More are
    a record. `functions` are those of a user's generator: seed, split, random_bits and fold_in.
    """

    type = prng_key
    _storage: np.dtype = uint64

    def __init__(self, generator: str, tag: str, key_shape: tuple[int, ...], functions: tuple[Any, ...] = ()) -> None:
        self.generator, self.tag, self.key_shape, self.functions = generator, tag, key_shape, functions
        self.usual, self._hash = self, hash(generator)  # A pickle of JAX's gives a copy. Arrays have the `usual` one.
        self.name, self.words = f"key<{tag}>", math.prod(key_shape)
        record = [(f"word{n}", uint32) for n in range(self.words)]
        self._storage = {1: uint32, 2: uint64}.get(self.words) or np.dtype(record, align=True)

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeyDType) and self.usual is other.usual

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> Any:
        if self is key_dtype:
            return "key_dtype"
        return key_dtype_of, (self.generator, self.tag, self.key_shape, self.functions)


@cache
def key_dtype_of(generator: str, tag: str, key_shape: tuple[int, ...], functions: tuple[Any, ...], /) -> KeyDType:
    """The one dtype with these fields, so that `is` compares them."""
    return KeyDType(generator, tag, key_shape, functions)


KEY_DTYPES = {
    generator: key_dtype_of(generator, tag, (words,), ())
    for generator, tag, words in (
        ("threefry2x32", "fry", 2), ("threefry4x32", "fry4", 4), ("philox2x32", "phx2", 1), ("philox4x32", "phx4", 2),
        ("rbg", "rbg", 4), ("unsafe_rbg", "urbg", 4),
    )
}  # fmt: skip
key_dtype = KEY_DTYPES["threefry2x32"]


def is_key(dtype: DType) -> bool:
    return type(dtype) is KeyDType


def is_wide_key(dtype: DType) -> bool:
    """Whether an element is more words than one integer holds."""
    return type(dtype) is KeyDType and dtype.words > 2


def has_rules(dtype: DType) -> bool:
    """Whether it is a library's extended dtype."""
    return isinstance(dtype, ExtendedDType) and type(dtype) is not KeyDType


@cache
def installed_ml_dtypes() -> frozenset[str]:
    """The names that this release of ml_dtypes has. Asking imports it."""
    return ML_DTYPE_NAMES.intersection(dir(importlib.import_module("ml_dtypes")))


def named(name: str) -> np.dtype:
    """The dtype called `name`, importing ml_dtypes if it is one of theirs."""
    if name in ML_DTYPE_NAMES and name not in installed_ml_dtypes():
        raise TypeError(f"{here()}: the dtype {name} needs a newer release of ml_dtypes.")
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name) if name in ML_DTYPE_NAMES else name)


def to_dtype(spec: Any) -> DType:
    """Turn anything that names a dtype into that dtype, without narrowing it."""
    if isinstance(spec, (np.dtype, ExtendedDType)):
        return spec.usual if type(spec) is KeyDType else spec
    return named(spec) if isinstance(spec, str) else np.dtype(spec)


@cache
def kind(dtype: DType) -> str:
    """One of `b`, `i`, `u`, `f`, `c`; `k` for an extended dtype, `0` for float0 and `?` for what arrays cannot hold."""
    if isinstance(dtype, ExtendedDType):
        return "k"
    if dtype == float0:
        return "0"
    return _KINDS.get(dtype.name, "?")


def unsupported(dtype: DType) -> TypeError:
    return TypeError(
        f"{here()}: arrays hold numbers or booleans of the dtypes that jax.numpy names, and {dtype} is not one of them."
    )


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def is_integer(dtype: DType) -> bool:
    return kind(dtype) in "iu"


def is_narrow_float(dtype: DType) -> bool:
    """Whether arithmetic on this dtype is done in float32 and then rounded."""
    return kind(dtype) == "f" and dtype.itemsize < 4


def storage(dtype: DType) -> np.dtype:
    """The NumPy dtype that holds elements of `dtype` in memory."""
    return dtype._storage if isinstance(dtype, ExtendedDType) else dtype


_NARROWED: dict[DType, DType] = {int64: int32, uint64: uint32, float64: float32, complex128: complex64}


def narrow(dtype: DType) -> DType:
    """Apply the 32-bit default to a dtype, unless x64 is on."""
    return dtype if settings.enable_x64 else _NARROWED.get(dtype, dtype)


def index_dtype(*sizes: int) -> np.dtype:
    """The narrower of int32 and int64 that holds every position along these axes, and their sizes."""
    for size in sizes:  # One at a time, since the largest of symbolic sizes may not be known.
        if size >= 2**31 - 1:
            return int64
    return int32


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> DType:
    """The dtype that arrays really get when `dtype` is asked for: 64-bit types narrow unless x64 is on."""
    dtype = to_dtype(dtype)
    if isinstance(dtype, ExtendedDType):
        if not allow_extended_dtype:
            raise ValueError(f"{dtype} is an extended dtype. Pass allow_extended_dtype=True to accept it.")
        return dtype
    return narrow(dtype if dtype.isnative else dtype.newbyteorder("="))


def requested(spec: Any, function: str) -> DType:
    """Resolve a user's `dtype=` argument, warning if a 64-bit type that was asked for by name is narrowed."""
    asked = to_dtype(spec)
    if kind(asked) == "?":
        raise unsupported(asked)
    given = canonicalize_dtype(asked, allow_extended_dtype=True)
    if given.itemsize != asked.itemsize and not (isinstance(spec, type) and spec in PYTHON_SCALARS):
        warn(
            f"{function} was asked for {asked} and gives {given}, because 64-bit types are off. "
            "Turn them on with JAX_ENABLE_X64=1 or jax.config.update('jax_enable_x64', True)."
        )
    return given


PYTHON_SCALARS: dict[type, np.dtype] = {bool: bool_, int: int64, float: float64, complex: complex128}


def default_int() -> np.dtype:
    return int64 if settings.enable_x64 else int32


def default_uint() -> np.dtype:
    return uint64 if settings.enable_x64 else uint32


def default_float() -> np.dtype:
    return float64 if settings.enable_x64 else float32


def default_complex() -> np.dtype:
    return complex128 if settings.enable_x64 else complex64


def to_inexact(dtype: DType) -> DType:
    """The float type that functions such as `sin` use for this input type."""
    if kind(dtype) in "fc":
        return dtype
    return float64 if dtype.itemsize == 8 else float32


def to_complex(dtype: DType) -> np.dtype:
    return complex128 if to_inexact(dtype) in (float64, complex128) else complex64


def to_real(dtype: DType) -> DType:
    """The type of a complex type's parts. Other types are returned as they are."""
    return dtype if kind(dtype) != "c" else float32 if dtype == complex64 else float64


def tangent_dtype(dtype: DType) -> DType:
    if kind(dtype) in "fc":
        return dtype
    rule = getattr(dtype._rules, "tangent_dtype", None) if has_rules(dtype) else None
    return float0 if rule is None else to_dtype(rule(dtype))


def has_tangents(dtype: DType) -> bool:
    return kind(dtype) in "fc" or (has_rules(dtype) and tangent_dtype(dtype) != float0)


def dtype_and_weakness(value: Any) -> tuple[DType, bool]:
    """The dtype (not yet narrowed) of a value or of a dtype specifier, and whether it is weak."""
    aval = getattr(value, "aval", None)
    if aval is not None and not isinstance(value, type):
        return aval.dtype, aval.weak_type
    python_type = value if isinstance(value, type) else type(value)
    if python_type in PYTHON_SCALARS:
        return PYTHON_SCALARS[python_type], python_type is not bool
    if isinstance(value, (type, str, np.dtype, ExtendedDType)):
        return to_dtype(value), False
    if hasattr(value, "dtype"):
        return to_dtype(value.dtype), bool(getattr(value, "weak_type", False))
    if isinstance(value, (int, float, complex)):
        return np.asarray(value).dtype, False
    if hasattr(value, "__jax_array__"):
        return dtype_and_weakness(value.__jax_array__())
    raise TypeError(f"{value!r} is neither an array nor a dtype, so it has no dtype.")


# Each type's immediate successors. The starred ones are the weak types of Python scalars.
_PROMOTES_TO: dict[str, tuple[str, ...]] = {
    "bool": ("i*",),
    "i*": ("uint8", "int8", *TINY_INTEGER_NAMES),
    "uint8": ("int16", "uint16"),
    "uint16": ("int32", "uint32"),
    "uint32": ("int64", "uint64"),
    "uint64": ("f*",),
    "int8": ("int16",),
    "int16": ("int32",),
    "int32": ("int64",),
    "int64": ("f*",),
    "f*": ("bfloat16", "float16", "c*", *TINY_FLOAT_NAMES),
    "bfloat16": ("float32",),
    "float16": ("float32",),
    "float32": ("float64", "complex64"),
    "float64": ("complex128",),
    "c*": ("complex64",),
    "complex64": ("complex128",),
}
_WEAK_NODES = {"i": "i*", "u": "i*", "f": "f*", "c": "c*"}
_WEAK_DEFAULTS = {"i*": int64, "f*": float64, "c*": complex128}


@cache
def _at_or_above(node: str) -> frozenset[str]:
    return frozenset((node,)).union(*map(_at_or_above, _PROMOTES_TO.get(node, ())))


def _join(nodes: set[str], strict: bool) -> str:
    common = frozenset.intersection(*map(_at_or_above, nodes))
    least = [node for node in common if _at_or_above(node) == common]
    strong = nodes - _WEAK_DEFAULTS.keys()
    if least and not (strict and strong and strong != {least[0]}):
        return least[0]
    names = " and ".join(sorted(str(_WEAK_DEFAULTS.get(node, node)) for node in nodes))
    rules = "jax_numpy_dtype_promotion='strict'" if least else "the promotion rules"
    raise TypePromotionError(f"{names} have no implicit common dtype under {rules}. Convert one with .astype().")


class _NotNumbers(TypePromotionError, TypeError):
    """Arithmetic on a key is a TypeError, whatever the other operand is."""


@cache
def _promote(types: tuple[tuple[DType, bool], ...], rules: str) -> tuple[DType, bool]:
    distinct = {dtype for dtype, _ in types}
    all_weak = all(weak for _, weak in types)
    if len(set(types)) == 1:
        dtype = types[0][0]
    elif any(kind(dtype) in "k0?" for dtype in distinct):
        raise _NotNumbers(f"{' and '.join(sorted(map(str, distinct)))} have no common dtype.")
    elif all_weak:
        node = _join({dtype.name for dtype in distinct}, strict=False)
        dtype = _WEAK_DEFAULTS.get(node) or named(node)
    else:
        nodes = {_WEAK_NODES.get(kind(dtype), "bool") if weak else dtype.name for dtype, weak in types}
        node = _join(nodes, rules == "strict")
        return (_WEAK_DEFAULTS[node], True) if node in _WEAK_DEFAULTS else (named(node), False)
    if all_weak and kind(dtype) in "iufc":
        return (uint64 if kind(dtype) == "u" else _WEAK_DEFAULTS[_WEAK_NODES[kind(dtype)]]), True
    return dtype, False


def promote(*values: Any) -> tuple[DType, bool]:
    """The dtype and weakness that these values or dtypes combine to."""
    types = tuple([(narrow(dtype), weak) for dtype, weak in map(dtype_and_weakness, values)])
    dtype, weak = _promote(types, settings.numpy_dtype_promotion)
    return narrow(dtype), weak


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype of an operation on these values or dtypes."""
    if not args:
        raise ValueError("result_type needs at least one array or dtype.")
    dtype, weak = promote(*(float if arg is None else arg for arg in args))
    return (dtype, weak) if return_weak_type_flag else dtype


def promote_types(a: Any, b: Any) -> DType:
    """The smallest dtype that both `a` and `b` promote to."""
    types = tuple((to_dtype(x), isinstance(x, type) and x in (int, float, complex)) for x in (a, b))
    dtype = _promote(types, settings.numpy_dtype_promotion)[0]
    is_widened = dtype == int64 and all(each.itemsize < 8 for each, _ in types)  # uint32 with a signed integer.
    return narrow(dtype) if is_widened else dtype


_ABSTRACT_TYPES = (
    np.generic, np.number, np.inexact, np.floating, np.complexfloating, np.integer, np.signedinteger,
    np.unsignedinteger, np.flexible, np.character,
)  # fmt: skip
_ABSTRACT_PARENT = {"f": np.floating, "i": np.signedinteger, "u": np.unsignedinteger}


def _scalar_class(spec: Any) -> type:
    if isinstance(spec, type) and (spec in _ABSTRACT_TYPES or issubclass(spec, extended)):
        return spec
    return to_dtype(spec).type


def issubdtype(a: Any, b: Any) -> bool:
    """Whether dtype `a` is `b` or falls under it, with bfloat16, the tiny types and keys in their places."""
    child, parent = _scalar_class(a), _scalar_class(b)
    if child.__name__ in ML_DTYPE_NAMES and child is not parent:
        child = _ABSTRACT_PARENT[kind(np.dtype(child))]
    return issubclass(child, parent)


def _limits(function: str, spec: Any) -> Any:
    dtype = dtype_and_weakness(spec)[0]
    return getattr(importlib.import_module("ml_dtypes") if dtype.name in ML_DTYPE_NAMES else np, function)(dtype)


def finfo(dtype: Any) -> Any:
    """Machine limits of a floating-point type."""
    return _limits("finfo", dtype)


def iinfo(dtype: Any) -> Any:
    """Machine limits of an integer type."""
    return _limits("iinfo", dtype)


def lowest(dtype: DType) -> Any:
    """The identity of `max`."""
    return False if kind(dtype) == "b" else iinfo(dtype).min if is_integer(dtype) else -np.inf


def highest(dtype: DType) -> Any:
    """The identity of `min`. For a key, what sets all its bits."""
    if is_key(dtype):
        return 2**64 - 1 if dtype.words == 2 else 2**32 - 1
    return True if kind(dtype) == "b" else iinfo(dtype).max if is_integer(dtype) else np.inf


def short_name(dtype: DType) -> str:
    """`f32` for float32."""
    name = "float0" if kind(dtype) == "0" else dtype.name
    for long, short in (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        if name.startswith(long) and name != "float0":
            return short + name[len(long) :]
    return name
