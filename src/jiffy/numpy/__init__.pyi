# `__init__.py` reads these imports, and makes each when its name is first used.
# ruff: noqa: I001

import typing as _typing

from . import fft as fft, linalg as linalg
from ._arithmetic import (
    absolute as absolute,
    conjugate as conjugate,
    divmod as divmod,
    fabs as fabs,
    float_power as float_power,
    floor_divide as floor_divide,
    fmod as fmod,
    gcd as gcd,
    imag as imag,
    lcm as lcm,
    positive as positive,
    power as power,
    real as real,
    reciprocal as reciprocal,
    remainder as remainder,
    sign as sign,
    square as square,
    true_divide as true_divide,
)
from ._array_api import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__,
)
from ._bitwise import (
    bitwise_count as bitwise_count,
    invert as invert,
    left_shift as left_shift,
    logical_not as logical_not,
    right_shift as right_shift,
)
from ._comparison import (
    allclose as allclose,
    array_equal as array_equal,
    array_equiv as array_equiv,
    clip as clip,
    equal as equal,
    fmax as fmax,
    fmin as fmin,
    greater as greater,
    greater_equal as greater_equal,
    isclose as isclose,
    iscomplex as iscomplex,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    isneginf as isneginf,
    isposinf as isposinf,
    isreal as isreal,
    less as less,
    less_equal as less_equal,
    nan_to_num as nan_to_num,
    not_equal as not_equal,
    where as where,
)
from ._constants import (
    ComplexWarning as ComplexWarning,
    array_repr as array_repr,
    array_str as array_str,
    bool as bool,
    bool_ as bool_,
    cdouble as cdouble,
    character as character,
    complex128 as complex128,
    complex64 as complex64,
    complex_ as complex_,
    complexfloating as complexfloating,
    csingle as csingle,
    double as double,
    e as e,
    euler_gamma as euler_gamma,
    finfo as finfo,
    flexible as flexible,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    float_ as float_,
    floating as floating,
    generic as generic,
    get_printoptions as get_printoptions,
    iinfo as iinfo,
    inexact as inexact,
    inf as inf,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    int8 as int8,
    int_ as int_,
    integer as integer,
    iterable as iterable,
    nan as nan,
    ndarray as ndarray,
    newaxis as newaxis,
    number as number,
    object_ as object_,
    pi as pi,
    printoptions as printoptions,
    promote_types as promote_types,
    set_printoptions as set_printoptions,
    signedinteger as signedinteger,
    single as single,
    uint as uint,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    uint8 as uint8,
    unsignedinteger as unsignedinteger,
)
from ._conversion import (
    array as array,
    asarray as asarray,
    astype as astype,
    copy as copy,
    from_dlpack as from_dlpack,
    frombuffer as frombuffer,
    fromfile as fromfile,
    fromiter as fromiter,
    fromstring as fromstring,
)
from ._covariance import corrcoef as corrcoef, cov as cov
from ._creation import (
    empty as empty,
    empty_like as empty_like,
    fromfunction as fromfunction,
    full as full,
    full_like as full_like,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from ._cumulative import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
)
from ._dropped_spellings import DeviceArray as DeviceArray
from ._editing import (
    append as append,
    block as block,
    delete as delete,
    insert as insert,
    resize as resize,
    rot90 as rot90,
    trim_zeros as trim_zeros,
)
from ._einsum import einsum as einsum, einsum_path as einsum_path
from ._elementary import (
    angle as angle,
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctan2 as arctan2,
    arctanh as arctanh,
    cbrt as cbrt,
    cos as cos,
    cosh as cosh,
    deg2rad as deg2rad,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    hypot as hypot,
    log as log,
    log10 as log10,
    log1p as log1p,
    log2 as log2,
    rad2deg as rad2deg,
    sin as sin,
    sinc as sinc,
    sinh as sinh,
    sqrt as sqrt,
    tan as tan,
    tanh as tanh,
)
from ._files import load as load, save as save, savez as savez
from ._float_parts import (
    copysign as copysign,
    frexp as frexp,
    heaviside as heaviside,
    ldexp as ldexp,
    nextafter as nextafter,
    signbit as signbit,
    spacing as spacing,
)
from ._histograms import (
    bincount as bincount,
    histogram as histogram,
    histogram2d as histogram2d,
    histogram_bin_edges as histogram_bin_edges,
    histogramdd as histogramdd,
)
from ._index_grids import (
    c_ as c_,
    index_exp as index_exp,
    indices as indices,
    ix_ as ix_,
    mgrid as mgrid,
    ogrid as ogrid,
    r_ as r_,
    s_ as s_,
)
from ._index_lists import (
    diag_indices as diag_indices,
    diag_indices_from as diag_indices_from,
    mask_indices as mask_indices,
    ravel_multi_index as ravel_multi_index,
    tril_indices as tril_indices,
    tril_indices_from as tril_indices_from,
    triu_indices as triu_indices,
    triu_indices_from as triu_indices_from,
    unravel_index as unravel_index,
)
from ._joining import (
    array_split as array_split,
    column_stack as column_stack,
    concat as concat,
    concatenate as concatenate,
    dsplit as dsplit,
    dstack as dstack,
    hsplit as hsplit,
    hstack as hstack,
    repeat as repeat,
    split as split,
    stack as stack,
    tile as tile,
    unstack as unstack,
    vsplit as vsplit,
    vstack as vstack,
)
from ._mapping import apply_along_axis as apply_along_axis, apply_over_axes as apply_over_axes, vectorize as vectorize
from ._moments import average as average, mean as mean, std as std, var as var
from ._nan_reductions import (
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
)
from ._packing import packbits as packbits, unpackbits as unpackbits
from ._padding import pad as pad
from ._polynomials import (
    poly as poly,
    polyadd as polyadd,
    polyder as polyder,
    polydiv as polydiv,
    polyfit as polyfit,
    polyint as polyint,
    polymul as polymul,
    polysub as polysub,
    polyval as polyval,
    roots as roots,
    vander as vander,
)
from ._products import (
    cross as cross,
    dot as dot,
    inner as inner,
    kron as kron,
    matmul as matmul,
    matvec as matvec,
    outer as outer,
    tensordot as tensordot,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
from ._promotion import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
)
from ._quantiles import (
    median as median,
    nanmedian as nanmedian,
    nanpercentile as nanpercentile,
    nanquantile as nanquantile,
    percentile as percentile,
    quantile as quantile,
)
from ._ranges import arange as arange, geomspace as geomspace, linspace as linspace, logspace as logspace
from ._reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    max as max,
    min as min,
    minmax as minmax,
    prod as prod,
    ptp as ptp,
    sum as sum,
)
from ._rounding import ceil as ceil, floor as floor, modf as modf, rint as rint, round as round, trunc as trunc
from ._samples import (
    convolve as convolve,
    correlate as correlate,
    diff as diff,
    ediff1d as ediff1d,
    gradient as gradient,
    interp as interp,
    trapezoid as trapezoid,
    unwrap as unwrap,
)
from ._scalar_types import (
    can_cast as can_cast,
    dtype as dtype,
    iscomplexobj as iscomplexobj,
    isdtype as isdtype,
    isrealobj as isrealobj,
    isscalar as isscalar,
    issubdtype as issubdtype,
    result_type as result_type,
)
from ._searching import (
    argwhere as argwhere,
    digitize as digitize,
    flatnonzero as flatnonzero,
    nonzero as nonzero,
    searchsorted as searchsorted,
)
from ._second_names import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    amax as amax,
    amin as amin,
    around as around,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_not as bitwise_not,
    bitwise_right_shift as bitwise_right_shift,
    conj as conj,
    degrees as degrees,
    divide as divide,
    mod as mod,
    pow as pow,
    radians as radians,
)
from ._selecting import (
    choose as choose,
    compress as compress,
    extract as extract,
    fill_diagonal as fill_diagonal,
    piecewise as piecewise,
    place as place,
    put as put,
    put_along_axis as put_along_axis,
    select as select,
)
from ._sets import (
    intersect1d as intersect1d,
    isin as isin,
    setdiff1d as setdiff1d,
    setxor1d as setxor1d,
    union1d as union1d,
)
from ._shapes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    expand_dims as expand_dims,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    ndim as ndim,
    permute_dims as permute_dims,
    ravel as ravel,
    reshape as reshape,
    roll as roll,
    rollaxis as rollaxis,
    shape as shape,
    size as size,
    squeeze as squeeze,
    swapaxes as swapaxes,
    transpose as transpose,
)
from ._sorting import (
    argpartition as argpartition,
    argsort as argsort,
    lexsort as lexsort,
    partition as partition,
    sort as sort,
    sort_complex as sort_complex,
    top_k as top_k,
)
from ._take import take as take, take_along_axis as take_along_axis
from ._triangles import (
    diag as diag,
    diagflat as diagflat,
    diagonal as diagonal,
    eye as eye,
    identity as identity,
    trace as trace,
    tri as tri,
    tril as tril,
    triu as triu,
)
from ._ufunc import (
    add as add,
    bitwise_and as bitwise_and,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    frompyfunc as frompyfunc,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
    logical_and as logical_and,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    subtract as subtract,
    ufunc as ufunc,
)
from ._unique import (
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from ._windows import (
    bartlett as bartlett,
    blackman as blackman,
    hamming as hamming,
    hanning as hanning,
    i0 as i0,
    kaiser as kaiser,
)

# Those that the installed ml_dtypes has.
bfloat16: _typing.Any
float4_e2m1fn: _typing.Any
float6_e2m3fn: _typing.Any
float6_e3m2fn: _typing.Any
float8_e3m4: _typing.Any
float8_e4m3: _typing.Any
float8_e4m3b11fnuz: _typing.Any
float8_e4m3fn: _typing.Any
float8_e4m3fnuz: _typing.Any
float8_e5m2: _typing.Any
float8_e5m2fnuz: _typing.Any
float8_e8m0fnu: _typing.Any
int1: _typing.Any
int2: _typing.Any
int4: _typing.Any
uint1: _typing.Any
uint2: _typing.Any
uint4: _typing.Any
