"""What JAX keeps under `jax.experimental`."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    globals(),
    "checkify mesh_utils multihost_utils ode",
    {"_engine.base.config": "enable_x64", "_engine.api.callback_functions": "io_callback"},
)
