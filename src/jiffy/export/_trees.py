"""Storing the structure of pytrees. A file names a class only by what this process has registered it as."""

from __future__ import annotations

import base64
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from jiffy._engine.base import here
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.registry import NAMEDTUPLE, containers
from jiffy._engine.trees.structure import LEAF, PyTreeDef
from jiffy.export._framing import Refusal, damaged

T = TypeVar("T", bound=type)
_SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list, "none": type(None)}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": OrderedDict}
_BUILT_IN = {cls: name for name, cls in (_SEQUENCES | _MAPPINGS).items()}


class _Registration(NamedTuple):
    cls: Any
    name: str
    to_bytes: Callable[[Any], bytes]
    from_bytes: Callable[[bytes], Any]
    build: Callable[[Any, Sequence[Any]], Any] | None


_registered: dict[type | str, _Registration] = {}  # By class, and by name.


def register_pytree_node_serialization(
    nodetype: T,
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Sequence[Any]], Any] | None = None,
) -> T:
    """Let a pytree class be among the arguments or results of a stored function. Do this in both processes.

    The two functions turn its metadata into bytes and back. `from_children(metadata, children)` may make an instance
    from what they give, and then only its structure is used.
    """
    for key in (nodetype, serialized_name):
        if (taken := _registered.get(key)) is not None:
            raise ValueError(f"{here()}: {taken.cls} is already registered for serialization, as {taken.name!r}.")
    entry = _Registration(nodetype, serialized_name, serialize_auxdata, deserialize_auxdata, from_children)
    _registered[nodetype] = _registered[serialized_name] = entry
    return nodetype


def register_namedtuple_serialization(nodetype: T, *, serialized_name: str) -> T:
    """Let a named tuple be among the arguments or results of a stored function. Do this in both processes."""
    if not (issubclass(nodetype, tuple) and hasattr(nodetype, "_fields")):
        raise ValueError(f"{here()}: {nodetype} is no named tuple. Use register_pytree_node_serialization.")
    fields = ",".join(nodetype._fields).encode()

    def check(stored: bytes) -> None:
        if stored != fields:
            raise Refusal(f"{here()}: {serialized_name!r} was stored with the fields {stored!r}, but has {fields!r}.")

    return register_pytree_node_serialization(
        nodetype, serialized_name=serialized_name, serialize_auxdata=lambda _: fields, deserialize_auxdata=check
    )


def write_tree(tree: PyTreeDef) -> Any:
    if (root := tree.node_data()) is None:
        return None
    (cls, metadata), children = root, list(map(write_tree, tree.children()))
    if cls in _SEQUENCES.values():
        return [_BUILT_IN[cls], children]
    if cls in _MAPPINGS.values():
        if any(type(key) not in (str, int) for key in metadata):
            raise TypeError(f"{here()}: a dict can be serialized if its keys are strings or integers, not {metadata}.")
        return [_BUILT_IN[cls], children, list(metadata)]
    if (entry := _registered.get(cls)) is None:
        kind = "namedtuple" if containers[cls] is NAMEDTUPLE else "pytree_node"
        raise ValueError(f"{here()}: {cls} cannot be serialized until it is given to register_{kind}_serialization.")
    return ["registered", children, entry.name, base64.b64encode(entry.to_bytes(metadata)).decode()]


def _root(stored: Any) -> tuple[type, Any]:
    match stored:
        case [str(kind), list(children)] if kind in _SEQUENCES and not (kind == "none" and children):
            return _SEQUENCES[kind], None
        case [str(kind), list(children), list(keys)] if kind in _MAPPINGS and len(children) == len(keys):
            is_ordered = kind != "dict" or keys == sorted(keys)
            if set(map(type, keys)) <= {str, int} and len(set(keys)) == len(keys) and is_ordered:
                return _MAPPINGS[kind], tuple(keys)
        case ["registered", list(children), str(name), str(text)]:
            if (entry := _registered.get(name)) is None:
                raise Refusal(
                    f"{here()}: this exported function uses a class that was registered for serialization as "
                    f"{name!r}. Register it here too, before loading."
                )
            metadata = entry.from_bytes(base64.b64decode(text, validate=True))
            if entry.build is not None:
                return tree_flatten(entry.build(metadata, [0] * len(children)))[1].node_data()  # type: ignore[return-value]
            if containers[entry.cls] is not NAMEDTUPLE or len(children) == len(entry.cls._fields):
                return entry.cls, metadata
    raise damaged(f"{stored!r:.100} is no pytree")


def read_tree(stored: Any) -> PyTreeDef:
    if stored is None:
        return LEAF
    return PyTreeDef.from_node_data_and_children(None, _root(stored), map(read_tree, stored[1]))
