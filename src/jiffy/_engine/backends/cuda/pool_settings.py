"""JAX's environment variables for a GPU's memory."""

import os

from jiffy._engine.base.config import boolean


def pool_limit(total_bytes: int) -> int:
    text = os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION") or "1"
    if not 0 < float(text) <= 1:
        raise ValueError(f"XLA_PYTHON_CLIENT_MEM_FRACTION must be above 0 and at most 1, but it is {text!r}.")
    return int(total_bytes * float(text))


def preallocated_bytes(total_bytes: int) -> int:
    """Nothing unless asked for, and then the limit or three quarters of the card."""
    if not boolean(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "")):
        return 0
    return pool_limit(total_bytes) if os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION") else total_bytes * 3 // 4


def out_of_memory(nbytes: int, stats: dict[str, int]) -> MemoryError:
    return MemoryError(
        f"The GPU cannot give {nbytes:,} bytes: {stats['bytes_in_use']:,} of {stats['bytes_limit']:,} are in use."
    )
