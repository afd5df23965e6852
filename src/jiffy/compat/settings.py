"""Settings that programs written for JAX change, and that have nothing to act on in jiffy. None can alter a result."""

from typing import Any

from jiffy._engine.core.config import Option, anything, boolean, one_of

# Transfers between the host and a device are never refused or logged.
transfer_guard = Option("jax_transfer_guard", None, anything)
transfer_guard_device_to_device = Option("jax_transfer_guard_device_to_device", None, anything)
transfer_guard_device_to_host = Option("jax_transfer_guard_device_to_host", None, anything)
transfer_guard_host_to_device = Option("jax_transfer_guard_host_to_device", None, anything)

# A leaked tracer is always an error when it is used, and is never looked for before that.
check_tracer_leaks = checking_leaks = Option("jax_check_tracer_leaks", False)

# There is one generator, and both kinds of key are always accepted.
default_prng_impl = Option("jax_default_prng_impl", "threefry2x32", one_of("threefry2x32"))
legacy_prng_key = Option("jax_legacy_prng_key", "allow", one_of("allow"))


def _only_off(value: Any) -> bool:
    if boolean(value):
        raise ValueError("jiffy does not have this check")
    return False


debug_key_reuse = Option("jax_debug_key_reuse", False, _only_off)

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
