"""Discrete cosine transforms."""

from jiffy.scipy._cosine_transforms import dct, dctn, idct, idctn

__all__ = ["dct", "dctn", "idct", "idctn"]
