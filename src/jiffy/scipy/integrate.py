"""Integrals of sampled values."""

from jiffy.numpy._samples import trapezoid

__all__ = ["trapezoid"]
