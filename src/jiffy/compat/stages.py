"""`jax.stages`: the steps of compiling ahead of time."""

from jiffy._engine.transforms.jit import PjitFunction as Wrapped
from jiffy._engine.transforms.stages import ArgInfo, Compiled, Lowered, Traced

CompilerOptions = dict[str, str | bool]
