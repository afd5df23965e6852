"""Making arrays pass for JAX's. opt_einsum, autoray and others choose a back end by the package of a value's class."""

import sys
from types import ModuleType

from jiffy import numpy
from jiffy._engine.core.concrete import ConcreteArray, DeletedArray
from jiffy._engine.core.deferred import DeferredArray
from jiffy._engine.core.staging import JitTracer
from jiffy._engine.runtime.placing.placement import PlacedArray
from jiffy._engine.transforms.batching import BatchTracer
from jiffy._engine.transforms.derivatives.jvp import JVPTracer

_CLASSES = {
    "jaxlib._arrays": (ConcreteArray, DeferredArray, DeletedArray, PlacedArray),
    "jax._tracers": (BatchTracer, JitTracer, JVPTracer),
}


def pass_for_jax() -> None:
    numpy.__name__ = "jax.numpy"  # SciPy and array-api-compat know the namespace by it.
    for name, classes in _CLASSES.items():
        module = sys.modules.setdefault(name, ModuleType(name))  # Where pickle and inspect look for a class.
        for cls in classes:
            cls.__module__ = name
            setattr(module, cls.__name__, cls)
