"""Sampling n-dimensional images."""

from jiffy.scipy._coordinates import map_coordinates

__all__ = ["map_coordinates"]
