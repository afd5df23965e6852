"""JAX's environment variables for a GPU."""

import os
import re

from jiffy._engine.base.config import boolean

_FRACTIONS = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"  # The second is the older name.
_ALLOCATORS = "default", "bfc", "cuda_async", "vmm", "platform"


def _memory_fraction() -> float | None:
    given = {name: os.environ[name] for name in _FRACTIONS if os.environ.get(name)}
    for name, text in given.items():
        if not 0 < float(text) <= 1:
            raise ValueError(f"{name} must be above 0 and at most 1, but it is {text!r}.")
    if len(fractions := set(map(float, given.values()))) > 1:
        raise ValueError(f"These are two names of one setting, but they differ: {given}.")
    return next(iter(fractions), None)


def pool_limit(total_bytes: int) -> int:
    return int(total_bytes * (_memory_fraction() or 1))


def keeps_freed_memory() -> bool:
    """JAX's other allocators all keep it, and differ only in how."""
    name = (os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") or "default").lower()
    if name not in _ALLOCATORS:
        raise ValueError(f"XLA_PYTHON_CLIENT_ALLOCATOR must be one of {_ALLOCATORS}, but it is {name!r}.")
    return name != "platform"


def preallocated_bytes(total_bytes: int) -> int:
    """Nothing unless asked for, and then the limit or three quarters of the card."""
    is_asked = boolean(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "")) and keeps_freed_memory()
    return int(total_bytes * (_memory_fraction() or 0.75)) if is_asked else 0


def _xla_flag(name: str) -> str | None:
    """The last value that `XLA_FLAGS` gives it. A bare name means true."""
    found = re.findall(rf"(?<!\S)--{name}(=\S*)?(?!\S)", os.environ.get("XLA_FLAGS", ""))
    return None if not found else found[-1][1:].strip("'\"") if found[-1] else "true"


def is_deterministic() -> bool:
    """Whether every run must round alike."""
    names = "xla_gpu_deterministic_ops", "xla_gpu_exclude_nondeterministic_ops"
    return any(boolean(_xla_flag(name) or "") for name in names)


def allows_graphs() -> bool:
    return _xla_flag("xla_gpu_enable_command_buffer") != ""
