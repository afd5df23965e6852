"""Public names: loading them on first use, and making each object go by its own.

A pickle names a function or a class by its `__module__` and `__qualname__`. Those are set to a public path here, so
that what users have stored does not depend on which file defines what. That path's module must be loaded by then.
"""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any, TypeVar

import lazy_loader

T = TypeVar("T")

_path_by_id: dict[int, str] = {}  # Of the public objects that are neither functions nor classes. They never die.


def _is_private(module: str | None) -> bool:
    parts = str(module).split(".")
    # What is unsupported is known by its module.
    is_internal = "compat" in parts and "unsupported" not in parts
    return parts[0] == "jiffy" and (is_internal or any(part.startswith("_") for part in parts))


def _reduce(value: Any) -> Any:
    from pkgutil import resolve_name

    return (resolve_name, (_path_by_id[id(value)],)) if id(value) in _path_by_id else value.__reduce_ex__(4)


def publish(home: str, name: str, value: Any) -> None:
    """Make `home.name` the path under which a value is pickled, unless it has a public one already."""
    if not isinstance(value, (type, FunctionType)) and not hasattr(type(value), "cache_clear"):
        if str(type(value).__module__).partition(".")[0] == "jiffy":
            _path_by_id.setdefault(id(value), f"{home}:{name}")
            copyreg.pickle(type(value), _reduce)
    elif _is_private(value.__module__):
        value.__module__, value.__qualname__ = home, name
        # cloudpickle stores a bound method by its function's path.
        for attribute, member in vars(value).items() if isinstance(value, type) else ():
            function = member.__func__ if isinstance(member, staticmethod) else member
            if type(function) is FunctionType and function.__name__ == attribute and not attribute.endswith("__"):
                publish(home, f"{name}.{attribute}", function)


def stored(cls: T) -> T:
    """Mark a class that users hold and that has no public name. `_result_classes.py` must list it."""
    publish("jiffy.pickling", cls.__name__, cls)  # type: ignore[attr-defined]
    return cls


def publish_all(namespace: dict[str, Any]) -> None:
    """Publish what a module lists in `__all__`."""
    home = namespace["__name__"].replace(".compat.", ".")
    sys.modules.setdefault(home, sys.modules[namespace["__name__"]])
    # An object's own name comes before its second ones.
    names = [name for name in namespace["__all__"] if name in namespace]
    for name in sorted(names, key=lambda name: getattr(namespace[name], "__name__", name) != name):
        publish(home, name, namespace[name])


def attach(
    namespace: dict[str, Any], make_functions: Collection[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, for the names that its `__init__.pyi` imports.

    What the functions named in `make_functions` return is pickled as the call that made it.
    """
    home = namespace["__name__"]
    find, _, names = lazy_loader.attach_stub(home, namespace["__file__"])

    def load(name: str) -> Any:
        value = find(name)
        if name in make_functions:
            from jiffy._recipes import pickled_as_call

            value = namespace[name] = pickled_as_call(value)
        own_name = getattr(value, "__name__", name)
        if own_name == name or own_name not in names or getattr(sys.modules[home], own_name) is not value:
            publish(home, name, value)
        return value

    for name in namespace.keys() & names:  # With EAGER_IMPORT set, lazy_loader has fetched all the names already.
        load(name)
    return load, lambda: sorted({*namespace, *names}), [name for name in names if not name.startswith("_")]
