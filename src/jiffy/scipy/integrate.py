"""Integrals of sampled values."""

from jiffy._naming import publish_all as _publish_all
from jiffy.numpy._samples import trapezoid

__all__ = ["trapezoid"]

_publish_all(globals())
