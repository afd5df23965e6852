"""What a primitive does when an operand is sparse. A rule takes dense arrays and `BCOO`s, and the parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, Params, Primitive
from jiffy._engine.core.tracing import builtin_primitives, eval_trace, is_readable, use_trace
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import Elementwise
from jiffy.experimental.sparse import _arithmetic as arithmetic, _selection as selection, _shapes as shapes
from jiffy.experimental.sparse._conversion import as_bcoo, bcoo_todense, compressed
from jiffy.experimental.sparse._entries import without_duplicates
from jiffy.experimental.sparse._formats import BCOO, BCSR, Batched
from jiffy.experimental.sparse._pairs import bcoo_conv_general_dilated
from jiffy.experimental.sparse._products import contracted

# These commute with adding up duplicates, if they keep zeros.
_ADDITIVE = frozenset(["add", "sub", "neg", "real", "imag", "conj", "stop_gradient", "name"])


def _refuse(name: str, why: str) -> NoReturn:
    raise NotImplementedError(f"{here()}: {name} {why}. Make its operands dense first, with sparse.todense.")


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Batched)


def _keeps_zeros(primitive: Primitive, args: Sequence[Any], params: Params) -> bool:
    """Whether it gives zero where its one sparse operand is zero. The others must be known scalars."""
    if not all(_is_sparse(x) or (is_readable(x) and not x.shape) for x in args):
        return False
    with use_trace(eval_trace):
        return not primitive.bind(*[el.convert(0, x.dtype) if _is_sparse(x) else x for x in args], **params)


def _of_data(primitive: Primitive, args: Sequence[Any], params: Params) -> Batched:
    """An elementwise operation on one sparse operand and scalars."""
    name, (mat, *more) = primitive.name, filter(_is_sparse, args)
    if more:
        _refuse(name, "has no rule for several sparse operands")
    is_scaling = name == "mul" or (name == "div" and args[0] is mat and dtypes.is_inexact(mat.dtype))
    if not is_scaling and not _keeps_zeros(primitive, args, params):
        _refuse(name, "of a sparse array might not be zero where that is")
    is_widening = name == "convert_element_type" and arithmetic.keeps_sums(mat.dtype, params["new_dtype"])
    if not (is_scaling or is_widening or name in _ADDITIVE or mat.unique_indices):
        mat = _in_format_of([mat], without_duplicates(as_bcoo(mat)))
    return mat._with(data=primitive.bind(*[mat.data if _is_sparse(x) else x for x in args], **params))


def _is_by_a_scalar(primitive: Primitive, args: Sequence[Any], params: Params) -> bool:
    """Whether arithmetic with a scalar can leave the structure as it is. Python's `sum` starts by adding 0."""
    if len(args) != 2 or all(_is_sparse(x) or x.shape for x in args):
        return False
    is_division = primitive is el.div and _is_sparse(args[0])
    return primitive is el.mul or is_division or _keeps_zeros(primitive, args, params)


def _add(x: Any, y: Any, sign: Callable[[Array], Array] = lambda y: y) -> Any:
    y = y._with(data=sign(y.data)) if _is_sparse(y) else sign(y)
    if _is_sparse(x) and _is_sparse(y):
        return arithmetic.added(x, y)
    mat, dense = (x, y) if _is_sparse(x) else (y, x)
    if np.broadcast_shapes(x.shape, y.shape) != dense.shape:
        _refuse("A sum of a sparse array and a dense one", "would be larger than the dense one")
    return bcoo_todense(mat) + dense


def _mul(x: Any, y: Any) -> BCOO:
    if _is_sparse(x) and _is_sparse(y):
        return arithmetic.bcoo_multiply_sparse(x, y)
    mat, dense = (x, y) if _is_sparse(x) else (y, x)
    mat = shapes.broadcast_to(mat, np.broadcast_shapes(x.shape, y.shape))
    return mat._with(data=arithmetic.bcoo_multiply_dense(mat, dense))


def _div(x: Any, y: Any) -> BCOO:
    if _is_sparse(y):
        _refuse("Division by a sparse array", "divides by its zeros")
    mat = shapes.broadcast_to(x, np.broadcast_shapes(x.shape, y.shape))
    mat = mat if dtypes.is_inexact(mat.dtype) else without_duplicates(mat)
    return mat._with(data=el.div(mat.data, arithmetic.factors_at(mat, y, 1)))


def _reduce_sum(x: BCOO, axes: Sequence[int]) -> Any:
    total = arithmetic.bcoo_reduce_sum(x, axes=axes)
    return total if total.shape else bcoo_todense(total)


def _concatenate(*parts: Any, dimension: int) -> BCOO:
    if not all(map(_is_sparse, parts)):
        _refuse("concatenate", "cannot join sparse arrays and dense ones")
    return shapes.bcoo_concatenate(parts, dimension=dimension)


def _split(x: BCOO, sizes: Sequence[int], axis: int) -> list[BCOO]:
    def part(start: int, stop: int) -> BCOO:
        starts, limits = zip(*[(start, stop) if n == axis else (0, size) for n, size in enumerate(x.shape)])
        return selection.bcoo_slice(x, start_indices=starts, limit_indices=limits)

    return [part(sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(sizes))]


def _convolution(x: Any, y: Any, tf32: Any = None, widened_from: Any = None, **params: Any) -> BCOO:
    """The two named parameters only allow a back end less precision."""
    return bcoo_conv_general_dilated(x, y, **params)


def _indexed(rule: Callable[..., BCOO]) -> Callable[..., BCOO]:
    def checked_rule(x: Any, *indices: Any, **params: Any) -> BCOO:
        if any(map(_is_sparse, indices)):
            _refuse("Indexing", "cannot take sparse indices")
        return rule(x, *indices, **params)

    return checked_rule


_RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "add_any": _add,
    "sub": lambda x, y: _add(x, y, el.neg),
    "mul": _mul,
    "div": _div,
    "reduce_sum": _reduce_sum,
    "todense": bcoo_todense,
    "broadcast_in_dim": shapes.bcoo_broadcast_in_dim,
    "concatenate": _concatenate,
    "reshape": shapes.bcoo_reshape,
    "rev": shapes.bcoo_rev,
    "transpose": shapes.bcoo_transpose,
    "split": _split,
    "slice": selection.bcoo_slice,
    "dynamic_slice": _indexed(selection.box),
    "gather": _indexed(selection.bcoo_gather),
    "conv_general_dilated": _convolution,
}


def _has_entries_of(result: Any, operand: Any) -> bool:
    return (
        _is_sparse(result)
        and _is_sparse(operand)
        and result.indices is operand.indices
        and result.shape == operand.shape
    )


def _in_format_of(operands: Sequence[Any], result: Any) -> Any:
    is_compressed = all(isinstance(x, BCSR) for x in operands if _is_sparse(x))
    return compressed(result) if is_compressed and isinstance(result, BCOO) and result.n_sparse == 2 else result


def apply(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    name = primitive.name if builtin_primitives.get(primitive.name) is primitive else ""
    types = primitive.type_rule(*[x._aval if _is_sparse(x) else x.aval for x in args], **params)
    if name == "dot_general":
        return _in_format_of(args, contracted(args[0], args[1], params["dimension_numbers"], types))
    if name and (isinstance(primitive, Elementwise) or name == "integer_pow"):
        if name not in _RULES or _is_by_a_scalar(primitive, args, params):
            return _of_data(primitive, args, params)
    if name not in _RULES:
        _refuse(primitive.name, "has no rule for sparse operands")
    operands = [as_bcoo(x) if _is_sparse(x) else x for x in args]
    result = _RULES[name](*operands, **params)
    for given, operand in zip(args, operands):
        if _has_entries_of(result, operand):
            return given._with(data=result.data)
    if name == "transpose":  # As a BCSR it would have to be sorted, only to be multiplied.
        return result
    return [_in_format_of(args, x) for x in result] if primitive.multiple_results else _in_format_of(args, result)
