"""Memory for results and arenas. Fresh pages cost more than most arithmetic on them, so large blocks are reused."""

import sys
import time
from collections import deque
from typing import Any

import numpy as np

from jiffy._engine.base import forks
from jiffy._engine.topology.target import Target

POOLED_BYTES = 64 << 10  # Below this, malloc already reuses memory.
MOST_TRACKED_BYTES = 2 << 30  # What the pool can keep alive after its users have dropped it.
MOST_IDLE_BYTES = 64 << 20  # What it keeps unused once it has had to allocate.
STALE_SECONDS = 2.0  # A size that is asked for less often than this gains too little from the pool to keep it.
_BLOCKS_TRIED = 16

_lock = forks.guarded_lock()
# By size, least recently handed out first. An entry is a block and the offset at which it is aligned.
_blocks: dict[int, deque[tuple[np.ndarray, int]]] = {}
_tracked_bytes = _bytes_since_sweep = 0
_recent_sizes: set[int] = set()
_recent_since = time.monotonic()


def _references(entry: tuple[np.ndarray, int]) -> int:
    return sys.getrefcount(entry[0])


# Every NumPy view of a block, however derived, refers to the block itself. So a block with no other reference is free.
_UNUSED = _references((np.empty(1), 0))


def _sweep(idle_bytes: int, tracked_bytes: int) -> None:
    global _tracked_bytes, _bytes_since_sweep
    _tracked_bytes = _bytes_since_sweep = 0
    for size in reversed(list(_blocks)):
        kept: deque[tuple[np.ndarray, int]] = deque()
        for entry in reversed(_blocks[size]):
            idle = size * (_references(entry) == _UNUSED)
            if idle <= idle_bytes and _tracked_bytes + size <= tracked_bytes:
                kept.appendleft(entry)
                idle_bytes, _tracked_bytes = idle_bytes - idle, _tracked_bytes + size
        _blocks[size] = kept
        if not kept:
            del _blocks[size]


def _drop_stale_sizes() -> None:
    """Forget the blocks of sizes that nobody has asked for lately. Any that are in use go when their users do."""
    global _tracked_bytes, _recent_since
    for size in _blocks.keys() - _recent_sizes:
        _tracked_bytes -= size * len(_blocks.pop(size))
    _recent_sizes.clear()
    _recent_since = time.monotonic()


def untouched_block(nbytes: int) -> np.ndarray:
    """New bytes. If there is no room, the pool gives up what it keeps unused before that counts as a `MemoryError`."""
    try:
        return np.empty(nbytes, np.uint8)
    except MemoryError:
        with _lock:
            _sweep(0, MOST_TRACKED_BYTES)
    return np.empty(nbytes, np.uint8)


def allocate(shape: tuple[int, ...], dtype: Any, nbytes: int) -> np.ndarray:
    """An uninitialised array of at least `POOLED_BYTES`, aligned to a cache line."""
    global _tracked_bytes, _bytes_since_sweep
    with _lock:
        _recent_sizes.add(nbytes)
        candidates = _blocks.get(nbytes) or deque()
        for _ in range(min(len(candidates), _BLOCKS_TRIED)):
            entry = candidates[0]
            candidates.rotate(-1)
            if _references(entry) == _UNUSED:
                return np.ndarray(shape, dtype, *entry)
        if time.monotonic() - _recent_since > STALE_SECONDS:
            _drop_stale_sizes()
            _recent_sizes.add(nbytes)
        _bytes_since_sweep += nbytes
        if _bytes_since_sweep > MOST_IDLE_BYTES or _tracked_bytes + nbytes > MOST_TRACKED_BYTES:
            _sweep(MOST_IDLE_BYTES, MOST_TRACKED_BYTES - nbytes)
        block = untouched_block(nbytes + Target.line_bytes)
        entry = block, -block.ctypes.data % Target.line_bytes
        if nbytes <= MOST_TRACKED_BYTES:
            _blocks.setdefault(nbytes, deque()).append(entry)
            _tracked_bytes += nbytes
        return np.ndarray(shape, dtype, *entry)


def is_sole_owner(array: Any) -> bool:
    """Whether nothing but this jiffy array can see its elements, so that they may be overwritten."""
    # In each count, one reference is the argument of `getrefcount` and one the attribute that was read.
    if sys.getrefcount(array._value) > 2 or not array._value.flags.writeable:
        return False
    if array._value.base is None:
        return True
    if type(array._value.base) is not np.ndarray or not array._value.base.flags.owndata:
        return False
    with _lock:
        pooled = any(
            entry[0] is array._value.base for entry in _blocks.get(array._value.base.nbytes - Target.line_bytes, ())
        )
    return sys.getrefcount(array._value.base) == 2 + pooled
