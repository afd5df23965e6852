"""`jax.api_util`: turning functions of pytrees into functions of flat lists."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from inspect import Signature
from typing import Any

from jiffy._engine.api.functions import as_positions
from jiffy._engine.core.types_of import typeof as shaped_abstractify
from jiffy._engine.trees.flattening import broadcast_prefix, tree_flatten
from jiffy._engine.trees.structure import PyTreeDef
from jiffy._naming import publish_all
from jiffy.compat.core import DebugInfo
from jiffy.compat.extend.linear_util import Store, WrappedFun, transformation2, transformation_with_aux2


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


def _restricted(whole: Callable[..., Any], positions: Any, static: Any, /, *chosen: Any, **kwargs: Any) -> Any:
    given = {n: arg for n, _, arg in static} | dict(zip(positions, chosen, strict=True))
    return whole(*[given[n] for n in range(len(given))], **kwargs)


def argnums_partial(
    f: WrappedFun, dyn_argnums: Any, args: Sequence[Any], require_static_args_hashable: bool = True
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """`f` as a function of only the arguments at `dyn_argnums`, and those arguments."""
    positions = [range(len(args))[n] for n in as_positions(dyn_argnums)]
    for n, arg in enumerate(args):
        if require_static_args_hashable and n not in positions and not isinstance(arg, Hashable):
            raise ValueError(f"Argument {n} is static, so it must be hashable, but it is a {type(arg).__name__}.")

    static = tuple([(n, type(arg), arg) for n, arg in enumerate(args) if n not in positions])  # 1 is not 1.0 in a key.
    return transformation2(_restricted, f, tuple(positions), static), tuple([args[n] for n in positions])


def donation_vector(
    donate_argnums: Sequence[int], donate_argnames: Sequence[str], in_tree: PyTreeDef, kws: bool = True
) -> tuple[bool, ...]:
    """For each leaf, whether it is donated. The structure is that of `(args, kwargs)`, or without `kws` of `args`."""
    numbered = in_tree.unflatten(range(in_tree.num_leaves))
    args, kwargs = numbered if kws else (numbered, {})
    chosen = [arg for n, arg in enumerate(args) if n in donate_argnums]
    donated = set(tree_flatten((chosen, [arg for name, arg in kwargs.items() if name in donate_argnames]))[0])
    return tuple([n in donated for n in range(in_tree.num_leaves)])


def rebase_donate_argnums(donate_argnums: Iterable[int], static_argnums: Iterable[int]) -> tuple[int, ...]:
    """The positions of the donated arguments once the static ones are taken out."""
    donated, static = set(donate_argnums), set(static_argnums)
    if both := donated & static:
        raise ValueError(f"Argument {min(both)} cannot be both static and donated.")
    return tuple([n - sum(other < n for other in static) for n in sorted(donated)])


def infer_argnums_and_argnames(sig: Signature, argnums: Any, argnames: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Complete a choice of arguments that was made only by position, or only by name."""
    either = {n: p.name for n, p in enumerate(sig.parameters.values()) if p.kind is p.POSITIONAL_OR_KEYWORD}
    positions = () if argnums is None else as_positions(argnums)
    names = () if argnames is None else (argnames,) if isinstance(argnames, str) else tuple(argnames)
    if argnums is None:
        return tuple([n for n, name in either.items() if name in names]), names
    return positions, tuple([name for n, name in either.items() if n in positions]) if argnames is None else names


def flatten_axes(name: str, treedef: PyTreeDef, axis_tree: Any) -> list[Any]:
    """One axis, or None, for each leaf of a structure."""
    return broadcast_prefix(axis_tree, treedef.unflatten([0] * treedef.num_leaves), lambda axis: axis is None)


def safe_map(f: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
    """`map` to a list, over iterables that must be equally long."""
    return [f(*items) for items in zip(*iterables, strict=True)]


__all__ = [
    "DebugInfo", "argnums_partial", "debug_info", "donation_vector", "flatten_axes", "flatten_fun",
    "flatten_fun_nokwargs", "rebase_donate_argnums", "safe_map", "shaped_abstractify",
]  # fmt: skip
publish_all(globals())
