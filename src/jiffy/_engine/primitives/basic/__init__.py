"""Elementwise operations, views and reductions, which every other rule is written in."""

# The shared rules in `families` look these up by name, so they must always be declared.
from jiffy._engine.primitives.basic import elementwise, reductions, views  # noqa: F401
