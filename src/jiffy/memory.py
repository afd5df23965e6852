"""Kinds of memory."""

from jiffy._engine.topology.spaces import Space
from jiffy._naming import publish_all as _publish_all

__all__ = ["Space"]

_publish_all(globals())
