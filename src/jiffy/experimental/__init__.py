"""What JAX keeps under `jax.experimental`."""

from jiffy._naming import attach as _attach

__getattr__, __dir__, __all__ = _attach(globals())
