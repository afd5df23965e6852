"""The part of `scipy.spatial` that JAX has: rotations in three dimensions."""

from jiffy.scipy.spatial import transform

__all__ = ["transform"]
