"""Moving a run of adjacent words for every lane at once, by transposing in registers.

Lane l's run is 16 contiguous bytes. Putting the runs of lanes r, r + n, r + 2n, ... side by side in vector r leaves an
n x n transpose within each 16 bytes, which is what vector hardware shuffles fastest.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import DType
from jiffy._engine.compiler.loops.nests import coefficient
from jiffy._engine.compiler.loops.schedule import Access, Buffer
from jiffy._engine.kernel.index import Index
from jiffy._engine.llvm.addressing import MemoryWriter
from jiffy._engine.llvm.expressions import Scope, type_of


def _transposed(writer: MemoryWriter, vectors: Sequence[str], dtype: DType, scope: Scope) -> list[str]:
    width, size = writer.width, len(vectors)

    def mixed(first: str, second: str, pattern: Sequence[int]) -> str:
        picks = (block + n % size + width * (n // size) for block in range(0, width, size) for n in pattern)
        return writer.shuffle(first, second, dtype, width, picks, scope)

    if size == 2:
        return [mixed(vectors[0], vectors[1], pattern) for pattern in ((0, 2), (1, 3))]
    halves = [[mixed(vectors[n], vectors[n + 1], pattern) for n in (0, 2)] for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(first, second, pattern) for first, second in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _places(writer: MemoryWriter, buffer: Buffer, at: Index, scope: Scope) -> list[str]:
    pointer, stride = writer.locate(buffer, at, writer.width, scope)
    return [writer.lane_pointer(pointer, buffer.dtype, lane * (stride or 0), scope) for lane in range(writer.width)]


def load_run(writer: MemoryWriter, buffer: Buffer, at: Index, scope: Scope) -> list[str]:
    """The vectors for `at`, `at + 1` and so on."""
    dtype, size = buffer.dtype, CpuTarget.run_bytes // buffer.dtype.itemsize
    places, vectors = _places(writer, buffer, at, scope), []
    for first in range(size):
        load = f"load {type_of(dtype, size)}, ptr {{}}, align {dtype.itemsize}"
        parts, width = [writer.emit(scope, load.format(place)) for place in places[first::size]], size
        while len(parts) > 1:
            parts = [
                writer.shuffle(a, b, dtype, width, range(2 * width), scope) for a, b in zip(parts[::2], parts[1::2])
            ]
            width *= 2
        vectors += parts
    return _transposed(writer, vectors, dtype, scope)


def store_run(writer: MemoryWriter, buffer: Buffer, at: Index, values: Sequence[str], scope: Scope) -> None:
    dtype, size = buffer.dtype, len(values)
    vectors = _transposed(writer, values, dtype, scope)
    for lane, place in enumerate(_places(writer, buffer, at, scope)):
        start = lane - lane % size
        run = writer.shuffle(vectors[lane % size], "poison", dtype, writer.width, range(start, start + size), scope)
        scope.lines.append(f"store {type_of(dtype, size)} {run}, ptr {place}, align {dtype.itemsize}")


def neighbours(accesses: Iterable[Access], depth: int) -> list[list[tuple[Buffer, Index]]]:
    """Runs of accesses to adjacent words, 16 bytes each, that all jump with the loop at `depth`.

    Vectorised along that loop, a run is a few short contiguous moves and a transpose in registers.
    """
    by_start: dict[tuple[Buffer, Hashable], dict[int, Index]] = {}
    for buffer, at in accesses:
        size = CpuTarget.run_bytes // buffer.dtype.itemsize
        if type(at) is Index and size <= 4 and abs(coefficient(at, depth) or 0) >= size:
            by_start.setdefault((buffer, at.terms), {})[at.offset] = at
    runs = []
    for (buffer, _), found in by_start.items():
        size, covered = CpuTarget.run_bytes // buffer.dtype.itemsize, -math.inf
        for offset in sorted(found):
            # A last run may overlap the one before it.
            starts = [s for s in range(offset, offset - size, -1) if all(s + n in found for n in range(size))]
            if offset >= covered and starts:
                runs.append([(buffer, found[starts[0] + n]) for n in range(size)])
                covered = starts[0] + size
    return runs
