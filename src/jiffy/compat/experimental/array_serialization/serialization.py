"""Saving arrays that span several processes is not supported. flax and orbax import these names."""

from jiffy.compat import unsupported

_NAME = "jax.experimental.array_serialization"
_ADVICE = "Save with orbax.checkpoint or flax.serialization."

GlobalAsyncCheckpointManagerBase = unsupported.class_(f"{_NAME}.GlobalAsyncCheckpointManagerBase", _ADVICE)
GlobalAsyncCheckpointManager = unsupported.class_(f"{_NAME}.GlobalAsyncCheckpointManager", _ADVICE)
get_tensorstore_spec = unsupported.function(f"{_NAME}.get_tensorstore_spec", _ADVICE)
