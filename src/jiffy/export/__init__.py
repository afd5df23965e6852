"""Storing a traced function as data, to be called in another process, perhaps on arrays of other sizes."""

from jiffy._naming import attach as _attach

__getattr__, __dir__, __all__ = _attach(globals())
