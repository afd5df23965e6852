"""jiffy: an independent implementation of JAX in pure Python, with its own compiler.

Write `import jiffy as jax`, or call `jiffy.install()` to make `import jax` give jiffy.
"""

from jiffy import lax, numpy
from jiffy._engine.backends.cpu.native.threads import num_threads
from jiffy._engine.base.config import (
    check_bounds,
    check_tracer_leaks,
    checking_leaks,
    config,
    debug_infs,
    debug_nans,
    default_matmul_precision,
    enable_checks,
    enable_custom_prng,
    enable_x64,
    explain_cache_misses,
    log_compiles,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    threefry_partitionable,
    transfer_guard,
    transfer_guard_device_to_device,
    transfer_guard_device_to_host,
    transfer_guard_host_to_device,
)
from jiffy._engine.base.dtypes import float0
from jiffy._engine.core.array import Array
from jiffy._engine.core.concrete import _restore_array
from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.runtime.placing.pieces import (
    device_put_replicated,
    device_put_sharded,
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from jiffy._engine.runtime.placing.transfers import (
    block_until_ready,
    copy_to_host_async,
    device_get,
    device_put,
    live_arrays,
    reshard,
)
from jiffy._engine.runtime.running import evaluator as _evaluator
from jiffy._engine.topology.devices import (
    Device,
    default_backend,
    default_device,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
    process_indices,
)
from jiffy._engine.topology.sharding import NamedSharding, Shard
from jiffy.compat.hook import install
from jiffy.compat.settings import (
    debug_key_reuse,
    default_prng_impl,
    legacy_prng_key,
)

__version__ = "0.1.0"
__version_info__ = tuple(map(int, __version__.split(".")))

__getattr__, __dir__ = _lazy_attributes(
    globals(),
    "_src ad_checkpoint api_util core custom_batching custom_derivatives debug distributed dlpack dtypes errors "
    "example_libraries experimental extend flatten_util image interpreters monitoring nn ops profiler random "
    "scipy sharding stages test_util tree tree_util typing",
    {
        "_engine.topology.mesh": "P=PartitionSpec make_mesh set_mesh",
        "_engine.api.naming": "named_call named_scope",
        "_engine.api.derivatives.autodiff": "grad hessian jacfwd jacobian=jacrev jacrev jvp linear_transpose linearize "
        "value_and_grad vjp",
        "_engine.api.callback_functions": "effects_barrier pure_callback",
        "_engine.api.custom.custom_derivatives": "closure_convert custom_gradient custom_jvp custom_vjp",
        "_engine.api.compiling.jit": "clear_caches disable_jit ensure_compile_time_eval eval_shape jit make_jaxpr",
        "_engine.api.compiling.explain": "explain",
        "_engine.api.maps.mesh_axes": "smap",
        "_engine.api.derivatives.remat": "checkpoint checkpoint_policies remat=checkpoint",
        "_engine.api.maps.device_maps": "pmap shard_map",
        "_engine.api.maps.vmap": "vmap",
        "compat.environment": "print_environment_info",
        "compat.unsupported": "Ref new_ref",
        # Spellings that JAX has dropped and tutorials still teach.
        "_engine.topology.devices": "host_count=process_count host_id=process_index host_ids=process_indices",
        "tree_util": "tree_flatten tree_leaves tree_map tree_multimap=tree_map tree_structure tree_transpose "
        "tree_unflatten",
    },
)
