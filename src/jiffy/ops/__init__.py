"""Reductions over segments of an array."""

from jiffy._naming import publish_all as _publish_all
from jiffy.ops._segments import segment_max, segment_min, segment_prod, segment_sum

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_publish_all(globals())
