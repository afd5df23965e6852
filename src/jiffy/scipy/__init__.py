"""SciPy's functions for jiffy's arrays. Each submodule loads on first use."""

from jiffy._naming import attach as _attach

__getattr__, __dir__, __all__ = _attach(globals())
