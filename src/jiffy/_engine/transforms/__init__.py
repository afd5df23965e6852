"""Function transformations, and the rules of the primitives that hold programs."""

# Importing these gives the program-holding primitives their rules.
from jiffy._engine.transforms import cond, custom_call, jit, scan, while_loop  # noqa: F401
