"""The primitive operations, and structured control flow. Unlike `jiffy.numpy`, nothing here promotes dtypes."""

# ruff: noqa: F401

import typing as _typing

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes
from jiffy._engine.primitives.index_layout import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers
from jiffy.lax._arithmetic import (
    RoundingMethod,
    abs,
    add,
    bitcast_convert_type,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    ceil,
    clamp,
    clz,
    complex,
    conj,
    convert_element_type,
    div,
    dtype,
    eq,
    floor,
    ge,
    gt,
    imag,
    integer_pow,
    is_finite,
    le,
    lt,
    max,
    min,
    mul,
    mulhi,
    ne,
    neg,
    population_count,
    real,
    reciprocal,
    rem,
    round,
    rsqrt,
    select,
    select_n,
    shift_left,
    shift_right_arithmetic,
    shift_right_logical,
    sign,
    sqrt,
    square,
    stop_gradient,
    sub,
)
from jiffy.lax._indexing import (
    gather,
    index_take,
    scatter,
    scatter_add,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_sub,
)
from jiffy.lax._precision import AccuracyMode, DotAlgorithm, DotAlgorithmPreset, Precision, PrecisionLike, Tolerance
from jiffy.lax._products import DotDimensionNumbers, batch_matmul, dot, dot_general
from jiffy.lax._reductions import (
    argmax,
    argmin,
    reduce_and,
    reduce_max,
    reduce_min,
    reduce_or,
    reduce_prod,
    reduce_sum,
    reduce_xor,
)
from jiffy.lax._shapes import (
    broadcast,
    broadcast_in_dim,
    broadcast_like,
    broadcast_shapes,
    broadcast_to_rank,
    broadcasted_iota,
    collapse,
    concatenate,
    empty,
    expand_dims,
    full,
    full_like,
    iota,
    pad,
    reshape,
    rev,
    shape_as_value,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unstack,
)
from jiffy.lax._slicing import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    index_in_dim,
    slice,
    slice_in_dim,
)

_NAMES_BY_MODULE = {
    "lax._control_flow": "cond fori_loop optimization_barrier scan switch while_loop",
    "lax._elementary": (
        "acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e betainc cbrt cos cosh digamma erf erf_inv erfc "
        "exp exp2 expm1 igamma igamma_grad_a igammac lgamma log log1p logistic nextafter polygamma pow "
        "random_gamma_grad sin sinh tan tanh zeta"
    ),
    "lax._solves": "custom_linear_solve custom_root",
}
_load, __dir__ = _lazy_attributes(globals(), "linalg _primitives", _NAMES_BY_MODULE)


def __getattr__(name: str) -> _typing.Any:
    return _load("_primitives").find(name) if name.endswith("_p") else _load(name)
