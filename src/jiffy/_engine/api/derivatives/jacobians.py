"""Whole matrices of derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.api.derivatives.autodiff import (
    Differentiated,
    check_kinds,
    check_reverse_inputs,
    check_reverse_outputs,
    linearize_flat,
    select_arguments,
)
from jiffy._engine.api.functions import (
    check_callable,
    looks_like,
)
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import dtypes
from jiffy._engine.core import Array
from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import instantiate, zeros
from jiffy._engine.transforms.derivatives.jvp import jvp_flat
from jiffy._engine.trees.structure import PyTreeDef


def _basis(values: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
    """Every unit direction in the space of these arrays, stacked first, and each array's range of directions."""
    stops = list(itertools.accumulate(x.size for x in values))
    ranges, total, basis = list(zip([0, *stops], stops)), sum(x.size for x in values), []
    for x, (start, _) in zip(values, ranges):
        rows, columns = (views.iota(dtypes.int32, (total, x.size), axis) for axis in (0, 1))
        basis.append(
            views.reshape(el.convert(el.eq(rows, el.add(columns, start)), x.dtype, x.weak_type), (total, *x.shape))
        )
    return basis, ranges


def _jacobian(in_tree: PyTreeDef, out_tree: PyTreeDef, argnums: Any, blocks: list[list[Array]]) -> Any:
    rows = [in_tree.unflatten(row) for row in blocks]
    return out_tree.unflatten([row[0] if hasattr(argnums, "__index__") else row for row in rows])


def jacfwd(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun`, column by column, by forward mode."""
    check_callable(fun, "jacfwd")

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, inputs, in_tree, paths = select_arguments(fun, argnums, args, kwargs)
        check_kinds("jacfwd", "input", inputs, paths, "c" if holomorphic else "f", "See holomorphic=, or jax.jvp.")
        flat, (basis, ranges) = Differentiated(restricted, in_tree, has_aux), _basis(inputs)
        results: list[Array] = []

        def column(*direction: Array) -> list[Any]:
            values, tangents = jvp_flat(flat, inputs, direction)
            results.extend(values)
            return [zeros(y.aval) if type(t) is Zero else t for y, t in zip(values, tangents)]

        columns = vmap(column, out_axes=-1, axis_size=sum(x.size for x in inputs))(*basis)
        if holomorphic:
            check_reverse_outputs("jacfwd", results, flat.out_tree, holomorphic)
        blocks = [
            [views.reshape(views.slice_axis(c, y.ndim, *span), y.shape + x.shape) for x, span in zip(inputs, ranges)]
            for y, c in zip(results, columns)
        ]
        matrix = _jacobian(in_tree, flat.out_tree, argnums, blocks)
        return (matrix, flat.aux) if has_aux else matrix

    return looks_like(fun, jacobian)


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun`, row by row, by reverse mode."""
    check_callable(fun, "jacrev")

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, inputs, in_tree, paths = select_arguments(fun, argnums, args, kwargs)
        check_reverse_inputs("jacrev", inputs, paths, holomorphic, allow_int)
        flat = Differentiated(restricted, in_tree, has_aux)
        results, linear, residuals = linearize_flat(flat, inputs)
        check_reverse_outputs("jacrev", results, flat.out_tree, holomorphic)
        basis, ranges = _basis(results)
        pull = vmap(
            lambda *ct: list(map(instantiate, linear.backward(residuals, ct))), axis_size=sum(y.size for y in results)
        )
        rows = pull(*basis)
        blocks = [
            [views.reshape(views.slice_axis(r, 0, *span), y.shape + x.shape) for x, r in zip(inputs, rows)]
            for y, span in zip(results, ranges)
        ]
        matrix = _jacobian(in_tree, flat.out_tree, argnums, blocks)
        return (matrix, flat.aux) if has_aux else matrix

    return looks_like(fun, jacobian)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fun`, by forward mode over reverse mode."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
