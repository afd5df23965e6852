"""The operations that programs are made of, one file per family."""

# The shared rules in `families` look these up by name, so they must always be declared.
from jiffy._engine.primitives import elementwise, reductions, views  # noqa: F401
