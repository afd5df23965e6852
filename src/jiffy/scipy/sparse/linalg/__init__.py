"""Iterative solvers, which need only products with the matrix. The unknown may be any pytree."""

from jiffy.scipy.sparse.linalg._krylov import bicgstab, cg, gmres

__all__ = ["bicgstab", "cg", "gmres"]
