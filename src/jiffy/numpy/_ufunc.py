"""Universal functions: elementwise functions that can also reduce, accumulate and update."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy import lax
from jiffy._engine.api.compiling.jit import eval_shape
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_axis
from jiffy._engine.core.ownership import fresh_results, renewed
from jiffy._naming import publish
from jiffy.numpy import _arithmetic, _bitwise, _comparison, _cumulative, _elementary, _reductions
from jiffy.numpy._conversion import asarray, to_dtype
from jiffy.numpy._creation import filled
from jiffy.numpy._index_parsing import policy_for
from jiffy.numpy._indexing import read
from jiffy.numpy._promotion import (
    broadcast_arrays,
    broadcast_to,
    ensure_array,
    ensure_arrays,
    refuse_out,
    select,
    widened,
)
from jiffy.numpy._reductions import as_mask, keep_axes, reduce_with, reduced_axes
from jiffy.numpy._shapes import moveaxis, ravel, reshaped

Function = Callable[..., Any]


def _elementwise(name: str, func: Function, *args: ArrayLike) -> Any:
    """Apply a function of scalars to arrays that broadcast."""
    arrays = broadcast_arrays(*ensure_arrays(name, *args))
    for _ in range(arrays[0].ndim):
        func = vmap(func)
    return renewed(func(*arrays))


def _read_only(name: str) -> Any:
    return property(lambda self: vars(self)[name])


class ufunc:
    """An elementwise function. Its methods are loops over `func`, unless quicker versions of them are given."""

    nin, nout, nargs, identity = map(_read_only, ["nin", "nout", "nargs", "identity"])

    def __init__(
        self,
        func: Function,
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Function | None = None,
        reduce: Function | None = None,
        accumulate: Function | None = None,
        at: Function | None = None,
        reduceat: Function | None = None,
    ) -> None:
        self.__name__ = self.__qualname__ = name or getattr(func, "__name__", "ufunc")
        self.__doc__ = func.__doc__
        vars(self).update(nin=nin, nout=nout, nargs=nargs or nin, identity=identity)
        quicker = {"call": call, "reduce": reduce, "accumulate": accumulate, "at": at, "reduceat": reduceat}
        self._made_by = partial(ufunc, func, nin, nout, name=name, nargs=nargs, identity=identity, **quicker)
        self._call = call or partial(_elementwise, self.__name__, func)
        self._reduce, self._accumulate = reduce or self._reduce_by_loop, accumulate or self._accumulate_by_loop
        self._at, self._reduceat = at or self._at_by_loop, reduceat or self._reduceat_by_loop

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Any:
        if out is not None or where is not None:
            raise NotImplementedError(f"{here()}: {self.__name__} takes no `out` or `where`. Use jnp.where.")
        return self._call(*args)

    def __repr__(self) -> str:
        return f"<jnp.ufunc {self.__name__!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ufunc) and vars(self) is vars(other)

    def __hash__(self) -> int:
        return id(vars(self))

    def __reduce__(self) -> tuple[Any, ...]:
        if (own := globals().get(self.__name__)) is not self and own == self:
            return operator.getitem, ((own,), 0)
        return (self._made_by, ()) if hasattr(self, "_made_by") else (object.__new__, (ufunc,), vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For the pickles of JAX, and of jiffy 0.1. One of JAX's own functions becomes the same as jiffy's."""
        fields = state.get("_ufunc__static_props")
        if fields is None:
            vars(self).update(state)
        elif fields["func"] == (own := globals().get(state["__name__"])):
            self.__dict__ = vars(own)
        else:
            options = {"name": state["__name__"], "identity": fields["identity"]}
            ufunc.__init__(self, fields["func"], fields["nin"], fields["nout"], **options)

    def _operand(self, method: str, a: ArrayLike, out: None = None) -> Array:
        refuse_out(f"{self.__name__}.{method}", out)
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(
                f"{here()}: {method} needs two inputs and one output, which {self.__name__} does not have."
            )
        return ensure_array(f"{self.__name__}.{method}", a)

    def _to_accumulate(self, x: Array, dtype: Any) -> tuple[Array, Any]:
        """`x` in the dtype of the running total, and the result's dtype. A user's function sees only the latter."""
        x = to_dtype(x, eval_shape(self._call, x, x).dtype if dtype is None else dtypes.requested(dtype, "ufunc"))
        return widened(x) if globals().get(self.__name__) is self else x, x.dtype

    def _step(self, total: Array, element: Array) -> Array:
        return to_dtype(asarray(self._call(total, element)), total.dtype)

    @fresh_results
    def reduce(
        self,
        a: ArrayLike,
        axis: Any = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike = None,
        where: ArrayLike = None,
    ) -> Array:
        """Combine the elements along an axis into one, from first to last."""
        x = self._operand("reduce", a, out)
        if where is not None and initial is None and self.identity is None:
            raise ValueError(f"{here()}: {self.__name__} has no identity, so reducing with `where` needs `initial`.")
        return self._reduce(x, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, where=where)

    def _reduce_by_loop(self, x: Array, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any) -> Array:
        (x, dtype), shape, axes = self._to_accumulate(x, dtype), x.shape, reduced_axes(axis, x.ndim)
        kept = tuple(size for each, size in enumerate(shape) if each not in axes)

        def as_rows(array: Array) -> Array:
            return reshaped(moveaxis(array, axes, range(len(axes))), (math.prod(shape[each] for each in axes), *kept))

        def step(total: Array, row: tuple[Array, Any]) -> tuple[Array, None]:
            combined = self._step(total, row[0])
            return combined if row[1] is None else select(row[1], combined, total), None

        rows, mask = as_rows(x), None if where is None else as_rows(as_mask(self.__name__, where, shape))
        if initial is None and (mask is not None or not len(rows)):
            initial = self.identity
            if initial is None:
                raise ValueError(f"{here()}: {self.__name__} has no identity, so it cannot reduce a zero-size axis.")
        first, rows = (rows[0], rows[1:]) if initial is None else (broadcast_to(asarray(initial, x.dtype), kept), rows)
        result = to_dtype(lax.scan(step, first, (rows, mask))[0], dtype)
        return keep_axes(result, shape, axes) if keepdims else result

    @fresh_results
    def accumulate(self, a: ArrayLike, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """Combine the elements along an axis from first to last, keeping every partial result."""
        x = self._operand("accumulate", a, out)
        if axis is None or isinstance(axis, tuple):
            raise ValueError(f"{here()}: accumulate works along one axis, but got axis={axis}.")
        return self._accumulate(x, axis=as_axis(axis, x.ndim), dtype=dtype)

    def _accumulate_by_loop(self, x: Array, axis: int, dtype: Any) -> Array:
        x, dtype = self._to_accumulate(x, dtype)
        rows = moveaxis(x, axis, 0)
        if len(rows) > 1:
            later = lax.scan(lambda total, row: (self._step(total, row),) * 2, rows[0], rows[1:])[1]
            rows = lax.concatenate([rows[:1], later], 0)
        return to_dtype(moveaxis(rows, 0, axis), dtype)

    @fresh_results
    def at(self, a: ArrayLike, indices: Any, b: ArrayLike = None, /, *, inplace: bool = True) -> Array:
        """A copy of `a` with the function applied at each index in turn. It must be given `inplace=False`."""
        if inplace:
            raise NotImplementedError(f"{here()}: arrays are immutable. Pass inplace=False and use the result.")
        if self.nout != 1 or self.nin != 1 + (b is not None):
            raise ValueError(f"{here()}: {self.__name__}.at needs one output, and `b` only if there are two inputs.")
        x = ensure_array(f"{self.__name__}.at", a)
        return self._at(x, asarray(indices) if isinstance(indices, list) else indices, *(() if b is None else (b,)))

    def _at_by_loop(self, x: Array, indices: Any, *others: ArrayLike) -> Array:
        if not others:
            return x.at[indices].apply(self._call)
        numbered = reshaped(lax.iota(dtypes.default_int(), x.size), x.shape)
        positions = read(numbered, indices, policy_for(None, "fill"), x.size)

        def step(flat: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            old = flat.at[item[0]].get(mode="clip")
            return flat.at[item[0]].set(self._step(old, item[1]), mode="drop"), None

        items = ravel(positions), ravel(broadcast_to(others[0], positions.shape))
        return reshaped(lax.scan(step, ravel(x), items)[0], x.shape) if x.size else x

    def reduceat(self, a: ArrayLike, indices: Any, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """Reduce from each index up to the next. Where the next is not larger, take just the element at the index."""
        x, starts = self._operand("reduceat", a, out), asarray(indices)
        if starts.ndim != 1 or (starts.size and not dtypes.is_integer(starts.dtype)):
            raise ValueError(f"{here()}: reduceat takes a vector of integers, but got {starts.aval.str_short()}.")
        return self._reduceat(x, starts, axis=as_axis(axis, x.ndim), dtype=dtype)

    def _reduceat_by_loop(self, x: Array, starts: Array, axis: int, dtype: Any) -> Array:
        x, dtype = self._to_accumulate(x, dtype)
        rows = moveaxis(x, axis, 0)
        starts = to_dtype(starts, dtypes.default_int())
        if not starts.size:
            return to_dtype(moveaxis(rows[:0], 0, axis), dtype)
        stops = lax.concatenate([starts[1:], filled((1,), len(rows), starts.dtype)], 0)
        lengths = reshaped(stops - starts, (starts.size,) + (1,) * (x.ndim - 1))

        def step(offset: Array, totals: Array) -> Array:
            following = rows.at[lax.min(starts + offset, len(rows) - 1)].get(mode="clip")
            return select(offset < lengths, self._step(totals, following), totals)

        return to_dtype(moveaxis(lax.fori_loop(1, _reductions.max(lengths), step, rows[starts]), 0, axis), dtype)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Array:
        """Apply the function to every pair of an element of `A` and an element of `B`."""
        a, b = self._operand("outer", A), self._operand("outer", B)
        return self._call(reshaped(a, a.shape + (1,) * b.ndim), reshaped(b, (1,) * a.ndim + b.shape))


publish("jiffy.numpy", "ufunc", ufunc)  # Users get its instances without asking for it.


def frompyfunc(func: Function, /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """Make a `ufunc` from a function of scalars that can be traced."""
    return ufunc(func, nin, nout, identity=identity)


def _in_dtype(x: Array, dtype: Any) -> Array:
    return to_dtype(x, x.dtype if dtype is None else dtypes.requested(dtype, "ufunc"))


def _binary(function: Function, identity: Any = None, **methods: Any) -> ufunc:
    return ufunc(function, 2, 1, identity=identity, call=function, **methods)


def _at_method(name: str) -> Function:
    return lambda x, indices, values: getattr(x.at[indices], name)(values)


def _extreme(function: Function, reduction: Function, method: str) -> ufunc:
    def reduce(x: Array, dtype: Any, **options: Any) -> Array:
        return reduction(_in_dtype(x, dtype), **options)

    def accumulate(x: Array, axis: int, dtype: Any) -> Array:
        x = _in_dtype(x, dtype)
        running = lax.cummax if method == "max" else lax.cummin
        return running(x, axis) if dtypes.kind(x.dtype) in "iuf" else lax.associative_scan(function, x, axis=axis)

    return _binary(function, reduce=reduce, accumulate=accumulate, at=_at_method(method))


def _on_bits(function: Function, reducer: Function, identity: Any) -> ufunc:
    logical = isinstance(identity, bool)

    def prepared(x: Array, dtype: Any) -> Array:
        if logical and dtype is not None and dtypes.to_dtype(dtype) != dtypes.bool_:
            raise ValueError(f"{here()}: {function.__name__} gives booleans, but was asked for dtype {dtype}.")
        return _in_dtype(x, bool if logical else dtype)

    def reduce(x: Array, dtype: Any, **options: Any) -> Array:
        return reduce_with(function.__name__, prepared(x, dtype), reducer, function, identity, **options)

    def accumulate(x: Array, axis: int, dtype: Any) -> Array:
        return lax.associative_scan(function, prepared(x, dtype), axis=axis)

    return _binary(function, identity, reduce=reduce, accumulate=accumulate)


def _log_sum(function: Function, exponential: Function, logarithm: Function) -> ufunc:
    def prepared(x: Array, dtype: Any) -> Array:
        return _in_dtype(x, dtypes.to_inexact(x.dtype) if dtype is None else dtype)

    def reducer(x: Array, axes: tuple[int, ...]) -> Array:
        wide = widened(x)
        largest = lax.stop_gradient(_reductions.max(wide, axes, keepdims=True, initial=-math.inf))
        shift = select(_comparison.isfinite(largest), largest, 0)
        total = logarithm(_reductions.sum(exponential(wide - shift), axes))
        return to_dtype(total + reshaped(shift, total.shape), x.dtype)

    def reduce(x: Array, dtype: Any, **options: Any) -> Array:
        return reduce_with(function.__name__, prepared(x, dtype), reducer, function, -math.inf, **options)

    def accumulate(x: Array, axis: int, dtype: Any) -> Array:
        x = prepared(x, dtype)
        return to_dtype(lax.associative_scan(function, widened(x), axis=axis), x.dtype)

    return _binary(function, -math.inf, reduce=reduce, accumulate=accumulate)


add = _binary(_arithmetic.add, 0, reduce=_reductions.sum, accumulate=_cumulative.cumsum, at=_at_method("add"))
multiply = _binary(
    _arithmetic.multiply, 1, reduce=_reductions.prod, accumulate=_cumulative.cumprod, at=_at_method("multiply")
)
subtract = _binary(_arithmetic.subtract, at=_at_method("subtract"))
negative = ufunc(_arithmetic.negative, 1, 1, call=_arithmetic.negative)
maximum = _extreme(_comparison.maximum, _reductions.max, "max")
minimum = _extreme(_comparison.minimum, _reductions.min, "min")
logaddexp = _log_sum(_elementary.logaddexp, _elementary.exp, _elementary.log)
logaddexp2 = _log_sum(_elementary.logaddexp2, _elementary.exp2, _elementary.log2)
bitwise_and = _on_bits(_bitwise.bitwise_and, lax.reduce_and, -1)
bitwise_or = _on_bits(_bitwise.bitwise_or, lax.reduce_or, 0)
bitwise_xor = _on_bits(_bitwise.bitwise_xor, lax.reduce_xor, 0)
logical_and = _on_bits(_bitwise.logical_and, lax.reduce_and, True)
logical_or = _on_bits(_bitwise.logical_or, lax.reduce_or, False)
logical_xor = _on_bits(_bitwise.logical_xor, lax.reduce_xor, False)
