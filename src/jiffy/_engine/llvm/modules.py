"""The functions and declarations of a program, from which LLVM modules are put together."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from jiffy._engine.topology.target import Target

_ROUTINE = re.compile(r"@routine_\w+")


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, None] = {}
        self.functions: dict[str, str] = {}
        self.routines: dict[Any, str] = {}

    def define(self, prefix: str, signature: str, body: str) -> str:
        """`signature` has a `{}` for the name. That comes from the contents, so twins are one function."""
        digest = hashlib.sha256(f"{signature}{body}".encode()).hexdigest()
        name = f"@{prefix}_{digest[:32]}"
        self.functions[name] = f"define {signature.replace('{}', name)} {{\n{body}\n}}"
        return name

    def text(self, names: Iterable[str] | None = None) -> str:
        """Of all the functions, or of these and the routines that they call."""
        wanted = list(self.functions if names is None else names)
        for name in wanted if names is not None else ():
            wanted += [
                called for called in dict.fromkeys(_ROUTINE.findall(self.functions[name])) if called not in wanted
            ]
        return "\n".join([*self.declarations, *map(self.functions.__getitem__, wanted), ""])
