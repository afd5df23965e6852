"""Mutable arrays."""

from jiffy._engine.api.refs.ref import (
    Ref,
    addupdate,
    empty_ref,
    free_ref,
    freeze,
    get,
    new_ref,
    set_ as set,
    swap,
)
from jiffy._engine.core.avals import AbstractRef
from jiffy._naming import publish_all as _publish_all

__all__ = ["AbstractRef", "Ref", "addupdate", "empty_ref", "free_ref", "freeze", "get", "new_ref", "set", "swap"]

_publish_all(globals())
