"""What the linear-algebra primitives share: leading batch axes, and evaluation by LAPACK one matrix at a time."""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from jiffy._engine.base import DType, Flush, Shape, dtypes, forks, here
from jiffy._engine.base.system_threads import on_ample_stack
from jiffy._engine.core import Array, ConcreteArray, Primitive, ShapedArray, shaped
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.tracing import Rule, eval_trace, use_trace
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import all_batched_first, check_kind, check_same_dtype, move_axis

# From this many small matrices on, NumPy calls that span the batch beat a LAPACK call for each matrix.
_WORTH_UNROLLING = 500
MANY_MATRICES = 128  # Calling LAPACK from Python for each of these takes a millisecond or more.
LARGEST_COUNT = 2**31 - 1  # Of Fortran's integers.
_COMPLEX_NAMES = {"syevd": "heevd", "sytrd": "hetrd", "orgqr": "ungqr", "ormqr": "unmqr"}
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def routine_name(name: str, dtype: DType) -> str:
    """LAPACK's name for the routine that is called `name` for real matrices: `zheevd` for `syevd`."""
    return _PREFIXES[dtype.char] + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)


@cache
def routine(name: str, dtype: DType, library: str = "lapack") -> Callable[..., Any]:
    """SciPy's wrapper of a LAPACK or BLAS routine."""
    return getattr(importlib.import_module(f"scipy.linalg.{library}"), routine_name(name, dtype))


def calling_lapack(function: Callable[..., Any], *args: Any) -> Any:
    """Make a call in which OpenBLAS may use its threads. It then needs a deep stack, and would hang a fork."""
    return forks.undisturbed(on_ample_stack, function, *args)


def workspace(*sizes: int) -> int:
    """Enough scratch elements for LAPACK to use its blocked Householder algorithms."""
    return min(64 * (max(sizes) + 66), LARGEST_COUNT)


def check_workspace(name: str, shape: Shape, size: int) -> None:
    """LAPACK works such sizes out for itself, and does not notice when they wrap round."""
    if size > LARGEST_COUNT:
        raise shape_error(
            name,
            f"with vectors is beyond LAPACK for a matrix of shape {shape}: it needs a workspace of {size:,} numbers, "
            f"and can count {LARGEST_COUNT:,}",
        )


def shape_error(name: str, problem: str) -> ValueError:
    return ValueError(f"{here()}: {name} {problem}.")


def check_square(name: str, x: Any) -> int:
    """The order of a stack of square matrices."""
    if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
        raise shape_error(name, f"needs square matrices, of shape (..., n, n), but got shape {x.shape}")
    return x.shape[-1]


def not_a_number(dtype: DType) -> Any:
    return complex(np.nan, np.nan) if dtypes.kind(dtype) == "c" else np.nan


def _trivial(shape: Shape, dtype: DType) -> np.ndarray:
    """What a factor of an empty matrix is: an identity matrix, an identity permutation, or zeros."""
    if len(shape) == 2:
        return np.eye(*shape, dtype=dtype)
    return np.arange(shape[0], dtype=dtype) if dtypes.is_integer(dtype) else np.zeros(shape, dtype)


def _failed(shape: Shape, dtype: DType) -> np.ndarray:
    return _trivial(shape, dtype) if dtypes.is_integer(dtype) else np.full(shape, not_a_number(dtype), dtype)


class MatrixPrimitive(Primitive):
    """A primitive on matrices and vectors, stacked along leading axes that all its operands share.

    ranks       per operand, 2 for matrices and 1 for vectors
    indices     the positions of the operands that hold int32 row numbers; the others share one inexact dtype
    results     `(*avals of one item, **params)` to the list of one item's result types; raises on bad shapes
    single      `(*ndarrays of one item, **params)` to the list of results, or None if LAPACK failed, which gives NaN
    finite      whether non-finite input gives NaN without asking LAPACK, whose iterations might not end
    unrolled    `(*operands, **params)` to the results by scalar operations, or NotImplemented if that is too long
    composed    the same from other primitives, for any size
    column_axis `(**params)` to the axis, -1 or -2, along which the last operand's slices are treated independently
    """

    flush = Flush.AROUND

    def __init__(
        self,
        name: str,
        ranks: Sequence[int],
        results: Rule,
        single: Rule | None = None,
        *,
        indices: Sequence[int] = (),
        finite: bool = False,
        unrolled: Rule | None = None,
        composed: Rule | None = None,
        column_axis: Callable[..., int] | None = None,
        multiple_results: bool = False,
        **rules: Any,
    ) -> None:
        super().__init__(name, multiple_results=multiple_results, evaluate=single and self._evaluate, **rules)
        self.ranks, self.results, self.single, self.indices, self.finite = ranks, results, single, indices, finite
        self.unrolled, self.composed, self.column_axis = unrolled, composed, column_axis
        self.signature = lru_cache(maxsize=512)(self._signature)

    def _signature(self, *avals: ShapedArray, **params: Any) -> tuple[Shape, list[ShapedArray], list[ShapedArray]]:
        """The batch shape, the types of one item's results, and the types of the whole results."""
        numbers = [aval for position, aval in enumerate(avals) if position not in self.indices]
        if numbers:
            check_kind(self.name, check_same_dtype(self.name, numbers), "fc")
        batch = avals[0].shape[: -self.ranks[0]]
        if any(aval.ndim < rank or aval.shape[:-rank] != batch for aval, rank in zip(avals, self.ranks)):
            wanted = " and ".join("(..., m, n)" if rank == 2 else "(..., k)" for rank in self.ranks)
            got = " and ".join(str(aval.shape) for aval in avals)
            shared = ", with equal leading axes" * (len(avals) > 1)
            raise shape_error(self.name, f"needs operands shaped {wanted}{shared}, but got {got}")
        items = self.results(*[aval.update(shape=aval.shape[len(batch) :]) for aval in avals], **params)
        return batch, items, [item.update(shape=batch + item.shape) for item in items]

    def _returned(self, results: Sequence[Any]) -> Any:
        return list(results) if self.multiple_results else results[0]

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return self._returned(self.signature(*avals, **params)[2])

    def repays_compiling(self, result: Any, x: ShapedArray, *_: Any, **params: Any) -> bool:
        return x.ndim > self.ranks[0] and math.prod(x.shape[: -self.ranks[0]]) >= MANY_MATRICES

    def _evaluate_item(self, values: Sequence[np.ndarray], items: Sequence[ShapedArray], params: Any) -> Sequence[Any]:
        assert self.single is not None
        usable = not self.finite or all(np.isfinite(value).all() for value in values)
        results = self.single(*values, **params) if usable else None
        return [_failed(item.shape, item.dtype) for item in items] if results is None else results

    def _evaluate(self, *values: np.ndarray, **params: Any) -> Any:
        values = tuple([x.astype(np.float32) if dtypes.is_narrow_float(x.dtype) else x for x in values])
        avals = [shaped(x.shape, x.dtype) for x in values]
        batch, items, _ = self.signature(*avals, **params)
        if not all([x.size for x in values]) or math.prod(batch) >= _WORTH_UNROLLING:
            with use_trace(eval_trace):
                expanded = self.expand(*map(ConcreteArray, avals, values), **params)
            if expanded is not NotImplemented:
                return [x._value for x in expanded] if self.multiple_results else expanded._value
        return self._returned(calling_lapack(self._evaluate_items, values, batch, items, params))

    def _evaluate_items(
        self, values: Sequence[np.ndarray], batch: Shape, items: Sequence[ShapedArray], params: Any
    ) -> Sequence[Any]:
        if not batch:  # SciPy may have been built with wider integers.
            return [np.asarray(x, item.dtype) for x, item in zip(self._evaluate_item(values, items, params), items)]
        outputs = [np.empty(batch + item.shape, item.dtype) for item in items]
        for at in np.ndindex(batch):
            for output, result in zip(outputs, self._evaluate_item([x[at] for x in values], items, params)):
                output[at] = result
        return outputs

    def expand(self, *operands: Array, **params: Any) -> Any:
        batch, items, wholes = self.signature(*[x.aval for x in operands], **params)
        if not all([x.size for x in operands]):
            trivial = [constant(_trivial(item.shape, item.dtype), item.dtype, item.weak_type) for item in items]
            placed = [range(len(batch), whole.ndim) for whole in wholes]
            return self._returned(list(map(views.broadcast_in_dim, trivial, [whole.shape for whole in wholes], placed)))
        if any([dtypes.is_narrow_float(x.dtype) for x in operands]):
            wide = [el.convert(x, dtypes.float32) if dtypes.is_narrow_float(x.dtype) else x for x in operands]
            results = self.bind(*wide, **params)
            results = results if self.multiple_results else [results]
            return self._returned([el.convert(x, whole.dtype, whole.weak_type) for x, whole in zip(results, wholes)])
        for rule in (self.unrolled, self.composed):
            results = NotImplemented if rule is None else rule(*operands, **params)
            if results is not NotImplemented:
                return self._returned([el.convert(x, t.dtype, t.weak_type) for x, t in zip(results, wholes)])
        return NotImplemented

    def batch(self, operands: Sequence[Array], dims: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        if self.column_axis is not None and all(dim is None for dim in dims[:-1]):
            # One matrix for the whole batch: the batch becomes more right-hand sides, and nothing is copied.
            axis = operands[-1].ndim - 1 + self.column_axis(**params)
            b = move_axis(operands[-1], dims[-1], axis)
            merged = views.reshape(b, (*b.shape[:axis], b.shape[axis] * b.shape[axis + 1], *b.shape[axis + 2 :]))
            return views.reshape(self.bind(*operands[:-1], merged, **params), b.shape), axis
        result = self.bind(*all_batched_first(operands, dims), **params)
        return result, [0] * len(result) if self.multiple_results else 0
