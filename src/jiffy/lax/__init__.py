"""The primitive operations, and structured control flow. Unlike `jiffy.numpy`, nothing here promotes dtypes."""

# ruff: noqa: F401

import typing as _typing

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes
from jiffy._engine.primitives.indices.index_layout import (
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
)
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
from jiffy.lax._cumulative import cummax, cummin, cumprod, cumsum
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
from jiffy.lax._precision import DotAlgorithm, DotAlgorithmPreset, Precision, PrecisionLike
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
from jiffy.lax._sorting import approx_max_k, approx_min_k, sort, sort_key_val, top_k

_NAMES_BY_MODULE = {
    "lax._collectives": (
        "all_gather all_to_all axis_index axis_size pbroadcast pcast pmax pmean pmin ppermute pshuffle psum "
        "psum_scatter pswapaxes"
    ),
    "lax._control_flow": "cond fori_loop optimization_barrier scan switch while_loop",
    "lax._convolution": (
        "ConvDimensionNumbers ConvGeneralDilatedDimensionNumbers conv conv_dimension_numbers conv_general_dilated "
        "conv_general_dilated_local conv_general_dilated_patches conv_general_permutations conv_general_shape_tuple "
        "conv_shape_tuple conv_transpose conv_transpose_shape_tuple conv_with_general_padding"
    ),
    "lax._custom_reductions": "padtype_to_pads reduce reduce_window reduce_window_shape_tuple",
    "lax._elementary": (
        "AccuracyMode Tolerance acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e betainc cbrt cos cosh "
        "digamma erf erf_inv erfc exp exp2 expm1 igamma igamma_grad_a igammac lgamma log log1p logistic nextafter "
        "polygamma pow random_gamma_grad sin sinh tan tanh zeta"
    ),
    "lax._fft": "FftType fft",
    "lax._hints": "composite platform_dependent stage with_sharding_constraint",
    "lax._ragged": "RaggedDotDimensionNumbers ragged_dot ragged_dot_general scaled_dot",
    "lax._rounding": "reduce_precision",
    "lax._scans": "associative_scan cumlogsumexp map",
    "lax._scatter_apply": "scatter_apply",
    "lax._solves": "custom_linear_solve custom_root",
}
_load, __dir__ = _lazy_attributes(globals(), "linalg _primitives", _NAMES_BY_MODULE)


def __getattr__(name: str) -> _typing.Any:
    return _load("_primitives").find(name) if name.endswith("_p") else _load(name)
