"""Scalar types such as `jnp.float32`, and the functions that ask about dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import DType
from jiffy._engine.core.array import Array
from jiffy.numpy._conversion import asarray


class ScalarType(type):
    """A class that stands for a dtype, equals NumPy's class for it, and makes arrays when it is called."""

    dtype: np.dtype

    @property
    def __numpy_dtype__(cls) -> np.dtype:
        return cls.dtype

    def __call__(cls, x: Any) -> Array:
        return asarray(x, dtype=cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.dtype.type)


@cache
def scalar_type(name: str) -> Any:
    """The scalar type for the dtype of this name."""
    doc = f"The {name} dtype. Calling it converts a value to an array of that dtype."
    return ScalarType(name, (), {"dtype": dtypes.named(name), "__module__": "jiffy.numpy", "__doc__": doc})


class _DTypeClass(type):
    def __call__(cls, dtype: Any, *args: Any, **kwargs: Any) -> DType:
        return np.dtype(dtype, *args, **kwargs) if args or kwargs else dtypes.to_dtype(dtype)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, np.dtype)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, np.dtype)

    def __getitem__(cls, parameter: Any) -> Any:
        return np.dtype[parameter]


class dtype(metaclass=_DTypeClass):
    """Stands in for `numpy.dtype`, and also knows names such as "bfloat16" before ml_dtypes has been imported."""


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether NumPy's casting rule allows one dtype to become another."""
    return bool(np.can_cast(dtypes.dtype_and_weakness(from_)[0], dtypes.to_dtype(to), casting))


def result_type(*args: Any) -> DType:
    """The dtype of an operation on these arrays, scalars or dtypes."""
    return dtypes.result_type(*args)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the first dtype is the second or falls under it."""
    return dtypes.issubdtype(arg1, arg2)


KINDS_BY_NAME = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a name such as "integral", a dtype, or a tuple of those."""
    dtype = dtypes.to_dtype(dtype)
    if isinstance(kind, tuple):
        return any([isdtype(dtype, each) for each in kind])
    if not isinstance(kind, str):
        return bool(dtype == dtypes.to_dtype(kind))
    if kind not in KINDS_BY_NAME:
        raise ValueError(f"{kind!r} is not a kind of dtype. The kinds are {', '.join(map(repr, KINDS_BY_NAME))}.")
    return dtypes.kind(dtype) in KINDS_BY_NAME[kind]


def isscalar(element: Any) -> bool:
    """Whether a value is a Python or NumPy scalar, or an array with no axes."""
    if hasattr(element, "__jax_array__"):
        element = element.__jax_array__()
    return bool(np.isscalar(element)) or (isinstance(element, (Array, np.ndarray)) and element.ndim == 0)


def iscomplexobj(x: Any) -> bool:
    """Whether a value has a complex dtype."""
    if x is None:
        return False
    has_dtype = hasattr(x, "dtype") or type(x) in dtypes.PYTHON_SCALARS
    return dtypes.kind(dtypes.dtype_and_weakness(x if has_dtype else asarray(x))[0]) == "c"


def isrealobj(x: Any) -> bool:
    """Whether a value has a dtype that is not complex."""
    return not iscomplexobj(x)
