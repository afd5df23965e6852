"""The scalar types, and what `jiffy.numpy` takes as it is from NumPy and from the engine."""

# ruff: noqa: F401

from numpy import (
    array_repr,
    array_str,
    character,
    complexfloating,
    e,
    euler_gamma,
    flexible,
    floating,
    generic,
    get_printoptions,
    inexact,
    inf,
    integer,
    iterable,
    nan,
    newaxis,
    number,
    object_,
    pi,
    printoptions,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from jiffy._engine.base.dtypes import finfo, iinfo, promote_types
from jiffy._engine.core.array import Array
from jiffy.numpy._scalar_types import scalar_type

ndarray = Array

bool = bool_ = scalar_type("bool")
int8, int16, int32, int64 = map(scalar_type, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(scalar_type, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(scalar_type, ("float16", "float32", "float64"))
complex64, complex128 = map(scalar_type, ("complex64", "complex128"))
int_, uint, float_, complex_ = int64, uint64, float64, complex128
single, double, csingle, cdouble = float32, float64, complex64, complex128
