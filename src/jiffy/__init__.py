"""jiffy: an independent implementation of JAX in pure Python, with its own compiler.

Write `import jiffy as jax`, or call `jiffy.install()` to make `import jax` give jiffy.
"""

# The public names are in `__init__.pyi`. The private modules here are imported for what they set up. The public ones
# hold classes that users get without naming them, and cloudpickle copies a class whose module is not loaded. Those of
# `lax` and `numpy` are what nearly every program uses, and would otherwise hold up its first step.
from jiffy import _recipes, dtypes, errors, pickling, sharding, tree_util
from jiffy._engine.backends.cpu.native import threads as _threads
from jiffy._engine.core.concrete import _restore_array
from jiffy._engine.runtime.running import evaluator as _evaluator
from jiffy._naming import attach as _attach
from jiffy.compat import hook as _hook, settings as _settings
from jiffy.lax import _arithmetic, _elementary, _indexing, _products, _reductions, _shapes, _slicing, _sorting
from jiffy.numpy import _elementary as _numpy_elementary, _methods, _ranges, _ufunc
from jiffy.sharding import PartitionSpec as P

__getattr__, __dir__, __all__ = _attach(
    globals(),
    make_functions=(
        "checkpoint", "custom_gradient", "grad", "hessian", "jacfwd", "jacrev", "named_call", "pmap", "shard_map",
        "smap", "value_and_grad", "vmap",
    ),
)  # fmt: skip
__all__.append("P")

for _class in ("Array", "Device", "ShapeDtypeStruct", "Shard"):
    __getattr__(_class)
