"""Bringing arguments to a common dtype and rank: the first step of nearly every library function.

`function` is always the name of the public function that was called, for error messages.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import PYTHON_SCALARS, DType
from jiffy._engine.base.sizes import Shape, has_negative
from jiffy._engine.base.source import here, warn
from jiffy._engine.base.symbolic.size import SymbolicSize
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis, as_shape
from jiffy._engine.core.concrete import ConcreteArray, as_array, constant, is_array_like
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.core.tracing import require_concrete
from jiffy._engine.primitives.across_devices.constraints import cut_like
from jiffy._engine.primitives.basic.elementwise import convert, select_n
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy._engine.primitives.basic.views import broadcast_in_dim_p
from jiffy.lax._hints import laid_out

F = TypeVar("F", bound=Callable[..., Any])

_MAX_CACHED_SCALARS = 4096
_scalars: dict[tuple[Any, ...], ConcreteArray] = {}


def check_arraylike(function: str, *args: Any) -> None:
    """Refuse anything but arrays and scalars. A list would be traced element by element, so it is refused too."""
    for position, arg in enumerate(args):
        if not is_array_like(arg):
            what = f"an array of dtype {arg.dtype}" if isinstance(arg, np.ndarray) else f"a {type(arg).__name__}"
            hint = "" if arg is None or isinstance(arg, (str, np.ndarray)) else " Convert it with jnp.asarray."
            raise TypeError(
                f"{here()}: {function} takes arrays or scalars of numbers, but got {what} at position {position}.{hint}"
            )


def ensure_array(function: str, x: ArrayLike) -> Array:
    """One argument as an array."""
    if isinstance(x, Array):
        return x
    check_arraylike(function, x)
    return as_array(x)


def ensure_arrays(function: str, *args: ArrayLike) -> list[Array]:
    """Several arguments as arrays, each with its own dtype."""
    check_arraylike(function, *args)
    return [as_array(arg) for arg in args]


def scalar(value: Any, dtype: DType, weak_type: bool = False) -> ConcreteArray:
    """A Python number as an untraced array of this dtype. Integers wrap around, as they do in a cast."""
    # 0.0 and -0.0 are equal as keys, so zeros are told apart by their text. So are 300 and 300.0, of which only one
    # wraps around, and whether an integer may wrap depends on the default width.
    kind = type(value)
    if kind is SymbolicSize:
        return scalar_like(value, dtype, weak_type)  # type: ignore[return-value]
    key = (value if value and kind is not complex else repr(value), kind, dtype, weak_type, settings.enable_x64)
    known = _scalars.get(key)
    if known is None:
        if kind is int and dtypes.is_integer(dtype):
            fallback = dtypes.default_int()
            if not any(dtypes.lowest(each) <= value <= dtypes.highest(each) for each in (dtype, fallback)):
                raise OverflowError(f"{here()}: {value} does not fit in {dtype}.")
            value = np.asarray(value)
        elif kind is int and dtypes.is_inexact(dtype):
            value = float(value)
        if len(_scalars) > _MAX_CACHED_SCALARS:
            _scalars.clear()
        known = _scalars[key] = constant(value, dtype, weak_type)
    # A fresh wrapper, since the caller may hand it to a user who deletes it.
    return ConcreteArray(known.aval.marked(), known._value)


def cast(x: ArrayLike, dtype: DType, weak_type: bool = False) -> Array:
    """An array or scalar in a dtype that it promotes to. A Python scalar goes there directly, and is not traced."""
    if type(x) in PYTHON_SCALARS:
        return scalar(x, dtype, weak_type)
    return convert(x, dtype, weak_type)


def _promote_to(args: Sequence[ArrayLike], widen: Callable[[DType], DType] | None) -> list[Array]:
    dtype, weak = dtypes.promote(*args)
    if widen is not None:
        dtype = widen(dtype)
    return [cast(arg, dtype, weak) for arg in args]


def to_numeric(dtype: DType) -> DType:
    """The dtype that arithmetic uses for this one: booleans count as int32."""
    return dtypes.int32 if dtype == dtypes.bool_ else dtype


def promote_dtypes(*args: ArrayLike) -> list[Array]:
    """The arguments in their common dtype."""
    return _promote_to(args, None)


def promote_dtypes_numeric(*args: ArrayLike) -> list[Array]:
    """The arguments in their common dtype, with booleans as integers."""
    return _promote_to(args, to_numeric)


def promote_dtypes_inexact(*args: ArrayLike) -> list[Array]:
    """The arguments in their common float or complex dtype."""
    return _promote_to(args, dtypes.to_inexact)


def promote_dtypes_complex(*args: ArrayLike) -> list[Array]:
    """The arguments in their common complex dtype."""
    return _promote_to(args, dtypes.to_complex)


def common_shape(*shapes: Shape) -> Shape | None:
    """What these shapes broadcast to, or None if they do not."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                return None
    return tuple(result)


def _mismatch(shapes: Sequence[Shape]) -> ValueError:
    return ValueError(f"{here()}: incompatible shapes for broadcasting: {', '.join(map(str, shapes))}.")


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    known = [as_shape(shape) for shape in shapes]
    if any(map(has_negative, known)):
        raise TypeError(f"{here()}: a shape cannot have a negative size, but got {', '.join(map(str, known))}.")
    result = common_shape(*known)
    if result is None:
        raise _mismatch(known)
    return result


def check_rank_promotion(function: str, *shapes: Shape) -> None:
    """Warn or raise, as `jax_numpy_rank_promotion` asks, if arrays of different ranks are about to be broadcast."""
    rule = settings.numpy_rank_promotion
    if rule == "allow" or len({len(shape) for shape in shapes if shape}) < 2:
        return
    message = (
        f"{function} broadcasts shapes of different ranks, {' and '.join(map(str, shapes))}, and "
        f"jax_numpy_rank_promotion is {rule!r}. Add the missing axes yourself, with None or expand_dims."
    )
    if rule == "raise":
        raise ValueError(f"{here()}: {message}")
    warn(message)


def with_rank(x: Array, rank: int) -> Array:
    """`x` with axes of size 1 in front, up to this rank."""
    missing = rank - x.aval.ndim
    if not missing:
        return x
    shape, places = (1,) * missing + x.aval.shape, tuple(range(missing, rank))
    return broadcast_in_dim_p.bind(x, shape=shape, broadcast_dimensions=places)


def _to_one_rank(arrays: list[Array], function: str | None) -> list[Array]:
    """The rank promotion setting applies only if `function` is given."""
    shapes = [array.aval.shape for array in arrays]
    ranks = {len(shape) for shape in shapes if shape}
    if len(ranks) < 2:
        return arrays
    if function is not None:
        check_rank_promotion(function, *shapes)
    if common_shape(*shapes) is None:
        raise _mismatch(shapes)
    return [with_rank(array, max(ranks)) if array.aval.ndim else array for array in arrays]


def promote_shapes(function: str, *args: ArrayLike) -> list[Array]:
    """Bring the arguments that are not scalars to one rank, which is all that elementwise operations need."""
    return _to_one_rank(list(map(as_array, args)), function)


def promote_args(function: str, *args: ArrayLike) -> list[Array]:
    """Check the arguments, and bring them to one dtype and rank."""
    check_arraylike(function, *args)
    return promote_shapes(function, *promote_dtypes(*args))


def promote_args_numeric(function: str, *args: ArrayLike) -> list[Array]:
    """Like `promote_args`, with booleans as integers."""
    check_arraylike(function, *args)
    return promote_shapes(function, *promote_dtypes_numeric(*args))


def promote_args_inexact(function: str, *args: ArrayLike) -> list[Array]:
    """Like `promote_args`, to a float or complex dtype."""
    check_arraylike(function, *args)
    return promote_shapes(function, *promote_dtypes_inexact(*args))


# Each of these lists the kinds of dtype that a function takes as they are; others are widened first.
ANY, NUMERIC, INEXACT = "biufck", "iufc", "fc"
_PROMOTERS = {ANY: promote_args, NUMERIC: promote_args_numeric, INEXACT: promote_args_inexact}
_KINDS_THAT_ABSORB: dict[type, str] = {int: "iufc", float: "fc", complex: "c"}


def promote_one(function: str, x: ArrayLike, kinds: str) -> Array:
    """`promote_args` for one argument, quick when there is nothing to do."""
    if isinstance(x, Array) and dtypes.kind(x.aval.dtype) in kinds:
        return x
    return _PROMOTERS[kinds](function, x)[0]


def promote_pair(function: str, x: ArrayLike, y: ArrayLike, kinds: str = ANY) -> Sequence[Array]:
    """`promote_args` for two arguments, quick for like arrays and for an array with a Python scalar."""
    if isinstance(x, Array):
        left = x.aval
        kind = dtypes.kind(left.dtype)
        if kind in kinds:
            if isinstance(y, Array):
                right = y.aval
                if left.dtype is right.dtype:
                    if left.ndim == right.ndim or not left.ndim or not right.ndim:
                        return x, y
                    # Adding a bias to every row is common enough to skip the general checks.
                    if left.shape[-right.ndim :] == right.shape and settings.numpy_rank_promotion == "allow":
                        return x, with_rank(y, left.ndim)
                    return promote_shapes(function, x, y)
            elif kind in _KINDS_THAT_ABSORB.get(type(y), ""):
                return x, scalar(y, left.dtype, True)
    elif isinstance(y, Array):
        kind = dtypes.kind(y.aval.dtype)
        if kind in kinds and kind in _KINDS_THAT_ABSORB.get(type(x), ""):
            return scalar(x, y.aval.dtype, True), y
    return _PROMOTERS[kinds](function, x, y)


def select(condition: Array, x: ArrayLike, y: ArrayLike) -> Array:
    """`x` where a boolean array holds and `y` elsewhere, with promotion and broadcasting."""
    if getattr(x, "ndim", 0) and getattr(y, "ndim", 0) and x.ndim != y.ndim:
        # As in JAX, the rank promotion setting does not apply to a selection.
        x, y = _to_one_rank(ensure_arrays("where", x, y), None)
    x, y = promote_pair("where", x, y)
    if condition.aval.ndim != (x.aval.ndim or y.aval.ndim):
        condition, x, y = _to_one_rank([condition, x, y], None)
    return select_n(condition, y, x)


def kind_of(x: Array) -> str:
    """The letter for an array's dtype: see `dtypes.kind`."""
    return dtypes.kind(x.aval.dtype)


def refuse_complex(function: str, x: Array, error: type[Exception] = TypeError) -> Array:
    """`x`, which must be real."""
    if kind_of(x) == "c":
        raise error(f"{here()}: {function} is not defined for complex numbers, but got {x.dtype}.")
    return x


def widened(x: Array) -> Array:
    """A narrow float as float32, so that a formula of several steps rounds once. Other arrays stay as they are."""
    return convert(x, dtypes.float32, x.aval.weak_type) if dtypes.is_narrow_float(x.aval.dtype) else x


def public(function: F, name: str, doc: str) -> F:
    """Name a function that a factory made, so that it prints and pickles as `jiffy.numpy.<name>`."""
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "jiffy.numpy", doc
    return function


@fresh_results
def broadcast_to(array: ArrayLike, shape: Any, *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes and along its axes of size 1, to fill `shape`."""
    x, shape = ensure_array("broadcast_to", array), as_shape(shape)
    if x.aval.shape == shape:
        return laid_out(x, out_sharding)
    if common_shape(x.aval.shape, shape) != shape or has_negative(shape):
        raise ValueError(f"{here()}: an array of shape {x.shape} cannot be broadcast to shape {shape}.")
    return laid_out(lax.broadcast_in_dim(x, shape, tuple(range(len(shape) - x.aval.ndim, len(shape)))), out_sharding)


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """Broadcast arrays to their common shape."""
    arrays = ensure_arrays("broadcast_arrays", *args)
    shape = broadcast_shapes(*[array.aval.shape for array in arrays])
    results = [broadcast_to(array, shape) for array in arrays]
    cut = next((x.aval.cut for x in results if x.aval.cut), None)
    return results if cut is None else [x if x.aval.cut else cut_like(x, cut) for x in results]


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """A user's `axis=` (None for all, an integer or a sequence) as distinct positions, in the order given."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (as_axis(axis, ndim),)
    is_several = isinstance(axis, (tuple, list, range, set, frozenset)) or getattr(axis, "ndim", 0) > 0
    listed = axis if is_several else (axis,)
    axes = tuple([as_axis(require_concrete(each, "An axis must be known while tracing."), ndim) for each in listed])
    if len(set(axes)) != len(axes):
        raise ValueError(f"{here()}: {axis} names an axis twice.")
    return axes


def refuse_out(function: str, out: Any) -> None:
    """NumPy's `out=` writes into an array, which immutable arrays cannot allow."""
    if out is not None:
        raise NotImplementedError(f"{here()}: {function} has no `out` argument, as arrays are immutable.")
