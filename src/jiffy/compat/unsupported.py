"""Names that libraries need in order to import, for features that jiffy does not have. Using one is an error."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from jiffy._engine.base.source import here


def refuse(name: str, advice: str = "") -> NoReturn:
    raise NotImplementedError(f"{here()}: jiffy does not support {name}. {advice}".rstrip())


def function(name: str, advice: str = "") -> Callable[..., NoReturn]:
    """A function that raises when it is called."""
    return lambda *args, **kwargs: refuse(name, advice)


def class_(name: str, advice: str = "") -> Any:
    """A class that can be subclassed and used with isinstance, and raises when it is instantiated."""
    members = {"__init__": function(name, advice), "__doc__": f"`{name}`, which is not supported."}
    return type(name.rpartition(".")[2], (), members)


class _Refusal(type):
    def __getattr__(cls, attribute: str) -> Any:
        if attribute.startswith("_") or not is_refusal(cls):  # A library's subclass is an ordinary class.
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {attribute!r}")
        name, advice = cls._refused
        return anything(f"{name}.{attribute}", advice)

    def __getitem__(cls, parameters: Any) -> Any:
        return cls


@functools.cache
def anything(name: str, advice: str = "") -> Any:
    """Stands for a class, a function, a constant or a module. Calling it, or any attribute of it, raises."""
    short = name.rpartition(".")[2]
    base = UserWarning if short.endswith("Warning") else Exception if short.endswith("Error") else object
    members = {"__init__": function(name, advice), "__doc__": f"`{name}`, which is not supported."}
    return _Refusal(short, (base,), members | {"__module__": __name__, "_refused": (name, advice)})


def names(module: str, listed: str, advice: str = "") -> Callable[[str], Any]:
    """A module's `__getattr__`, which gives a refusal for each of the names."""

    def find(name: str) -> Any:
        if name not in listed.split():
            raise AttributeError(f"jiffy has no counterpart of {module}.{name}", name=name)
        return anything(f"{module}.{name}", advice)

    return find


def is_refusal(value: Any) -> bool:
    """Whether something exists only so that an import succeeds."""
    return getattr(value, "__module__", None) == __name__
