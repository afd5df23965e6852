"""The rules of branches and loops."""

# Importing these gives the primitives their rules.
from jiffy._engine.transforms.control import cond, scan, while_loop  # noqa: F401
