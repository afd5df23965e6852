"""The part of `scipy.sparse` that needs no sparse arrays: solvers for linear operators."""

from jiffy.scipy.sparse import linalg

__all__ = ["linalg"]
