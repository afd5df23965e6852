"""Settings that programs written for JAX change, and that have nothing to act on in jiffy. None can alter a result."""

from typing import Any

from jiffy._engine.base.config import Option, anything, boolean, one_of

# There is one generator, and both kinds of key are always accepted.
default_prng_impl = Option("jax_default_prng_impl", "threefry2x32", one_of("threefry2x32"))
legacy_prng_key = Option("jax_legacy_prng_key", "allow", one_of("allow"))


def _only_off(value: Any) -> bool:
    if boolean(value):
        raise ValueError("jiffy does not have this check")
    return False


debug_key_reuse = Option("jax_debug_key_reuse", False, _only_off)

# These would be checks or change results. Declaring them refuses any other value, from the environment too.
for _flag in ("check_static_indices", "disallow_mesh_context_manager", "no_execution", "no_tracing", "thread_guard"):
    Option(f"jax_{_flag}", False, _only_off)
for _flag in ("divide", "nan", "oob"):
    Option(f"jax_error_checking_behavior_{_flag}", "ignore", one_of("ignore"))
Option("jax_allow_f16_reductions", True, lambda value: not _only_off(not boolean(value)))
Option("jax_array_garbage_collection_guard", None, one_of(None, "allow"))
Option("jax_explicit_x64_dtypes", "warn", lambda value: one_of("warn")(getattr(value, "name", value)))
Option("jax_random_seed_offset", 0, lambda value: int(one_of("0")(str(value))))

# These tune XLA and its cache.
for _flag in (
    "compilation_cache_dir",
    "compilation_cache_max_size",
    "cpu_enable_async_dispatch",
    "disable_most_optimizations",
    "enable_compilation_cache",
    "persistent_cache_enable_xla_caches",
    "persistent_cache_min_compile_time_secs",
    "persistent_cache_min_entry_size_bytes",
):
    Option(f"jax_{_flag}", None, anything)
