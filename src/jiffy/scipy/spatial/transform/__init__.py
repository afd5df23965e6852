"""Rotations in three dimensions, and interpolation between them."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy.spatial.transform._rotation import Rotation, Slerp

__all__ = ["Rotation", "Slerp"]

_publish_all(globals())
