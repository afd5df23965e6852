"""NumPy's functions, on immutable arrays that can be compiled, differentiated and mapped."""

# ruff: noqa: F401

import importlib as _importlib
import typing as _typing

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

from jiffy._engine.base.dtypes import ML_DTYPE_NAMES as _ML_DTYPE_NAMES
from jiffy._engine.base.dtypes import finfo, iinfo, promote_types
from jiffy._engine.base.dtypes import installed_ml_dtypes as _installed_ml_dtypes
from jiffy._engine.core.array import Array as _Array
from jiffy.numpy import _array_api, _extras, _methods
from jiffy.numpy._arithmetic import (
    absolute,
    conjugate,
    divmod,
    fabs,
    float_power,
    floor_divide,
    fmod,
    gcd,
    imag,
    lcm,
    positive,
    power,
    real,
    reciprocal,
    remainder,
    sign,
    square,
    true_divide,
)
from jiffy.numpy._bitwise import bitwise_count, invert, left_shift, logical_not, right_shift
from jiffy.numpy._comparison import (
    allclose,
    array_equal,
    array_equiv,
    clip,
    equal,
    fmax,
    fmin,
    greater,
    greater_equal,
    isclose,
    iscomplex,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    isreal,
    less,
    less_equal,
    nan_to_num,
    not_equal,
    where,
)
from jiffy.numpy._conversion import (
    array,
    asarray,
    astype,
    copy,
    from_dlpack,
    frombuffer,
    fromfile,
    fromiter,
    fromstring,
)
from jiffy.numpy._creation import (
    empty,
    empty_like,
    fromfunction,
    full,
    full_like,
    meshgrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from jiffy.numpy._cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum
from jiffy.numpy._einsum import einsum, einsum_path
from jiffy.numpy._elementary import (
    angle,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cbrt,
    cos,
    cosh,
    deg2rad,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    rad2deg,
    sin,
    sinc,
    sinh,
    sqrt,
    tan,
    tanh,
)
from jiffy.numpy._float_parts import copysign, frexp, heaviside, ldexp, nextafter, signbit, spacing
from jiffy.numpy._joining import (
    array_split,
    column_stack,
    concat,
    concatenate,
    dsplit,
    dstack,
    hsplit,
    hstack,
    repeat,
    split,
    stack,
    tile,
    unstack,
    vsplit,
    vstack,
)
from jiffy.numpy._moments import average, mean, std, var
from jiffy.numpy._nan_reductions import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from jiffy.numpy._products import cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat
from jiffy.numpy._promotion import broadcast_arrays, broadcast_shapes, broadcast_to
from jiffy.numpy._ranges import arange, geomspace, linspace, logspace
from jiffy.numpy._reductions import all, any, argmax, argmin, count_nonzero, max, min, prod, ptp, sum
from jiffy.numpy._rounding import ceil, floor, modf, rint, round, trunc
from jiffy.numpy._scalar_types import (
    can_cast,
    dtype,
    iscomplexobj,
    isdtype,
    isrealobj,
    isscalar,
    issubdtype,
    result_type,
)
from jiffy.numpy._scalar_types import scalar_type as _scalar_type
from jiffy.numpy._shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    expand_dims,
    flip,
    fliplr,
    flipud,
    matrix_transpose,
    moveaxis,
    ndim,
    permute_dims,
    ravel,
    reshape,
    roll,
    rollaxis,
    shape,
    size,
    squeeze,
    swapaxes,
    transpose,
)
from jiffy.numpy._take import take, take_along_axis
from jiffy.numpy._triangles import diag, diagflat, diagonal, eye, identity, trace, tri, tril, triu
from jiffy.numpy._ufunc import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    frompyfunc,
    logaddexp,
    logaddexp2,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    subtract,
    ufunc,
)

ndarray = DeviceArray = _Array

bool = bool_ = _scalar_type("bool")
int8, int16, int32, int64 = map(_scalar_type, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(_scalar_type, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(_scalar_type, ("float16", "float32", "float64"))
complex64, complex128 = map(_scalar_type, ("complex64", "complex128"))
int_, uint, float_, complex_ = int64, uint64, float64, complex128
single, double, csingle, cdouble = float32, float64, complex64, complex128

# Second names, most of them the Array API's.
abs, conj, divide, mod, pow = absolute, conjugate, true_divide, remainder, power
acos, acosh, asin, asinh, atan, atan2, atanh = arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh
amax, amin, around, degrees, radians = max, min, round, rad2deg, deg2rad
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift

__array_api_version__ = _array_api.VERSION
__array_namespace_info__ = _array_api.ArrayNamespaceInfo

_SUBMODULES = ("fft", "linalg")
_NAMES = frozenset((*(name for name in globals() if name[0] != "_"), *_extras.MODULE_OF, *_SUBMODULES))


def __getattr__(name: str) -> _typing.Any:
    """Load the names that would slow down the import."""
    value: _typing.Any
    if name == "__all__":
        value = sorted(_NAMES | _installed_ml_dtypes())
    elif name in _ML_DTYPE_NAMES and name in _installed_ml_dtypes():
        value = _scalar_type(name)
    elif name in _SUBMODULES:
        value = _importlib.import_module(f"jiffy.numpy.{name}")
    elif name in _extras.MODULE_OF:
        value = getattr(_importlib.import_module(f"jiffy.numpy.{_extras.MODULE_OF[name]}"), name)
    else:
        raise AttributeError(f"module 'jiffy.numpy' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_NAMES, *_installed_ml_dtypes()})
