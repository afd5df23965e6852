"""Random numbers from explicit keys. The same key always gives the same numbers, and they are JAX's."""

from jiffy._naming import attach as _attach

__getattr__, __dir__, __all__ = _attach(globals())
