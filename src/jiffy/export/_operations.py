"""The operations that an exported program is made of.

Stored files rest on this list. A name, its parameters and their meaning never change, and none is removed: when a
primitive changes, its `bind` and `take` here make up the difference. Any other primitive is stored as its expansion.

A file is not trusted. What a primitive's type rule does not check, the count of operands and the kinds of the
parameters do. `unique` and `repeats` only choose the precision of a sum, and every index is clamped or dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import dtypes
from jiffy._engine.core import Array, ConcreteArray, Primitive, shaped
from jiffy._engine.core.jaxpr import JaxprEqn
from jiffy._engine.primitives.basic import ciphers, cumulative, elementwise as el, families, reductions, threefry, views
from jiffy._engine.primitives.calls import control
from jiffy._engine.primitives.functions import elementary, log_sums, special
from jiffy._engine.primitives.indices import dynamic_slices, indexing, sorting
from jiffy._engine.primitives.indices.index_layout import (
    CLIP,
    FILL_OR_DROP,
    GatherDimensionNumbers,
    ScatterDimensionNumbers,
)
from jiffy._engine.primitives.linalg import lu, qr, spectral, triangular
from jiffy._engine.primitives.products import convolution, dot, fourier, windows
from jiffy.export import _control, _parameters as kinds
from jiffy.export._parameters import AXES, COUNT, OFFSET, SHAPE, SIZE, STEP, Kind, flag, optional, per_axis, several
from jiffy.lax._hints import platform_index, platform_index_p


class Operation(NamedTuple):
    name: str
    operands: int | None  # None if the type rule counts them.
    parameters: dict[str, Kind]
    bind: Callable[..., Any]  # From the operands and the stored parameters to the results.
    take: Callable[..., dict[str, Any]]  # From an equation and its parameters to the stored ones.


OPERATIONS: dict[str, Operation] = {}
STORED_AS: dict[Primitive, Operation] = {}


def _list(
    name: str, primitive: Primitive, operands: int | None, /, bind: Any = None, take: Any = None, **parameters: Kind
) -> None:
    operation = Operation(name, operands, parameters, bind or primitive.bind, take or (lambda eqn, **params: params))
    OPERATIONS[name] = STORED_AS[primitive] = operation


def _list_plain(module: Any, operands: int, names: str) -> None:
    for name in names.split():
        _list(name.rstrip("_"), getattr(module, name), operands)


_list_plain(el, 1, "neg sign abs_ floor ceil is_finite sqrt rsqrt square not_ population_count clz real imag conj")
_list_plain(el, 2, "add sub mul div rem max_ min_ and_ or_ xor eq ne lt le gt ge complex_")
_list_plain(el, 2, "shift_left shift_right_logical shift_right_arithmetic")
_list_plain(el, 3, "clamp fma")
_list_plain(elementary, 1, "exp exp2 expm1 log log1p logistic cbrt sech_squared")
_list_plain(elementary, 1, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh")
_list_plain(elementary, 2, "atan2 pow_")
_list_plain(special, 1, "erf erfc erfcx erf_inv lgamma digamma bessel_i0e bessel_i1e")
_list_plain(threefry, 2, "random_fold_in random_word")
_list_plain(threefry, 4, "threefry2x32")
_list_plain(ciphers, 3, "philox2x32")
_list_plain(ciphers, 6, "philox4x32")
_list_plain(ciphers, 8, "threefry4x32")
STORED_AS[el.add_any] = OPERATIONS["add"]
_list("select", el.select_n, None)
_list("barrier", control.optimization_barrier_p, None)
_list("integer_pow", el.integer_pow, 1, y=kinds.integer(-(2**63), 2**64))
_list(
    "round",
    el.round_,
    1,
    bind=lambda x, to_even: el.round_(x, rounding_method=el.TO_NEAREST_EVEN if to_even else el.AWAY_FROM_ZERO),
    take=lambda eqn, rounding_method: {"to_even": rounding_method == el.TO_NEAREST_EVEN},
    to_even=flag,
)
_list(
    "convert",
    el.convert_element_type,
    1,
    bind=lambda x, dtype: el.convert_element_type.bind(x, new_dtype=dtype, weak_type=False),
    take=lambda eqn, new_dtype, weak_type: {"dtype": new_dtype},
    dtype=kinds.dtype(el.ANY),
)
_list("bitcast", views.bitcast_convert_type_p, 1, new_dtype=kinds.dtype("iufk"))


def _size_as_value(size: Any, dtype: Any) -> Array:
    """As a Python integer would: one that fits in 32 bits wraps around in a narrower dtype."""
    if type(size) is int and dtypes.is_integer(dtype) and -(2**31) <= size < 2**31:
        return el.convert(size, dtype)
    return families.scalar_like(size, dtype, False)


def _broadcast(x: Array, shape: Any, broadcast_dimensions: Any) -> Array:
    if x.dtype == dtypes.float0:
        return families.zeros(shaped(shape, x.dtype))
    return views.broadcast_in_dim(x, shape, broadcast_dimensions)


_list(
    "size",
    families.size_p,
    0,
    bind=_size_as_value,
    take=lambda eqn, size, dtype, weak_type: {"size": size, "dtype": dtype},
    size=OFFSET,
    dtype=kinds.dtype("biufc"),
)
_list("iota", views.iota_p, 0, dtype=kinds.dtype("iufc"), shape=SHAPE, dimension=COUNT)
_list("broadcast", views.broadcast_in_dim_p, 1, bind=_broadcast, shape=SHAPE, broadcast_dimensions=AXES)
_list("reshape", views.reshape_p, 1, new_sizes=SHAPE)
_list("transpose", views.transpose_p, 1, permutation=AXES)
_list("reverse", views.rev_p, 1, dimensions=AXES)
_list(
    "slice",
    views.slice_p,
    1,
    bind=lambda x, start_indices, limit_indices, strides: views.slice_(x, start_indices, limit_indices, strides),
    start_indices=per_axis(SIZE),
    limit_indices=per_axis(SIZE),
    strides=optional(per_axis(STEP)),
)
_list("concatenate", views.concatenate_p, None, dimension=kinds.axis)
_list("pad", views.pad_p, 2, bind=views.pad, padding_config=per_axis(several(OFFSET, 3)))
_list("dynamic_slice", dynamic_slices.dynamic_slice_p, None, slice_sizes=SHAPE)
_list("dynamic_update_slice", dynamic_slices.dynamic_update_slice_p, None)

for _name in ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "reduce_xor"):
    _list(
        _name,
        getattr(reductions, _name),
        1,
        bind=getattr(reductions, _name),
        take=lambda eqn, axes: {"axes": tuple(sorted(axes))},
        axes=kinds.increasing_axes,
    )
for _name, _primitive in (("argmax", reductions.argmax_p), ("argmin", reductions.argmin_p)):
    _list(_name, _primitive, 1, axes=several(kinds.axis, 1), index_dtype=kinds.dtype("iu"))
for _name in ("cumsum", "cumprod", "cummax", "cummin"):
    _list(_name, getattr(cumulative, _name), 1, axis=kinds.axis, reverse=flag)
_list("cumlogsumexp", log_sums.cumlogsumexp, 1, axis=kinds.axis, reverse=flag)
_list(
    "sort",
    sorting.sort_p,
    None,
    bind=lambda *operands, axis, keys: sorting.sort_p.bind(*operands, dimension=axis, is_stable=True, num_keys=keys),
    take=lambda eqn, dimension, is_stable, num_keys: {"axis": dimension, "keys": num_keys},
    axis=kinds.axis,
    keys=lambda value, operands: kinds.integer(1, len(operands))(value, operands),
)
_list("top_k", sorting.top_k_p, 1, k=SIZE, axis=kinds.axis)


def _promises(unique: bool, repeats: int | None) -> dict[str, Any]:
    return {"unique_indices": unique} | ({} if repeats is None else {"repeats": repeats})


def _indexed(dimension_numbers: Any, unique_indices: bool, indices_are_sorted: bool, repeats: Any = None) -> Any:
    return {"axes": tuple(dimension_numbers), "unique": bool(unique_indices), "repeats": repeats}


def _bind_gather(x: Array, indices: Array, axes: Any, sizes: Any, fill: Any, **promises: Any) -> Array:
    mode, number = (CLIP, None) if fill is None else (FILL_OR_DROP, fill._value.item())
    return indexing.gather(x, indices, GatherDimensionNumbers(*axes), sizes, mode, number, **_promises(**promises))


def _take_gather(eqn: JaxprEqn, slice_sizes: Any, mode: Any, fill_value: Any, **params: Any) -> dict[str, Any]:
    aval, fill = shaped((), eqn.outvars[0].aval.dtype), None
    if mode is FILL_OR_DROP and aval.dtype != dtypes.float0:
        record = aval.storage if type(fill_value) is tuple else None  # A wide key's words.
        fill = ConcreteArray(aval, np.asarray(fill_value, record).astype(aval.storage))
    return _indexed(**params) | {"sizes": slice_sizes, "fill": fill}


def _list_scatter(name: str, scatter: indexing.Scatter) -> None:
    def bind(*operands: Array, axes: Any, clip: bool, **promises: Any) -> Array:
        numbers, mode = ScatterDimensionNumbers(*axes), CLIP if clip else FILL_OR_DROP
        return scatter(operands[0], operands[1], operands[2], numbers, mode, **_promises(**promises))

    def take(eqn: JaxprEqn, mode: Any, **params: Any) -> dict[str, Any]:
        return _indexed(**params) | {"clip": mode is CLIP}

    _list(name, scatter, 3, bind, take, clip=flag, **_INDEXED)


_INDEXED = {"axes": several(AXES, 5), "unique": flag, "repeats": optional(SIZE)}
_list("gather", indexing.gather_p, 2, _bind_gather, _take_gather, sizes=SHAPE, fill=optional(kinds.element), **_INDEXED)
for _name in ("scatter", "scatter_add", "scatter_sub", "scatter_mul", "scatter_min", "scatter_max"):
    _list_scatter(_name, getattr(indexing, f"{_name}_p"))


def _take_dot(eqn: JaxprEqn, dimension_numbers: Any, preferred_element_type: Any, tf32: bool = False) -> Any:
    return {"axes": dimension_numbers, "dtype": eqn.outvars[0].aval.dtype, "tf32": tf32}


def _bind_convolution(x: Array, kernel: Array, axes: Any, groups: Any, dtype: Any, tf32: bool, **geometry: Any) -> Any:
    numbers, counts = convolution.ConvDimensionNumbers(*axes), dict(zip(_GROUPS, groups))
    return convolution.Convolution(**geometry, dimension_numbers=numbers, **counts)(
        x, kernel, preferred_element_type=dtype, tf32=tf32
    )


def _take_convolution(
    eqn: JaxprEqn, dimension_numbers: Any, preferred_element_type: Any, widened_from: Any, **params: Any
) -> dict[str, Any]:
    groups = tuple([params.pop(name) for name in _GROUPS])
    return params | {"axes": tuple(dimension_numbers), "groups": groups, "dtype": preferred_element_type}


_GROUPS = "feature_group_count", "batch_group_count"
_list(
    "dot",
    dot.dot_general_p,
    2,
    bind=lambda x, y, axes, dtype, tf32: dot.dot_general(
        x, y, axes, None if dtype == x.dtype == y.dtype else dtype, tf32
    ),
    take=_take_dot,
    axes=several(several(AXES, 2), 2),
    dtype=kinds.dtype("biufc"),
    tf32=flag,
)
_list(
    "convolution",
    convolution.conv_general_dilated_p,
    2,
    bind=_bind_convolution,
    take=_take_convolution,
    window_strides=several(STEP),
    padding=several(several(OFFSET, 2)),
    lhs_dilation=several(STEP),
    rhs_dilation=several(STEP),
    axes=several(AXES, 3),
    groups=several(STEP, 2),
    dtype=optional(kinds.dtype("biufc")),
    tf32=flag,
)
_list("windows", windows.sliding_windows_p, 1, window=per_axis(SIZE), strides=per_axis(STEP), dilation=per_axis(STEP))
for _name in ("reduce_window_sum", "reduce_window_max", "reduce_window_min"):
    _list(
        _name,
        getattr(windows, _name),
        1,
        window_dimensions=per_axis(STEP),
        window_strides=per_axis(STEP),
        padding=per_axis(several(OFFSET, 2)),
        base_dilation=per_axis(STEP),
        window_dilation=per_axis(STEP),
    )
_list(
    "fft",
    fourier.fft_p,
    1,
    bind=lambda x, kind, lengths: fourier.fft(x, fourier.FftType[kind.upper()], lengths),
    take=lambda eqn, fft_type, fft_lengths: {"kind": fft_type.name.lower(), "lengths": fft_lengths},
    kind=kinds.one_of("fft", "ifft", "rfft", "irfft"),
    lengths=SHAPE,
)


def _list_matrix(module: Any, name: str, flags: str = "", **parameters: Kind) -> None:
    primitive = getattr(module, f"{name}_p")
    _list(name, primitive, len(primitive.ranks), **dict.fromkeys(flags.split(), flag), **parameters)


_list_matrix(lu, "getrf")
_list_matrix(lu, "swap_rows", "reverse")
_list_matrix(lu, "lu_solve", "transpose")
_list_matrix(qr, "qr", "pivoting full_matrices")
_list_matrix(qr, "geqrf", "pivoting")
_list_matrix(qr, "householder_product")
_list_matrix(qr, "ormqr", "left transpose")
_list_matrix(spectral, "eigh", "lower compute_vectors")
_list_matrix(spectral, "eigh_tridiagonal", "compute_vectors")
_list_matrix(spectral, "svd", "full_matrices compute_uv", driver=kinds.one_of("gesdd", "gesvd"))
_list_matrix(spectral, "eig", "left right vector_derivatives")
_list_matrix(spectral, "schur", "compute_vectors")
_list_matrix(spectral, "hessenberg")
_list_matrix(spectral, "tridiagonal", "lower")
_list_matrix(triangular, "triangular_solve", "left_side lower transpose_a conjugate_a unit_diagonal")
_list_matrix(triangular, "cholesky", "symmetrize")
_list_matrix(triangular, "cholesky_update")
_list_matrix(triangular, "tridiagonal_solve", "perturb_singular")


def _take_scan(eqn: JaxprEqn, jaxpr: Any, length: int, reverse: bool, num_consts: int, num_carry: int) -> Any:
    return {"body": jaxpr, "length": length, "reverse": reverse, "constants": num_consts, "carries": num_carry}


def _take_while(eqn: JaxprEqn, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> Any:
    return {"test": cond_jaxpr, "body": body_jaxpr, "test_constants": cond_nconsts, "body_constants": body_nconsts}


_SCAN = {"body": kinds.program, "length": SIZE, "reverse": flag, "constants": COUNT, "carries": COUNT}
_WHILE = {"test": kinds.program, "body": kinds.program, "test_constants": COUNT, "body_constants": COUNT}
_list("scan", control.scan_p, None, _control.scan, _take_scan, **_SCAN)
_list("while", control.while_p, None, _control.while_, _take_while, **_WHILE)
_list("switch", control.cond_p, None, _control.switch, branches=several(kinds.program))
_list("platform_index", platform_index_p, 0, platform_index, platforms=several(kinds.text))
