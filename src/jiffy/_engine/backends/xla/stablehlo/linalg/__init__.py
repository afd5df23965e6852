"""Factorisations and solves that are too large to unroll, as loops over whole matrices.

Each rule takes operands that are not empty, with any batch axes in front, and gives the list of results.
"""

from jiffy._engine.backends.xla.stablehlo.linalg import reflections, rotations, solves

RULES = solves.RULES | reflections.RULES | rotations.RULES
