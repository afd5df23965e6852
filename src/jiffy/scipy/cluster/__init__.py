"""The part of `scipy.cluster` that JAX has: vector quantisation."""

from jiffy.scipy.cluster import vq

__all__ = ["vq"]
