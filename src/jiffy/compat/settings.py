"""Settings that programs written for JAX change, and that have nothing to act on in jiffy. None can alter a result."""

from typing import Any

from jiffy._engine.base.config import Option, anything, boolean, one_of


def _only_off(value: Any) -> bool:
    if boolean(value):
        raise ValueError("jiffy does not have this check")
    return False


debug_key_reuse = Option("jax_debug_key_reuse", False, _only_off)


def _only_on(value: Any) -> bool:
    if not boolean(value):
        raise ValueError("jiffy always behaves as JAX does with this on")
    return True


# These would be checks or change results. Declaring them refuses any other value, from the environment too.
no_execution = Option("jax_no_execution", False, _only_off)
thread_guard = Option("jax_thread_guard", False, _only_off)
allow_f16_reductions = Option("jax_allow_f16_reductions", True, _only_on)
auto_pcast = Option("jax_auto_pcast", True, _only_on)
array_garbage_collection_guard = Option("jax_array_garbage_collection_guard", None, one_of(None, "allow"))
for _flag in """
    disable_bwd_checks disable_vmap_shmap_error disallow_mesh_context_manager
    enable_recoverability log_checkpoint_residuals
""".split():
    Option(f"jax_{_flag}", False, _only_off)
for _flag in ("divide", "nan", "oob"):
    Option(f"jax_error_checking_behavior_{_flag}", "ignore", one_of("ignore"))
Option("jax_explicit_x64_dtypes", "warn", lambda value: one_of("warn")(getattr(value, "name", value)))
Option("jax_sort_devices_by_process_index", True, _only_on)
Option("jax_cuda_visible_devices", "all", one_of("all"))  # CUDA_VISIBLE_DEVICES chooses them.

# These choose between two of JAX's formulas for one function. jiffy has one.
softmax_custom_jvp = Option("jax_softmax_custom_jvp", False)
jax2tf_associative_scan_reductions = Option("jax2tf_associative_scan_reductions", False)

compilation_cache_dir = Option("jax_compilation_cache_dir", None, anything)

# These tune XLA, its cache and its logs, or features that jiffy refuses. Each has JAX's default.
_TUNING = {
    "bcoo_cusparse_lowering": False,
    "captured_constants_report_frames": 0,
    "captured_constants_warn_bytes": 2 * 10**9,
    "compilation_cache_check_contents": False,
    "compilation_cache_expect_pgle": False,
    "compilation_cache_include_metadata_in_key": False,
    "compilation_cache_max_size": -1,
    "compiler_enable_remat_pass": True,
    "cpu_collectives_implementation": "gloo",
    "cpu_enable_async_dispatch": True,
    "custom_vjp3": False,
    "debug_log_modules": "",
    "disable_most_optimizations": False,
    "distributed_debug": False,
    "enable_compilation_cache": True,
    "enable_pgle": False,
    "enable_preemption_service": True,
    "exec_time_optimization_effort": 0.0,
    "export_calling_convention_version": 10,
    "export_ignore_forward_compatibility": False,
    "hlo_source_file_canonicalization_regex": None,
    "include_full_tracebacks_in_locations": True,
    "logging_level": "NOTSET",
    "memory_fitting_effort": 0.0,
    "memory_fitting_level": "O2",
    "mutable_array_checks": True,
    "optimization_level": "UNKNOWN",
    "pallas_use_mosaic_gpu": True,
    "persistent_cache_enable_xla_caches": "xla_gpu_per_fusion_autotune_cache_dir",
    "persistent_cache_min_compile_time_secs": 1.0,
    "persistent_cache_min_entry_size_bytes": 0,
    "pgle_aggregation_percentile": 90,
    "pgle_profiling_runs": 3,
    "pprint_use_color": True,
    "ragged_dot_use_ragged_dot_instruction": True,
    "raise_persistent_cache_errors": False,
    "remove_custom_partitioning_ptr_from_cache_key": False,
    "share_binary_between_hosts": False,
    "threefry_gpu_kernel_lowering": False,
    "traceback_in_locations_limit": 100,
    "tracer_error_num_traceback_frames": 5,
    "use_direct_linearize": True,
    "use_magma": "auto",
    "use_shardy_partitioner": True,
    "use_simplified_jaxpr_constants": False,
    "xla_profile_version": 0,
}
for _flag, _default in _TUNING.items():
    Option(f"jax_{_flag}", _default, boolean if isinstance(_default, bool) else anything)


def set_cache_dir(path: Any) -> None:
    """Name the folder of XLA's cache. jiffy's own is always on, in the folder that `jiffy_cache_dir` names."""
    compilation_cache_dir.set(path)


def reset_cache() -> None:
    """XLA's cache must be told to look at its settings again. jiffy's reads its own at each use."""
