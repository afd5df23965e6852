"""Sampling n-dimensional images."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy._coordinates import map_coordinates

__all__ = ["map_coordinates"]

_publish_all(globals())
