"""The old name of `jit` with shardings."""

from jiffy._engine.transforms.jit import jit as pjit
