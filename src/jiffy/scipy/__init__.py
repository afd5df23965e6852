"""SciPy's functions for jiffy's arrays. Each submodule loads on first use."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(globals(), "fft integrate linalg ndimage optimize signal sparse special stats")
