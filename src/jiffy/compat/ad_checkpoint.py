"""`jax.ad_checkpoint`: choosing what reverse mode saves."""

from typing import NamedTuple

from jiffy._engine.api.derivatives import remat as _remat
from jiffy._engine.api.derivatives.remat import checkpoint_name, checkpoint_policies
from jiffy._engine.api.derivatives.residuals import print_saved_residuals, saved_residuals
from jiffy._naming import publish_all
from jiffy._recipes import pickled_as_call

checkpoint = pickled_as_call(_remat.checkpoint)

# What a policy may return. A device has one kind of memory here, so a value that may be offloaded is stored.
Saveable, Recompute = True, False


class Offloadable(NamedTuple):
    src: str
    dst: str


__all__ = [
    "Offloadable",
    "Recompute",
    "Saveable",
    "checkpoint",
    "checkpoint_name",
    "checkpoint_policies",
    "print_saved_residuals",
    "saved_residuals",
]
publish_all(globals())
