"""Resampling images."""

from jiffy._naming import publish_all as _publish_all
from jiffy.image._resampling import ResizeMethod, resize, scale_and_translate

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]

_publish_all(globals())
