"""Special functions written as formulas and loops over other primitives, which is how they compile."""
