"""Iterative solvers, which need only products with the matrix. The unknown may be any pytree."""

from jiffy._naming import publish_all as _publish_all
from jiffy.scipy.sparse.linalg._krylov import bicgstab, cg, gmres

__all__ = ["bicgstab", "cg", "gmres"]

_publish_all(globals())
