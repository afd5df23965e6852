# `__init__.py` reads these imports, and makes each when its name is first used.
# ruff: noqa: I001

import jiffy._engine.topology.mesh as _mesh

from . import (  # type: ignore[attr-defined]
    _src as _src,
    lib as lib,
    version as version,
)
from . import (
    ad as ad,
    ad_checkpoint as ad_checkpoint,
    api_util as api_util,
    core as core,
    custom_batching as custom_batching,
    custom_derivatives as custom_derivatives,
    debug as debug,
    distributed as distributed,
    dlpack as dlpack,
    dtypes as dtypes,
    errors as errors,
    example_libraries as example_libraries,
    experimental as experimental,
    export as export,
    extend as extend,
    ffi as ffi,
    flatten_util as flatten_util,
    image as image,
    interpreters as interpreters,
    lax as lax,
    memory as memory,
    monitoring as monitoring,
    nn as nn,
    numpy as numpy,
    ops as ops,
    pickling as pickling,
    profiler as profiler,
    random as random,
    ref as ref,
    scipy as scipy,
    sharding as sharding,
    stages as stages,
    test_util as test_util,
    tree as tree,
    tree_util as tree_util,
    typing as typing,
)
from ._engine.api.callback_functions import effects_barrier as effects_barrier, pure_callback as pure_callback
from ._engine.api.compiling.jit import (
    clear_caches as clear_caches,
    disable_jit as disable_jit,
    ensure_compile_time_eval as ensure_compile_time_eval,
    eval_shape as eval_shape,
    jit as jit,
    make_jaxpr as make_jaxpr,
)
from ._engine.api.custom.custom_derivatives import (
    closure_convert as closure_convert,
    custom_gradient as custom_gradient,
    custom_jvp as custom_jvp,
    custom_vjp as custom_vjp,
)
from ._engine.api.derivatives.autodiff import (
    grad as grad,
    jvp as jvp,
    linear_transpose as linear_transpose,
    linearize as linearize,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from ._engine.api.derivatives.halves import fwd_and_bwd as fwd_and_bwd
from ._engine.api.derivatives.jacobians import hessian as hessian, jacfwd as jacfwd, jacrev as jacrev
from ._engine.api.derivatives.remat import checkpoint as checkpoint, checkpoint_policies as checkpoint_policies
from ._engine.api.maps.device_maps import pmap as pmap, shard_map as shard_map
from ._engine.api.maps.mesh_axes import smap as smap
from ._engine.api.maps.vmap import vmap as vmap
from ._engine.backends.cpu.native.threads import num_threads as num_threads
from ._engine.base.config import (
    check_bounds as check_bounds,
    remove_size_one_mesh_axis_from_type as remove_size_one_mesh_axis_from_type,
    check_tracer_leaks as check_tracer_leaks,
    checking_leaks as checking_leaks,
    config as config,
    debug_infs as debug_infs,
    debug_nans as debug_nans,
    default_matmul_precision as default_matmul_precision,
    default_prng_impl as default_prng_impl,
    enable_checks as enable_checks,
    enable_custom_prng as enable_custom_prng,
    enable_x64 as enable_x64,
    explain_cache_misses as explain_cache_misses,
    legacy_prng_key as legacy_prng_key,
    log_compiles as log_compiles,
    no_tracing as no_tracing,
    make_user_context as make_user_context,
    numpy_dtype_promotion as numpy_dtype_promotion,
    numpy_rank_promotion as numpy_rank_promotion,
    threefry_partitionable as threefry_partitionable,
    transfer_guard as transfer_guard,
    transfer_guard_device_to_device as transfer_guard_device_to_device,
    transfer_guard_device_to_host as transfer_guard_device_to_host,
    transfer_guard_host_to_device as transfer_guard_host_to_device,
)
from ._engine.base.dtypes import float0 as float0
from ._engine.core.array import Array as Array
from ._engine.core.slices import ds as ds
from ._engine.core.types_of import ShapeDtypeStruct as ShapeDtypeStruct, typeof as typeof
from ._engine.runtime.placing.pieces import (
    make_array_from_callback as make_array_from_callback,
    make_array_from_process_local_data as make_array_from_process_local_data,
    make_array_from_single_device_arrays as make_array_from_single_device_arrays,
)
from ._engine.runtime.placing.transfers import (
    block_until_ready as block_until_ready,
    copy_to_host_async as copy_to_host_async,
    device_get as device_get,
    device_put as device_put,
    live_arrays as live_arrays,
    reshard as reshard,
)
from ._engine.topology.devices import (
    Device as Device,
    default_backend as default_backend,
    default_device as default_device,
    device_count as device_count,
    devices as devices,
    local_device_count as local_device_count,
    local_devices as local_devices,
    process_count as process_count,
    process_index as process_index,
    process_indices as process_indices,
)
from ._engine.topology.mesh import (
    get_abstract_mesh as get_abstract_mesh,
    get_mesh as get_mesh,
    make_mesh as make_mesh,
    set_mesh as set_mesh,
    use_abstract_mesh as use_abstract_mesh,
)
from ._engine.topology.sharding import NamedSharding as NamedSharding, Shard as Shard
from ._explaining import explain as explain
from ._progress import progress as progress
from ._scopes import named_call as named_call, named_scope as named_scope
from ._second_names import (
    host_count as host_count,
    host_id as host_id,
    host_ids as host_ids,
    jacobian as jacobian,
    remat as remat,
)
from ._version import __version__ as __version__, __version_info__ as __version_info__
from .compat.environment import print_environment_info as print_environment_info
from .compat.hints import CompilerEffortLevel as CompilerEffortLevel, Inline as Inline
from .compat.installing import install as install
from .compat.settings import (
    allow_f16_reductions as allow_f16_reductions,
    array_garbage_collection_guard as array_garbage_collection_guard,
    auto_pcast as auto_pcast,
    debug_key_reuse as debug_key_reuse,
    jax2tf_associative_scan_reductions as jax2tf_associative_scan_reductions,
    no_execution as no_execution,
    softmax_custom_jvp as softmax_custom_jvp,
    thread_guard as thread_guard,
)
from .numpy._dropped_spellings import tree_map as tree_map
from .ref import Ref as Ref, empty_ref as empty_ref, free_ref as free_ref, freeze as freeze, new_ref as new_ref

P = _mesh.PartitionSpec
