"""Derivatives with respect to the stored elements of sparse arguments. They are sparse arrays with the same entries."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jiffy._engine.api.derivatives import autodiff, jacobians
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic import views
from jiffy._engine.trees.flattening import tree_map
from jiffy.experimental.sparse._formats import JAXSparse, is_sparse
from jiffy.experimental.sparse._matrices import Matrix
from jiffy.tree_util import register_dataclass

Function = Callable[..., Any]
Argnums = int | Sequence[int]


@register_dataclass
@dataclass
class _Stored:
    """The data of the sparse argument with this number."""

    data: Array
    number: int = field(metadata={"static": True})


def _holding(mat: JAXSparse, data: Array) -> JAXSparse:
    """A Jacobian's leading axes become batch axes."""
    if not (extra := data.shape[: data.ndim - mat.data.ndim]):
        return mat._with(data=data)
    mat = mat._as_bcoo() if isinstance(mat, Matrix) else mat
    batched = mat._map(lambda x: views.broadcast_in_dim(x, extra + x.shape, range(len(extra), len(extra) + x.ndim)), ())
    return batched._with(data=data, shape=extra + mat.shape)


def _derivative(transform: Function, fun: Function, argnums: Argnums, has_aux: bool, options: Any) -> Function:
    chosen = list(map(operator.index, argnums)) if isinstance(argnums, Sequence) else [operator.index(argnums)]

    @functools.wraps(fun, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        mats: list[JAXSparse] = []

        def strip(x: Any) -> Any:
            if not is_sparse(x):
                return x
            mats.append(x)
            return _Stored(x.data, len(mats) - 1)

        def restore(tree: Any) -> Any:
            return tree_map(
                lambda x: _holding(mats[x.number], x.data) if type(x) is _Stored else x,
                tree,
                is_leaf=lambda x: type(x) is _Stored or is_sparse(x),
            )

        varied = [n in chosen or n - len(args) in chosen for n in range(len(args))]

        def of_data(*given: Any) -> Any:
            return fun(*[restore(x) if is_varied else x for x, is_varied in zip(given, varied)], **kwargs)

        stripped = [tree_map(strip, x, is_leaf=is_sparse) if is_varied else x for x, is_varied in zip(args, varied)]
        return restore(transform(of_data, argnums=argnums, has_aux=has_aux, **options)(*stripped))

    return derivative


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `jax.grad`, for arguments that may be sparse."""
    return _derivative(autodiff.grad, fun, argnums, has_aux, kwargs)


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `jax.value_and_grad`, for arguments that may be sparse."""
    return _derivative(autodiff.value_and_grad, fun, argnums, has_aux, kwargs)


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `jax.jacfwd`, for arguments that may be sparse. The axes of the result become batch axes."""
    return _derivative(jacobians.jacfwd, fun, argnums, has_aux, kwargs)


def jacrev(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """As `jax.jacrev`, for arguments that may be sparse. The axes of the result become batch axes."""
    return _derivative(jacobians.jacrev, fun, argnums, has_aux, kwargs)


jacobian = jacrev
