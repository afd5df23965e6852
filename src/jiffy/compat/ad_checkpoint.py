"""`jax.ad_checkpoint`: choosing what reverse mode saves."""

from jiffy._engine.api.derivatives.remat import checkpoint, checkpoint_name, checkpoint_policies

remat = checkpoint
