"""jiffy: an independent implementation of JAX in pure Python, with its own compiler.

Write `import jiffy as jax`, or call `jiffy.install()` to make `import jax` give jiffy.
"""

import importlib as _importlib
from typing import Any as _Any

from jiffy._engine.core.array import Array, _restore_array, typeof  # noqa: F401
from jiffy._engine.core.avals import ShapeDtypeStruct  # noqa: F401
from jiffy._engine.core.config import (  # noqa: F401
    check_bounds,
    config,
    debug_infs,
    debug_nans,
    default_matmul_precision,
    enable_x64,
    explain_cache_misses,
    log_compiles,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    threefry_partitionable,
)
from jiffy._engine.core.dtypes import float0  # noqa: F401

__version__ = "0.1.0"
__version_info__ = tuple(map(int, __version__.split(".")))

# Everything below loads on first use, so that a program pays at start-up only for what it calls.
_SUBMODULES = (
    "debug dlpack dtypes errors experimental flatten_util image lax nn numpy ops profiler random scipy sharding tree "
    "tree_util typing"
).split()
_NAMES_BY_MODULE = {
    "_engine.backends.cpu.threads": "num_threads",
    "_engine.core.pytree": "tree_flatten tree_leaves tree_map tree_structure tree_unflatten",
    "_engine.transforms.autodiff": "grad hessian jacfwd jacrev jvp linear_transpose linearize value_and_grad vjp",
    "_engine.transforms.custom_derivatives": "closure_convert custom_gradient custom_jvp custom_vjp",
    "_engine.transforms.jit": "clear_caches disable_jit ensure_compile_time_eval eval_shape jit make_jaxpr",
    "_engine.transforms.remat": "checkpoint checkpoint_policies",
    "_engine.transforms.vmap": "vmap",
}
_SYNONYMS = {"jacobian": "jacrev", "remat": "checkpoint"}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        value = _importlib.import_module(f"jiffy.{name}")
    elif name in _MODULE_OF:
        value = getattr(_importlib.import_module(f"jiffy.{_MODULE_OF[name]}"), name)
    elif name in _SYNONYMS:
        value = __getattr__(_SYNONYMS[name])
    else:
        raise AttributeError(f"module 'jiffy' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_MODULE_OF, *_SYNONYMS})
