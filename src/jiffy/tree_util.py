"""Working with pytrees, and teaching jiffy new container types. `jiffy.tree` has the shorter spellings."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from jiffy._engine.trees.flattening import (
    IsLeaf,
    broadcast_prefix,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
    tree_structure,
    tree_unflatten,
)
from jiffy._engine.trees.registry import (
    Container,
    DictKey,
    Flatten,
    FlattenedIndexKey,
    GetAttrKey,
    Partial,
    SequenceKey,
    Unflatten,
    containers,
    keystr,
    register_container,
    register_pytree_node,
)
from jiffy._engine.trees.structure import PyTreeDef
from jiffy._naming import publish_all as _publish_all

__all__ = [
    "DictKey", "FlattenedIndexKey", "GetAttrKey", "KeyEntry", "KeyPath", "Partial", "PyTreeDef", "SequenceKey",
    "all_leaves", "default_registry", "flatten_one_level", "flatten_one_level_with_keys", "is_tree_node", "keystr",
    "register_dataclass", "register_pytree_node", "register_pytree_node_class", "register_pytree_with_keys",
    "register_pytree_with_keys_class", "register_static", "tree_all", "tree_broadcast", "tree_flatten",
    "tree_flatten_with_path", "tree_leaves", "tree_leaves_with_path", "tree_map", "tree_map_with_path", "tree_reduce",
    "tree_reduce_associative", "tree_structure", "tree_transpose", "tree_unflatten", "treedef_children",
    "treedef_is_leaf", "treedef_tuple",
]  # fmt: skip

KeyEntry = TypeVar("KeyEntry")
KeyPath = tuple[KeyEntry, ...]

_Class = TypeVar("_Class", bound=type)
_UNSET: Any = object()


def register_pytree_with_keys(
    nodetype: type, flatten_with_keys: Flatten, unflatten_func: Unflatten, flatten_func: Flatten | None = None
) -> None:
    """Like `register_pytree_node`, where the children come as (key, child) pairs."""

    def without_keys(node: Any) -> tuple[list[Any], Any]:
        pairs, metadata = flatten_with_keys(node)
        return [child for _, child in pairs], metadata

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: Any) -> Any:
    """Class decorator: register by the method `tree_flatten` and the class method `tree_unflatten`."""
    register_pytree_node(cls, lambda node: node.tree_flatten(), cls.tree_unflatten)
    return cls


def register_pytree_with_keys_class(cls: Any) -> Any:
    """Class decorator: register by `tree_flatten_with_keys`, `tree_unflatten` and, if there, `tree_flatten`."""
    plain = (lambda node: node.tree_flatten()) if hasattr(cls, "tree_flatten") else None
    register_pytree_with_keys(cls, lambda node: node.tree_flatten_with_keys(), cls.tree_unflatten, plain)
    return cls


def register_static(cls: _Class) -> _Class:
    """Make instances part of the structure: they have no leaves, and jit compares them by value."""
    register_container(cls, Container(lambda node: ((), node), lambda node, _: node))
    return cls


def _check_fields(nodetype: type, expected: set[str], listed: Sequence[str]) -> None:
    problems = {
        "missing": expected.difference(listed),
        "unexpected": set(listed) - expected,
        "listed twice": {name for name in listed if listed.count(name) > 1},
    }
    found = "; ".join(f"{problem}: {sorted(names)}" for problem, names in problems.items() if names)
    if found:
        raise ValueError(f"data_fields and meta_fields must cover the init fields of {nodetype.__name__} ({found}).")


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Make a dataclass a container. Unless they are listed, fields with `static` metadata are the structure."""
    is_dataclass = dataclasses.is_dataclass(nodetype)
    declared = dataclasses.fields(nodetype) if is_dataclass else ()
    fields = [field for field in declared if field.init and field.name not in drop_fields]
    if data_fields is None and meta_fields is None and is_dataclass:
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
        data_fields = [field.name for field in fields if not field.metadata.get("static")]
    if data_fields is None or meta_fields is None:
        raise TypeError("Give both data_fields and meta_fields. Only a dataclass can go without, and then omits both.")
    data, meta = tuple(data_fields), tuple(meta_fields)
    if is_dataclass:
        _check_fields(nodetype, {field.name for field in fields}, data + meta)
    names, keys = meta + data, tuple(map(GetAttrKey, data))
    container = Container(
        lambda node: ([getattr(node, name) for name in data], tuple([getattr(node, name) for name in meta])),
        lambda metadata, children: nodetype(**dict(zip(names, (*metadata, *children)))),
        keys=lambda metadata, count: keys,
    )
    register_container(nodetype, container)
    return nodetype


def is_tree_node(typ: type) -> bool:
    """Whether instances of a type are containers."""
    return containers[typ] is not None


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether every item is a leaf."""
    return all((is_leaf is not None and is_leaf(item)) or not is_tree_node(type(item)) for item in iterable)


def _container_of(tree: Any) -> Container:
    if not is_tree_node(type(tree)):
        raise ValueError(f"A {type(tree).__name__} is a leaf, so it has no children.")
    return containers[type(tree)]


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Any]:
    """A container's own children, and its metadata."""
    children, metadata = _container_of(tree).to_iter(tree)
    return tuple(children) if type(tree) in (tuple, dict) or tree is None else list(children), metadata


def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[Any, Any]], Any]:
    """A container's own (key, child) pairs, and its metadata."""
    return _container_of(tree).keyed_children(tree)


def tree_leaves_with_path(
    tree: Any, is_leaf: Callable[..., Any] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[Any, Any]]:
    """Each leaf, paired with the keys that lead to it."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[..., Any] | None = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, with each leaf's key path as the first argument of `f`."""
    pairs, treedef = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    return treedef.unflatten([f(*pair, *others) for pair, *others in zip(pairs, *map(treedef.flatten_up_to, rest))])


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = _UNSET, is_leaf: IsLeaf = None
) -> Any:
    """Fold the leaves from the left."""
    start = () if initializer is _UNSET else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any], tree: Any, *, identity: Any = _UNSET, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves by halves, so that the chain of operations is short. No leaves give `identity`."""

    def combine(leaves: list[Any]) -> Any:
        half = len(leaves) // 2
        return operation(combine(leaves[:half]), combine(leaves[half:])) if half else leaves[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _UNSET:
        raise TypeError("A pytree with no leaves can be reduced only if `identity` is given.")
    return combine(leaves) if leaves else identity


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree shaped like `full_tree`, in which each leaf is the leaf of `prefix_tree` above it."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def tree_transpose(outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any) -> Any:
    """Turn a tree of trees inside out. The inner structure, if None, is that of the first inner tree."""
    leaves, treedef = tree_flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(leaves) != width * outer_treedef.num_leaves:
        raise TypeError(f"Mismatch: transposing needs {outer_treedef.compose(inner_treedef)}, but got {treedef}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[start::width]) for start in range(width)])


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structure of each child of the root."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether a structure has no children: a leaf, or an empty container."""
    return treedef._root is None or not treedef._root[2]


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees with these structures."""
    return PyTreeDef.from_node_data_and_children(default_registry, (tuple, None), treedefs)


class _Registry:
    """The one registry of container types, as an object."""

    flatten = staticmethod(tree_flatten)
    flatten_one_level = staticmethod(flatten_one_level)
    flatten_one_level_with_keys = staticmethod(flatten_one_level_with_keys)
    is_node = staticmethod(is_tree_node)


default_registry = _Registry()

_publish_all(globals())
