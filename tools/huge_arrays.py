"""Index arrays of more than 2**31 elements, in eager and in compiled code. It needs about 5 GB of memory.

Run with: python tools/huge_arrays.py
"""

from __future__ import annotations

import sys

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

ROWS, COLUMNS = 2**15 + 3, 2**16
SIZE = ROWS * COLUMNS
FAR = 2**31 + 12_345  # Where the array, which is otherwise zero but for a 1 at each end, holds a 7.
ROW, COLUMN = divmod(FAR, COLUMNS)


def table(x: jiffy.Array) -> jiffy.Array:
    return x.reshape(ROWS, COLUMNS)


# A name, a function of the array and an index, that index, and the answer.
CASES = [
    ("static index", lambda x, _: x[FAR], 0, 7),
    ("static slice", lambda x, _: x[FAR - 1 : FAR + 2], 0, [0, 7, 0]),
    ("negative int32 index", lambda x, i: x[i], np.int32(FAR - SIZE), 7),
    ("uint32 index", lambda x, i: x[i], np.uint32(FAR), 7),
    ("gather", lambda x, i: x[i], np.array([-1, FAR - SIZE, 5, 0], np.int32), [1, 7, 0, 1]),
    ("rows and columns", lambda x, i: table(x)[i[0], i[1]], np.array([[ROW, 0], [COLUMN, 0]], np.int32), [7, 1]),
    ("dynamic slice", lambda x, i: lax.dynamic_slice(table(x), (i, COLUMN), (1, 2)), np.int32(ROW), [[7, 0]]),
    ("negative dynamic slice", lambda x, i: lax.dynamic_slice(x, (i,), (2,)), np.int32(FAR - SIZE), [7, 0]),
    ("maximum", lambda x, _: x.max(), 0, 7),
    ("sum", lambda x, _: x.sum(dtype=np.int8), 0, 9),
    ("row maxima", lambda x, _: table(x).max(1).argmax(), 0, ROW),
    ("column maxima", lambda x, _: table(x).max(0).argmax(), 0, COLUMN),
    ("map", lambda x, _: x + 1, 0, {FAR: 8, FAR + 1: 1, SIZE - 1: 2}),
    ("reversal", lambda x, _: x[::-1], 0, {SIZE - 1 - FAR: 7, FAR: 0, SIZE - 1: 1}),
    ("scatter", lambda x, i: x.at[i].add(2), np.array([FAR - SIZE, -2], np.int32), {FAR: 9, SIZE - 2: 2, 1: 0}),
    ("loop", lambda x, _: lax.scan(lambda m, row: (jnp.maximum(m, row[COLUMN]), None), x[1], table(x))[0], 0, 7),
]
X64_CASES = [
    ("int64 index", lambda x, i: x[i], np.int64(FAR), 7),
    ("argmax", lambda x, _: x.argmax(), 0, FAR),
]


def outcome(function: object, x: jiffy.Array, index: object, expected: object) -> str:
    result = np.asarray(function(x, jnp.asarray(index)))
    found = {place: result[place].item() for place in expected} if isinstance(expected, dict) else result.tolist()
    return "right" if found == expected else f"WRONG: {found}, not {expected}"


def main() -> None:
    values = np.zeros(SIZE, np.int8)
    values[[0, FAR, -1]] = 1, 7, 1
    x, failed = jnp.asarray(values), False
    for x64, cases in ((False, CASES), (True, X64_CASES)):
        for name, function, index, expected in cases:
            with jiffy.enable_x64(x64):
                eager, compiled = (outcome(run, x, index, expected) for run in (function, jiffy.jit(function)))
            print(f"{name}: eager {eager}, compiled {compiled}", flush=True)
            failed |= (eager, compiled) != ("right", "right")
    sys.exit(failed)


if __name__ == "__main__":
    main()
