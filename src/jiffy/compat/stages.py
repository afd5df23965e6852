"""`jax.stages`: the steps of compiling ahead of time."""

from jiffy._engine.api.compiling.jit import PjitFunction as Wrapped
from jiffy._engine.api.compiling.stages import ArgInfo, Compiled, Lowered, Traced

CompilerOptions = dict[str, str | bool]
