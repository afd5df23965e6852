"""The counter-based generators besides Threefry-2x32: each turns key words and counter words into random words.

Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). The functions work alike on kernel
expressions and on uint32 arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.base import DType
from jiffy._engine.base.dtypes import uint32, uint64
from jiffy._engine.core import ShapedArray, shaped
from jiffy._engine.kernel import expr as ex
from jiffy._engine.primitives.basic.families import Elementwise, broadcast_shape, constant_jvp, type_error

Block = tuple[Any, ...]

_PHILOX_ROUNDS = 10
_GOLDEN_RATIO, _ROOT_OF_THREE = 0x9E3779B9, 0xBB67AE85  # Added to Philox's key words after each round.
_ROTATIONS = (10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)
_KEY_PARITY = 0x1BD11BDA
_AT_ONCE = 1 << 13  # Elements, so that NumPy's many passes stay in cache.


def _cast(x: Any, dtype: DType) -> Any:
    return ex.cast(x, dtype) if isinstance(x, ex.Expr) else x.astype(dtype)


def _product(x: Any, factor: int) -> Block:
    """Its high word and its low one."""
    wide = _cast(x, uint64) * factor
    return _cast(wide >> 32, uint32), _cast(wide, uint32)


def _philox2x32(key: Any, x0: Any, x1: Any) -> Block:
    for _ in range(_PHILOX_ROUNDS):
        high, low = _product(x0, 0xD256D193)
        x0, x1, key = high ^ key ^ x1, low, key + _GOLDEN_RATIO
    return x0, x1


def _philox4x32(key0: Any, key1: Any, x0: Any, x1: Any, x2: Any, x3: Any) -> Block:
    for _ in range(_PHILOX_ROUNDS):
        (high0, low0), (high2, low2) = _product(x0, 0xD2511F53), _product(x2, 0xCD9E8D57)
        x0, x1, x2, x3 = high2 ^ x1 ^ key0, low2, high0 ^ x3 ^ key1, low0
        key0, key1 = key0 + _GOLDEN_RATIO, key1 + _ROOT_OF_THREE
    return x0, x1, x2, x3


def _threefry4x32(*words: Any) -> Block:
    schedule = *words[:4], words[0] ^ words[1] ^ words[2] ^ words[3] ^ _KEY_PARITY
    x = [counter + key for counter, key in zip(words[4:], schedule)]
    for number in range(20):
        for left, right, count in zip((0, 2), (3, 1) if number % 2 else (1, 3), _ROTATIONS[number % 8]):
            x[left] = x[left] + x[right]
            x[right] = (x[right] << count | x[right] >> 32 - count) ^ x[left]
        if number % 4 == 3:
            group = number // 4 + 1
            x = [word + schedule[(group + n) % 5] for n, word in enumerate(x)]
            x[3] = x[3] + group
    return tuple(x)


def _cipher(name: str, encrypt: Callable[..., Block], width: int) -> Elementwise:
    """A primitive from the key's words and then `width` counter words, to as many words."""

    def type_rule(*avals: ShapedArray) -> list[ShapedArray]:
        if any(aval.dtype != uint32 for aval in avals):
            raise type_error(name, f"takes uint32 words, but got {', '.join(str(aval.dtype) for aval in avals)}")
        return [shaped(broadcast_shape(name, avals), uint32)] * width

    def evaluate(*operands: np.ndarray) -> list[np.ndarray]:
        shape = np.broadcast(*operands).shape
        flat = [x.reshape(()) if x.size == 1 else np.broadcast_to(x, shape).reshape(-1) for x in operands]
        results = [np.empty(shape, uint32) for _ in range(width)]
        for start in range(0, results[0].size, _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            for result, words in zip(results, encrypt(*[x[part] if x.ndim else x for x in flat])):
                result.reshape(-1)[part] = words
        return results

    rules: dict[str, Any] = {"type_rule": type_rule, "multiple_results": True}
    primitive = Elementwise(name, "u", evaluate, ex.routine(encrypt), cost=40 * width, **rules)
    vars(primitive)["jvp"] = constant_jvp(primitive)
    return primitive


philox2x32 = _cipher("philox2x32", _philox2x32, 2)
philox4x32 = _cipher("philox4x32", _philox4x32, 4)
threefry4x32 = _cipher("threefry4x32", _threefry4x32, 4)
