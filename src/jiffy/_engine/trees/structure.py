"""`PyTreeDef`: the structure of a pytree, without its leaves.

A structure is nested tuples, so that Python compares two of them without running any code of ours: a leaf is None and a
container is `(type, metadata, children)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jiffy._engine.trees.registry import NAMEDTUPLE, containers, keystr, sorted_keys

TreeNode = Any
NoneType = type(None)


def _walk(node: TreeNode) -> Iterator[TreeNode]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if node is not None:
            pending.extend(node[2])


def _build(node: TreeNode, next_leaf: Callable[[], Any]) -> Any:
    cls, metadata, nodes = node
    children = []
    for child in nodes:
        children.append(next_leaf() if child is None else _build(child, next_leaf))
    if cls is list:
        return children
    if cls is tuple:
        return tuple(children)
    if cls is dict:
        return dict(zip(metadata, children))
    return containers[cls].from_iter(metadata, tuple(children))


def _fold(node: TreeNode, at_leaf: Callable[[], Any], combine: Callable[[TreeNode, list[Any]], Any]) -> Any:
    if node is None:
        return at_leaf()
    children = []
    for child in node[2]:
        children.append(_fold(child, at_leaf, combine))
    return combine(node, children)


def _text(node: TreeNode, children: list[str]) -> str:
    cls, metadata, _ = node
    inside = ", ".join(children)
    if cls is NoneType:
        return "None"
    if cls is list:
        return f"[{inside}]"
    if cls is tuple:
        return f"({inside}{',' * (len(children) == 1)})"
    if cls is dict:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(metadata, children)) + "}"
    label = f"namedtuple[{cls.__name__}]" if containers[cls] is NAMEDTUPLE else f"{cls.__name__}[{metadata}]"
    return f"CustomNode({label}, [{inside}])"


def child_keys(node: TreeNode) -> list[Any]:
    """The keys of a container's children, from its structure alone."""
    cls, metadata, children = node
    container = containers[cls]
    if container.with_keys is not None:
        # Such a class names children only given an instance, and may refuse to be built from placeholders.
        try:
            instance = container.from_iter(metadata, tuple(object() for _ in children))
            return [key for key, _ in container.with_keys(instance)[0]]
        except Exception:
            pass
    return list(container.keys(metadata, len(children)))


class _Mismatch(Exception):
    def __init__(self, expected: str, found: str) -> None:
        self.expected, self.found = expected, found
        self.path: list[Any] = []


def _same_metadata(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except ValueError as error:
        raise _not_comparable(error) from error


def _not_comparable(error: Exception) -> ValueError:
    return ValueError(
        "The metadata of a pytree node must compare with ==, so it cannot hold arrays. "
        f"Make them children instead. Comparing raised: {error}"
    )


def _collect_up_to(node: TreeNode, tree: Any, found: list[Any]) -> None:
    cls, metadata, nodes = node
    if type(tree) is not cls:
        if cls is NoneType:
            raise _Mismatch("None", f"a {type(tree).__name__} (to treat None as a leaf, pass is_leaf)")
        raise _Mismatch(f"a {cls.__name__}", "None" if tree is None else f"a {type(tree).__name__}")
    if cls is list or cls is tuple:
        children = tree
    elif cls is dict:
        if sorted_keys(tree) != metadata:
            raise _Mismatch(f"the dict keys {list(metadata)}", str(list(sorted_keys(tree))))
        children = [tree[key] for key in metadata]
    else:
        children, other = containers[cls].to_iter(tree)
        if not _same_metadata(metadata, other):
            raise _Mismatch(f"a {cls.__name__} with the metadata {metadata!r}", repr(other))
        children = tuple(children)
    if len(children) != len(nodes):
        raise _Mismatch(f"a {cls.__name__} of length {len(nodes)}", f"one of length {len(children)}")
    if not any(nodes):
        found.extend(children)
        return
    for index, child in enumerate(nodes):
        if child is None:
            found.append(children[index])
            continue
        try:
            _collect_up_to(child, children[index], found)
        except _Mismatch as mismatch:
            mismatch.path.insert(0, child_keys(node)[index])
            raise


class PyTreeDef:
    """The containers of a pytree, with a hole for each leaf."""

    __slots__ = ("_root", "num_leaves", "_hash", "_flatten", "_unflatten", "__weakref__")
    _flatten: Callable[[Any], list[Any] | None]  # These two are set by `specialising.py`, when first asked for.
    _unflatten: Callable[[Sequence[Any]], Any]

    def __init__(self, root: TreeNode, num_leaves: int) -> None:
        self._root, self.num_leaves = root, num_leaves
        self._hash: int | None = None

    @classmethod
    def _of(cls, root: TreeNode) -> PyTreeDef:
        return cls(root, sum(node is None for node in _walk(root)))

    @property
    def num_nodes(self) -> int:
        """How many containers and leaves there are."""
        return sum(1 for _ in _walk(self._root))

    def _counted(self, leaves: Iterable[Any]) -> Sequence[Any]:
        leaves = leaves if type(leaves) is list or type(leaves) is tuple else list(leaves)
        if len(leaves) != self.num_leaves:
            amount = "few" if len(leaves) < self.num_leaves else "many"
            raise ValueError(f"Too {amount} leaves: got {len(leaves)} for a structure that holds {self.num_leaves}.")
        return leaves

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The pytree of this structure with these leaves."""
        values = self._counted(leaves)
        return values[0] if self._root is None else _build(self._root, iter(values).__next__)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The subtrees of `tree` that stand where this structure has its leaves."""
        if self._root is None:
            return [tree]
        found: list[Any] = []
        try:
            _collect_up_to(self._root, tree, found)
        except _Mismatch as mismatch:
            raise ValueError(
                f"pytree structure error at {keystr(mismatch.path) or 'the root'}: "
                f"expected {mismatch.expected}, but got {mismatch.found}."
            ) from None
        return found

    def children(self) -> list[PyTreeDef]:
        """The structure of each child of the root."""
        return [] if self._root is None else [self._of(child) for child in self._root[2]]

    def node_data(self) -> tuple[type, Any] | None:
        """The root's type and metadata, or None if it is a leaf."""
        if self._root is None:
            return None
        cls, metadata, _ = self._root
        return cls, list(metadata) if cls is dict else None if containers[cls] is NAMEDTUPLE else metadata

    @staticmethod
    def from_node_data_and_children(
        registry: Any, node_data: tuple[type, Any] | None, children: Iterable[PyTreeDef]
    ) -> PyTreeDef:
        """The inverse of `node_data` and `children`. There is one registry, so that argument is not read."""
        if node_data is None:
            return LEAF
        cls, metadata = node_data
        if containers[cls] is None:
            raise ValueError(f"{cls} is not a pytree node type.")
        metadata = tuple(metadata) if cls is dict else cls if containers[cls] is NAMEDTUPLE else metadata
        children = list(children)
        root = (cls, metadata, tuple([child._root for child in children]))
        return PyTreeDef(root, sum(child.num_leaves for child in children))

    def compose(self, inner: PyTreeDef) -> PyTreeDef:
        """This structure with `inner` in the place of each leaf."""
        root = _fold(self._root, lambda: inner._root, lambda node, children: (node[0], node[1], tuple(children)))
        return PyTreeDef(root, self.num_leaves * inner.num_leaves)

    def walk(
        self, f_node: Callable[[tuple[Any, ...], Any], Any], f_leaf: Callable[[Any], Any] | None, leaves: Iterable[Any]
    ) -> Any:
        """Fold from the leaves up: `f_leaf(leaf)` at each leaf and `f_node(results, metadata)` at each container."""
        values = self._counted(leaves)
        results = iter(values) if f_leaf is None else map(f_leaf, values)
        return _fold(
            self._root,
            results.__next__,
            lambda node, children: f_node(tuple(children), list(node[1]) if node[0] is dict else node[1]),
        )

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        try:
            return type(other) is PyTreeDef and self.num_leaves == other.num_leaves and self._root == other._root
        except ValueError as error:
            raise _not_comparable(error) from error

    def __hash__(self) -> int:
        # Metadata need not be hashable, so it stays out. The count and the first few nodes tell most structures apart.
        if self._hash is None:
            top = () if self._root is None else (self._root, *self._root[2][:6])
            self._hash = hash((self.num_leaves, *[node and (node[0], len(node[2])) for node in top]))
        return self._hash

    def __repr__(self) -> str:
        return f"PyTreeDef({_fold(self._root, lambda: '*', _text)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self._root, self.num_leaves)


LEAF = PyTreeDef(None, 1)


def leaf_paths(treedef: PyTreeDef) -> list[str]:
    """Where each leaf is, as text such as `['w'][0]`."""

    def prefixed(node: TreeNode, children: list[list[str]]) -> list[str]:
        return [f"{key}{path}" for key, paths in zip(child_keys(node), children) for path in paths]

    return _fold(treedef._root, lambda: [""], prefixed)
