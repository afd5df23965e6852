"""Factorisations and solves, on stacks of matrices."""
