"""Pytrees: nested containers, taken apart into their leaves and a structure.

Each traversal is its own loop, with leaves handled inline, because these run on every call of a transformed function.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from jiffy._engine.trees.registry import containers, sorted_keys
from jiffy._engine.trees.structure import LEAF, PyTreeDef, TreeNode

IsLeaf = Callable[[Any], Any] | None
KeyPath = tuple[Any, ...]

# Comparing two structures takes two levels of Python's recursion limit (1,000) for each level of nesting.
MAX_DEPTH = 300


def _too_deep(tree: Any) -> NoReturn:
    raise RecursionError(
        f"A pytree can be nested {MAX_DEPTH} deep, and this one goes further, through a {type(tree).__name__}. "
        "Most likely it has a cycle: a container that contains itself."
    )


def _is_iterable(children: Any) -> bool:
    return type(children) is tuple or hasattr(children, "__iter__") or hasattr(children, "__getitem__")


def _open(tree: Any, container: Any, depth: int) -> tuple[Iterable[Any], Any]:
    if depth >= MAX_DEPTH:
        _too_deep(tree)
    opened = container.to_iter(tree)
    if not isinstance(opened, (tuple, list)) or len(opened) != 2 or not _is_iterable(opened[0]):
        raise ValueError(f"Flattening a {type(tree).__name__} must give (children, metadata), but gave {opened!r}.")
    return opened[0], opened[1]


def _flatten(tree: Any, leaves: list[Any], is_leaf: IsLeaf, depth: int) -> TreeNode:
    cls = type(tree)
    children: Iterable[Any]
    if (cls is tuple or cls is list) and depth < MAX_DEPTH:
        children, metadata = tree, None
    elif cls is dict and depth < MAX_DEPTH:
        metadata = sorted_keys(tree)
        children = map(tree.__getitem__, metadata)
    else:
        children, metadata = _open(tree, containers[cls], depth)
    nodes: list[TreeNode] = []
    for child in children:
        if (is_leaf is not None and is_leaf(child)) or containers[type(child)] is None:
            leaves.append(child)
            nodes.append(None)
        else:
            nodes.append(_flatten(child, leaves, is_leaf, depth + 1))
    return cls, metadata, tuple(nodes)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves from left to right (a dict's by sorted key), and the structure that holds them."""
    if (is_leaf is not None and is_leaf(tree)) or containers[type(tree)] is None:
        return [tree], LEAF
    leaves: list[Any] = []
    root = _flatten(tree, leaves, is_leaf, 0)
    return leaves, PyTreeDef(root, len(leaves))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`."""
    return treedef.unflatten(leaves)


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of a pytree."""
    return tree_flatten(tree, is_leaf)[1]


def _collect(children: Iterable[Any], leaves: list[Any], is_leaf: IsLeaf, depth: int) -> None:
    for child in children:
        cls = type(child)
        if (is_leaf is not None and is_leaf(child)) or containers[cls] is None:
            leaves.append(child)
        elif (cls is tuple or cls is list) and depth < MAX_DEPTH:
            _collect(child, leaves, is_leaf, depth + 1)
        elif cls is dict and depth < MAX_DEPTH:
            _collect(map(child.__getitem__, sorted_keys(child)), leaves, is_leaf, depth + 1)
        else:
            _collect(_open(child, containers[cls], depth)[0], leaves, is_leaf, depth + 1)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a pytree, in the order of `tree_flatten`."""
    leaves: list[Any] = []
    _collect((tree,), leaves, is_leaf, 0)
    return leaves


def _map_one(f: Callable[[Any], Any], children: Iterable[Any], is_leaf: IsLeaf, depth: int) -> list[Any]:
    results = []
    for child in children:
        cls = type(child)
        if (is_leaf is not None and is_leaf(child)) or containers[cls] is None:
            results.append(f(child))
        elif (cls is tuple or cls is list) and depth < MAX_DEPTH:
            results.append(cls(_map_one(f, tuple(child), is_leaf, depth + 1)))
        elif cls is dict and depth < MAX_DEPTH:
            keys = sorted_keys(child)
            results.append(dict(zip(keys, _map_one(f, map(child.__getitem__, keys), is_leaf, depth + 1))))
        else:
            inner, metadata = _open(child, containers[cls], depth)
            results.append(containers[cls].from_iter(metadata, tuple(_map_one(f, tuple(inner), is_leaf, depth + 1))))
    return results


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to each leaf of `tree`, along with what stands at the same place in each of `rest`."""
    if not rest:
        return _map_one(f, (tree,), is_leaf, 0)[0]
    leaves, treedef = tree_flatten(tree, is_leaf)
    # Not `map`, which would take a StopIteration from `f` for the end of the leaves.
    return treedef.unflatten([f(*group) for group in zip(leaves, *map(treedef.flatten_up_to, rest))])


def _flatten_with_path(
    path: KeyPath, tree: Any, found: list[tuple[KeyPath, Any]], is_leaf: Callable[..., Any] | None, takes_path: bool
) -> TreeNode:
    container = containers[type(tree)]
    if (is_leaf is not None and (is_leaf(path, tree) if takes_path else is_leaf(tree))) or container is None:
        found.append((path, tree))
        return None
    if len(path) >= MAX_DEPTH:
        _too_deep(tree)
    pairs, metadata = container.keyed_children(tree)
    nodes = []
    for key, child in pairs:
        nodes.append(_flatten_with_path((*path, key), child, found, is_leaf, takes_path))
    return type(tree), metadata, tuple(nodes)


def tree_flatten_with_path(
    tree: Any, is_leaf: Callable[..., Any] | None = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Like `tree_flatten`, with each leaf paired with the keys that lead to it."""
    found: list[tuple[KeyPath, Any]] = []
    root = _flatten_with_path((), tree, found, is_leaf, is_leaf_takes_path)
    return found, PyTreeDef(root, len(found))


def is_none(value: Any) -> bool:
    """As `is_leaf`, for prefix trees in which None is a choice."""
    return value is None


def broadcast_prefix(prefix: Any, tree: Any, is_leaf: IsLeaf = None, is_leaf_of_tree: IsLeaf = None) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that stands at or above it."""
    values, treedef = tree_flatten(prefix, is_leaf)
    spread: list[Any] = []
    for value, subtree in zip(values, treedef.flatten_up_to(tree)):
        spread += [value] * len(tree_leaves(subtree, is_leaf_of_tree))
    return spread
