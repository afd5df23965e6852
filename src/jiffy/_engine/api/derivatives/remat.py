"""`checkpoint`: recompute a function's intermediate values in the backward pass instead of storing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.api.functions import (
    Flat,
    argument_paths,
    as_arrays,
    as_positions,
    check_callable,
    looks_like,
    name_of,
    positional_names,
)
from jiffy._engine.api.refs.passing import closing_over_refs
from jiffy._engine.api.refs.ref import any_refs
from jiffy._engine.api.surroundings import traced_once
from jiffy._engine.base import flagged, here, merge, unflagged
from jiffy._engine.core import ClosedJaxpr, Primitive
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.primitives.calls.control import checkpoint_p, name_p
from jiffy._engine.transforms.calls.saving import Policy
from jiffy._engine.trees.flattening import tree_flatten, tree_map
from jiffy._engine.trees.structure import PyTreeDef


def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    concrete: bool = False,
) -> Callable[..., Any]:
    """Make reverse mode store only `fun`'s inputs, and whatever `policy` allows, and recompute the rest."""
    if fun is None:
        static: dict[str, Any] = {"static_argnums": static_argnums, "static_argnames": static_argnames}
        return partial(checkpoint, prevent_cse=prevent_cse, policy=policy, concrete=concrete, **static)
    check_callable(fun, "checkpoint")
    if concrete:
        raise NotImplementedError("checkpoint does not support concrete=True. List those arguments in static_argnums.")
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    named_positions = [n for n, name in enumerate(positional_names(fun) if names else ()) if name in names]

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        positions = as_positions(static_argnums)
        if not all(-len(args) <= n < len(args) for n in positions):
            raise ValueError(f"{here()}: static_argnums is {static_argnums}, for {len(args)} positional arguments.")
        static = [n in (*positions, *named_positions) or n - len(args) in positions for n in range(len(args))]
        fixed = {name: kwargs.pop(name) for name in names if name in kwargs}
        given, restored = (unflagged(static, args), kwargs), None
        if any_refs(tree_flatten(given)[0]):
            given, restored = closing_over_refs(given)
        leaves, in_tree = tree_flatten(given)
        paths = partial(argument_paths, fun, in_tree, flagged(static, range(len(args))))
        inputs = as_arrays(leaves, paths, " If it is a setting rather than data, list it in static_argnums.")

        def dynamic(values: Sequence[Any], keywords: dict[str, Any]) -> Any:
            values, keywords = restored((values, keywords)) if restored else (values, keywords)
            return fun(*merge(static, flagged(static, args), values), **keywords, **fixed)

        def trace() -> tuple[ClosedJaxpr, list[Any], PyTreeDef]:
            flat = Flat(dynamic, in_tree, name_of(fun))
            return *hoist_constants(trace_flat(flat, avals, flat.name, paths)), flat.out_tree

        avals = tuple([x.aval for x in inputs])
        is_plain = not (any(static) or fixed or restored)  # A static argument may be any object, and may have changed.
        program, consts, out_tree = traced_once(fun, ("checkpoint", in_tree, avals), trace) if is_plain else trace()
        params = {"jaxpr": program, "prevent_cse": bool(prevent_cse), "differentiated": False, "policy": policy}
        return out_tree.unflatten(map(renewed, checkpoint_p.bind(*consts, *inputs, **params)))

    return looks_like(fun, checkpointed)


def checkpoint_name(x: Any, name: str) -> Any:
    """Label a value, so that a checkpoint policy can choose it by name."""
    return tree_map(lambda leaf: name_p(leaf, name=name), x)


class checkpoint_policies:
    """Ready-made policies. A policy is called as `policy(primitive, *avals, **params)`, and True means store."""

    @staticmethod
    def everything_saveable(*_: Any, **__: Any) -> bool:
        """Store whatever the backward pass needs."""
        return True

    @staticmethod
    def nothing_saveable(*_: Any, **__: Any) -> bool:
        """Recompute everything."""
        return False

    @staticmethod
    def dots_saveable(primitive: Primitive, *_: Any, **__: Any) -> bool:
        """Store matrix products and convolutions."""
        return primitive.name in ("dot_general", "conv_general_dilated")

    @staticmethod
    def dots_with_no_batch_dims_saveable(primitive: Primitive, *_: Any, **params: Any) -> bool:
        """Store the matrix products that have no batch axes."""
        return primitive.name == "dot_general" and not params["dimension_numbers"][1][0]

    checkpoint_dots = dots_saveable
    checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable

    @staticmethod
    def save_only_these_names(*names: str) -> Policy:
        """Store only the values with these names."""
        return lambda primitive, *_, **params: primitive.name == "name" and params["name"] in names

    @staticmethod
    def save_any_names_but_these(*names: str) -> Policy:
        """Store only named values, but not those with these names."""
        return lambda primitive, *_, **params: primitive.name == "name" and params["name"] not in names

    @staticmethod
    def save_anything_except_these_names(*names: str) -> Policy:
        """Store every value but those with these names."""
        return lambda primitive, *_, **params: primitive.name != "name" or params["name"] not in names

    @staticmethod
    def save_and_offload_only_these_names(
        *, names_which_can_be_saved: Any, names_which_can_be_offloaded: Any, offload_src: str, offload_dst: str
    ) -> Policy:
        """Store the values with either kind of name. A device has one kind of memory here, so all stay in it."""
        return checkpoint_policies.save_only_these_names(*names_which_can_be_saved, *names_which_can_be_offloaded)

    @staticmethod
    def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Policy:
        """Store the matrix products that have no batch axes, likewise."""
        return checkpoint_policies.dots_with_no_batch_dims_saveable

    @staticmethod
    def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
        """Store what either policy would."""
        return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)
