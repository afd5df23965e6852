"""A description of this installation, for `jiffy info` and bug reports."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform

from jiffy._engine.backends.cpu.native import threads
from jiffy._engine.llvm import disk_cache
from jiffy._engine.topology.devices import devices
from jiffy._version import __version__
from jiffy.compat import shim, version

_VECTOR_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "neon", "sve")


def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions, the CPU's features, threads, devices and the cache, or return that text."""
    llvm = importlib.import_module("llvmlite.binding")
    features = llvm.get_host_cpu_features()
    facts = {
        "jiffy": f"{__version__} (as JAX {version.__version__})",
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: importlib.metadata.version(name) for name in ("numpy", "scipy", "llvmlite")},
        "cpu": f"{llvm.get_host_cpu_name()} ({' '.join(filter(features.get, _VECTOR_FEATURES))})",
        "threads": threads.num_threads(),
        "devices": ", ".join(map(str, devices())),
        "cache": f"{disk_cache.folder()} ({disk_cache.trim(disk_cache.MOST_BYTES) / 1e6:.1f} MB)",
        "shim": shim.state(),
    }
    text = "\n".join(f"{name + ':':10}{value}" for name, value in facts.items())
    if return_string:
        return text
    print(text)
    return None
