"""The checks and conversions that every sampler makes of its shape, dtype and parameters."""

from __future__ import annotations

from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.dtypes import PYTHON_SCALARS, DType
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.numpy._promotion import broadcast_shapes, common_shape, promote_dtypes_inexact, widened, with_rank

_KIND_NAMES = {"f": "a float", "fc": "a float or complex", "iu": "an integer", "u": "an unsigned"}


def result_dtype(function: str, spec: Any, kinds: str = "f", error: type[Exception] = ValueError) -> DType:
    """The dtype to sample in: the one asked for, which must be of these kinds, or the default."""
    if spec is None:
        return {"f": dtypes.default_float, "i": dtypes.default_int, "u": dtypes.default_uint}[kinds[0]]()
    dtype = dtypes.requested(spec, function)
    if dtypes.kind(dtype) not in kinds:
        raise error(f"{here()}: {function} needs {_KIND_NAMES[kinds]} dtype, but got {dtype}.")
    return dtype


def working_dtype(dtype: DType) -> DType:
    """The dtype to draw in. A narrow float has so few uniform numbers that a tail made from them would be missing."""
    return dtypes.float32 if dtypes.is_narrow_float(dtype) else dtype


def weights(x: Array) -> Array:
    """Probabilities, logits or counts as floats of a working dtype."""
    return widened(promote_dtypes_inexact(x)[0])


def result_shape(function: str, shape: Any, *parameter_shapes: Shape) -> Shape:
    """The shape asked for, which the parameters must broadcast to, or else their common shape."""
    if shape is None:
        return broadcast_shapes(*parameter_shapes)
    shape = as_shape(shape)
    if any(parameter_shapes) and common_shape(shape, *parameter_shapes) != shape:
        listed = " and ".join(map(str, parameter_shapes))
        raise ValueError(f"{here()}: {function} cannot broadcast parameters of shape {listed} to the shape {shape}.")
    return shape


def parameters(function: str, shape: Any, dtype: DType, *values: ArrayLike) -> tuple[Shape, list[Array]]:
    """The result's shape, and the parameters in `dtype`, each a scalar or of the result's rank."""
    arrays = [convert(value if type(value) in PYTHON_SCALARS else as_array(value), dtype) for value in values]
    shape = result_shape(function, shape, *[array.aval.shape for array in arrays])
    return shape, [with_rank(array, len(shape)) if array.aval.ndim else array for array in arrays]


def wants_more_bits(function: str, mode: str) -> bool:
    """Read a sampler's `mode`."""
    if mode not in ("low", "high"):
        modes = "'low', 'high' or 'highest'" if function == "gumbel" else "'low' or 'high'"
        raise ValueError(f"{here()}: {function}'s mode is {modes}, but got {mode!r}.")
    return mode == "high"


def check_method(function: str, method: str) -> None:
    """Either method gets the exact sampler, which has none of the bias that "approximate" allows."""
    if method not in ("exact", "approximate"):
        raise ValueError(f"{here()}: {function}'s method is 'exact' or 'approximate', but got {method!r}.")
