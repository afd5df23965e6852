"""`jax.ad_checkpoint`: choosing what reverse mode saves."""

from jiffy._engine.api.derivatives import remat as _remat
from jiffy._engine.api.derivatives.remat import checkpoint_name, checkpoint_policies
from jiffy._naming import publish_all
from jiffy._recipes import pickled_as_call

checkpoint = pickled_as_call(_remat.checkpoint)


__all__ = ["checkpoint", "checkpoint_name", "checkpoint_policies"]
publish_all(globals())
