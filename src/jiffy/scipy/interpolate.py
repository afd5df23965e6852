"""Interpolation on rectangular grids."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy._grids import RegularGridInterpolator

__all__ = ["RegularGridInterpolator"]

_publish_all(globals())
