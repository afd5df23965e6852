"""Seeing run-time values from inside transformed and compiled functions."""

from jiffy._engine.primitives.calls.callbacks import DebugEffect, OrderedDebugEffect
from jiffy._naming import publish_all as _publish_all
from jiffy.debug._breakpoint import breakpoint
from jiffy.debug._layouts import visualize_array_sharding, visualize_sharding
from jiffy.debug._printing import callback, inspect_array_sharding, log, print

__all__ = [
    "DebugEffect", "OrderedDebugEffect", "breakpoint", "callback", "inspect_array_sharding", "log", "print",
    "visualize_array_sharding", "visualize_sharding",
]  # fmt: skip

_publish_all(globals())
