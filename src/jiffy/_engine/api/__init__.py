"""The transformations as users call them, on pytrees, with their checks and errors."""

from jiffy._engine.transforms import calls, control, purity  # noqa: F401 (they give primitives their rules)
