"""The primitive operations, and structured control flow. Unlike `jiffy.numpy`, nothing here promotes dtypes."""

import typing as _typing

from jiffy._naming import attach as _attach

_load, __dir__, __all__ = _attach(globals())


def __getattr__(name: str) -> _typing.Any:
    if not name.endswith("_p"):
        return _load(name)
    from jiffy.lax._primitives import find

    return find(name)
