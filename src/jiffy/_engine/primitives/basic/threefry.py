"""The Threefry-2x32 block cipher with 20 rounds, which turns a key and a counter into random bits.

Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.base import DType
from jiffy._engine.base.dtypes import key_dtype, uint32, uint64
from jiffy._engine.core import ShapedArray, shaped
from jiffy._engine.kernel import expr as ex
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.primitives.basic.families import Elementwise, broadcast_shape, constant_jvp, type_error

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_WORD = 0xFFFFFFFF

# The cipher is 110 NumPy calls whatever the size. Up to here, Python's long integers are done sooner.
_MOST_PACKED_LANES = 128
# Elements at a time, so that all 110 passes stay in cache.
_BLOCK = 1 << 14


def _encrypt(key0: Any, key1: Any, x0: Any, x1: Any, lanes: int = 0) -> tuple[Any, Any]:
    """The cipher on kernel expressions, on uint32 arrays (in place), or on Python integers.

    A Python integer holds many words, 64 bits apart, and `lanes` has a 1 at each. The gaps take the carries.
    """
    one, mask = lanes or 1, lanes * _WORD
    schedule = (key0, key1, key0 ^ key1 ^ _KEY_PARITY * one)
    x0 += key0
    x1 += key1
    for group in range(1, 6):
        for count in _ROTATIONS[(group - 1) % 2]:
            if mask:
                x1 &= mask
            x0 += x1
            carried = x1 >> 32 - count
            x1 <<= count
            x1 |= carried
            x1 ^= x0
        if mask:
            x1 &= mask
        x0 += schedule[group % 3]
        x1 += schedule[(group + 1) % 3] + group * one
    return (x0 & mask, x1 & mask) if mask else (x0, x1)


@ex.routine
def _threefry(key0: Expr, key1: Expr, x0: Expr, x1: Expr) -> tuple[Expr, Expr]:
    return _encrypt(key0, key1, x0, x1)


def _numpy_threefry(*operands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shape = np.broadcast(*operands).shape
    key0, key1 = (k.reshape(()) if k.size == 1 else np.broadcast_to(k, shape).reshape(-1) for k in operands[:2])
    x0, x1 = (np.broadcast_to(x, shape).flatten() for x in operands[2:])
    for start in range(0, x0.size, _BLOCK):
        part = slice(start, start + _BLOCK)
        _encrypt(key0[part] if key0.ndim else key0, key1[part] if key1.ndim else key1, x0[part], x1[part])
    return x0.reshape(shape), x1.reshape(shape)


def _threefry_type(*avals: ShapedArray) -> list[ShapedArray]:
    if any(aval.dtype != uint32 for aval in avals):
        raise type_error("threefry2x32", f"takes uint32 words, but got {', '.join(str(a.dtype) for a in avals)}")
    return [shaped(broadcast_shape("threefry2x32", avals), uint32)] * 2


# (key word, key word, counter word, counter word) to two words.
threefry2x32: Elementwise = Elementwise(
    "threefry2x32",
    "u",
    _numpy_threefry,
    _threefry,
    cost=80,
    type_rule=_threefry_type,
    multiple_results=True,
    jvp=lambda primals, tangents: constant_jvp(threefry2x32)(primals, tangents),
)


def _packed(values: np.ndarray, shape: tuple[int, ...], lanes: int) -> int:
    if values.size == 1:
        return values.item() * lanes
    spread = values if values.shape == shape else np.broadcast_to(values, shape)
    return int.from_bytes(spread.astype(uint64).tobytes(), "little")


def _keyed(name: str, result: DType, combine: Callable[[Any, Any, Callable[[Any], Any]], Any]) -> Elementwise:
    """The cipher on a typed key and a 32-bit counter, in one equation. This is nearly every use of it.

    `combine(word0, word1, widen)` makes the result, where `widen` takes a word to 64 bits.
    """

    def type_rule(keys: ShapedArray, counters: ShapedArray) -> ShapedArray:
        if keys.dtype is not key_dtype or counters.dtype != uint32:
            raise type_error(name, f"takes keys and uint32 counters, but got {keys.dtype} and {counters.dtype}")
        return shaped(broadcast_shape(name, (keys, counters)), result)

    def evaluate(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
        shape = np.broadcast(keys, counters).shape if keys.ndim else counters.shape
        size = math.prod(shape)
        if not 0 < size <= _MOST_PACKED_LANES:
            words = _numpy_threefry(keys.astype(uint32), (keys >> 32).astype(uint32), np.zeros((), uint32), counters)
            return combine(*words, lambda word: word.astype(uint64))
        lanes = ((1 << 64 * size) - 1) // ((1 << 64) - 1)
        key, mask = _packed(keys, shape, lanes), lanes * _WORD
        combined = combine(*_encrypt(key & mask, key >> 32 & mask, 0, _packed(counters, shape, lanes), lanes), int)
        return np.frombuffer(combined.to_bytes(8 * size, "little"), uint64).reshape(shape).copy()

    def element(key: Expr, counter: Expr) -> Expr:
        words = _threefry(ex.cast(key, uint32), ex.cast(key >> 32, uint32), ex.const(0, uint32), counter)
        return combine(words[0], words[1], lambda word: ex.cast(word, uint64))

    return Elementwise(name, "ku", evaluate, element, cost=80, type_rule=type_rule)


random_fold_in = _keyed("random_fold_in", key_dtype, lambda word0, word1, widen: widen(word0) | widen(word1) << 32)
random_word = _keyed("random_word", uint32, lambda word0, word1, widen: word0 ^ word1)
