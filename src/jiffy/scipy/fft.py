"""Discrete cosine transforms."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy._cosine_transforms import dct, dctn, idct, idctn

__all__ = ["dct", "dctn", "idct", "idctn"]

_publish_all(globals())
