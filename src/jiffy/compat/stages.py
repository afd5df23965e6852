"""`jax.stages`: the steps of compiling ahead of time."""

from jiffy._engine.api.compiling.jit import PjitFunction as Wrapped
from jiffy._engine.api.compiling.stages import ArgInfo, Compiled, Lowered, Traced
from jiffy._naming import publish_all

CompilerOptions = dict[str, str | bool]


__all__ = ["ArgInfo", "Compiled", "CompilerOptions", "Lowered", "Traced", "Wrapped"]
publish_all(globals())
