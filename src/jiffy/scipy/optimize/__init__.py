"""Minimisation that runs under `jit` and `vmap`."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy.optimize._bfgs import minimize
from jiffy.scipy.optimize._search import OptimizeResults

__all__ = ["OptimizeResults", "minimize"]

_publish_all(globals())
