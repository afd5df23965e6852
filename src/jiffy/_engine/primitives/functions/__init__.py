"""Elementary and special functions, and the formulas that the iterative ones compile to."""
