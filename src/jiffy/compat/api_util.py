"""`jax.api_util`: turning functions of pytrees into functions of flat lists."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jiffy._engine.core.types_of import typeof as shaped_abstractify
from jiffy._engine.trees.flattening import broadcast_prefix, tree_flatten
from jiffy._engine.trees.structure import PyTreeDef
from jiffy._naming import publish_all
from jiffy.compat.extend.linear_util import Store, transformation_with_aux2


class DebugInfo(NamedTuple):
    """What is being traced, and for which transformation."""

    traced_for: str
    func_name: str


def debug_info(traced_for: str, fun: Callable[..., Any], args: Any, kwargs: Any, **_: Any) -> DebugInfo:
    """Describe a function for error messages."""
    return DebugInfo(traced_for, getattr(fun, "__name__", type(fun).__name__))


def _flat_result(result: Any, store: Store) -> list[Any]:
    leaves, treedef = tree_flatten(result)
    store.store(treedef)
    return leaves


@transformation_with_aux2
def flatten_fun(f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    args, kwargs = in_tree.unflatten(leaves)
    return _flat_result(f(*args, **kwargs), store)


@transformation_with_aux2
def flatten_fun_nokwargs(f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    return _flat_result(f(*in_tree.unflatten(leaves)), store)


def flatten_axes(name: str, treedef: PyTreeDef, axis_tree: Any) -> list[Any]:
    """One axis, or None, for each leaf of a structure."""
    return broadcast_prefix(axis_tree, treedef.unflatten([0] * treedef.num_leaves), lambda axis: axis is None)


def safe_map(f: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
    """`map` to a list, over iterables that must be equally long."""
    return [f(*items) for items in zip(*iterables, strict=True)]


__all__ = [
    "DebugInfo", "debug_info", "flatten_axes", "flatten_fun", "flatten_fun_nokwargs", "safe_map", "shaped_abstractify",
]  # fmt: skip
publish_all(globals())
