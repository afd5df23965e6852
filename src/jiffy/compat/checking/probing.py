"""Whether jiffy has one of JAX's names. This looks in jiffy's own modules, so JAX may be installed or not."""

from __future__ import annotations

import functools
import importlib
import inspect
from types import ModuleType
from typing import Any, Literal, NamedTuple

from jiffy._engine.base.config import Config
from jiffy.compat import deferring, hook, unsupported

Problem = Literal["missing", "unsupported"]
_ABSENT: Any = object()


class Lack(NamedTuple):
    name: str  # Up to the first part that is lacking.
    problem: Problem
    is_deferred: bool = False  # Whether a library can import it, although it is missing.


def _module(name: str) -> Any:
    alias = hook.alias_in_jiffy(name)
    try:
        return importlib.import_module(alias)
    except ModuleNotFoundError:
        return _ABSENT


@functools.cache
def lack(name: str) -> Lack | None:
    """What stands in the way of a dotted name such as `jax.numpy.sum`, if anything does."""
    path, *parts = name.split(".")
    value = _module(path)
    for part in parts:
        # Beyond these, attributes are the program's to set.
        if not (isinstance(value, ModuleType | Config) or inspect.isclass(value)) or unsupported.is_refusal(value):
            break
        owner, path = value, f"{path}.{part}"
        value = getattr(owner, part, _ABSENT)
        if value is _ABSENT and isinstance(owner, ModuleType):
            value = _module(path)
    if value is _ABSENT:
        package, *parents, last = path.split(".")
        return Lack(path, "missing", is_deferred=package == "jax" and deferring.is_deferred(".".join(parents), last))
    return Lack(path, "unsupported") if unsupported.is_refusal(value) else None
