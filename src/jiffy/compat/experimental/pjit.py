"""The old name of `jit` with shardings."""

from jiffy._engine.api.compiling.jit import jit as pjit
