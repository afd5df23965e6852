"""Minimisation that runs under `jit` and `vmap`."""

from jiffy.scipy.optimize._bfgs import OptimizeResults, minimize

__all__ = ["OptimizeResults", "minimize"]
