"""Flattening and unflattening as straight-line code for one structure, for `jit`'s dispatch.

The source holds only names made here. Types, keys and metadata reach it as global constants.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

from jiffy._engine.trees.registry import NAMEDTUPLE, containers
from jiffy._engine.trees.structure import NoneType, PyTreeDef, TreeNode


@lru_cache(maxsize=512)
def _compiled(source: str) -> CodeType:
    return compile(source, __file__ + " (generated)", "exec")


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.leaves: list[str] = []
        self.constants: dict[str, Any] = {}
        self.variables = map("v{}".format, itertools.count())

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def take_apart(self, node: TreeNode, value: str) -> None:
        """Write the checks and unpacking for the expression `value`. A wrong length or key raises."""
        if node is None:
            self.leaves.append(value)
            return
        cls, metadata, nodes = node
        if cls is NoneType:
            self.lines.append(f"if {value} is not None: return None")
            return
        if not value.isidentifier():
            expression, value = value, next(self.variables)
            self.lines.append(f"{value} = {expression}")
        wrong_length = f" or len({value}) != {len(nodes)}" if cls is dict else ""
        self.lines.append(f"if type({value}) is not {self.constant(cls)}{wrong_length}: return None")
        if cls is dict:
            children = [f"{value}[{self.constant(key)}]" for key in metadata]
        else:
            if cls not in (list, tuple) and containers[cls] is not NAMEDTUPLE:
                expected = self.constant(metadata)
                self.lines.append(f"children, metadata = {self.constant(containers[cls].to_iter)}({value})")
                self.lines.append(f"if not (metadata is {expected} or metadata == {expected}): return None")
                value = "children"
            children = [next(self.variables) for _ in nodes]
            self.lines.append(f"[{', '.join(children)}] = {value}")
        for child, name in zip(nodes, children):
            self.take_apart(child, name)

    def put_together(self, node: TreeNode) -> str:
        """Write the construction of a node, and return the name that it gets."""
        if node is None:
            self.leaves.append(next(self.variables))
            return self.leaves[-1]
        cls, metadata, nodes = node
        if cls is NoneType:
            return "None"
        children = []
        for child in nodes:
            children.append(self.put_together(child))
        items = "".join(f"{child}, " for child in children)
        if cls is list or cls is tuple:
            built = f"[{items}]" if cls is list else f"({items})"
        elif cls is dict:
            built = "{" + ", ".join(f"{self.constant(key)}: {child}" for key, child in zip(metadata, children)) + "}"
        elif containers[cls] is NAMEDTUPLE:
            built = f"{self.constant(cls)}({items})"
        else:
            built = f"{self.constant(containers[cls].from_iter)}({self.constant(metadata)}, ({items}))"
        name = next(self.variables)
        self.lines.append(f"{name} = {built}")
        return name

    def function(self, parameter: str, body: list[str]) -> Any:
        exec(_compiled("\n ".join([f"def specialised({parameter}):", *body])), self.constants)
        return self.constants.pop("specialised")


def specialised_flatten(treedef: PyTreeDef) -> Callable[[Any], list[Any] | None]:
    """A function that gives whatever stands at the leaves' places, or None if the containers above them differ."""
    if not hasattr(treedef, "_flatten"):
        writer = _Writer()
        writer.take_apart(treedef._root, "tree")
        checked = [" " + line for line in (*writer.lines, f"return [{', '.join(writer.leaves)}]")]
        treedef._flatten = writer.function("tree", ["try:", *checked, "except (KeyError, ValueError): return None"])
    return treedef._flatten


def specialised_unflatten(treedef: PyTreeDef) -> Callable[[Sequence[Any]], Any]:
    """A faster `treedef.unflatten`."""
    if not hasattr(treedef, "_unflatten"):
        writer = _Writer()
        root = writer.put_together(treedef._root)
        body = [f"[{', '.join(writer.leaves)}] = leaves", *writer.lines, f"return {root}"]
        treedef._unflatten = writer.function("leaves", body)
    return treedef._unflatten
