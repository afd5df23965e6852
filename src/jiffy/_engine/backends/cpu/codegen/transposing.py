"""Moving a run of adjacent words for every lane at once, by transposing in registers.

Lane l's run is n contiguous words. Putting the runs of lanes r, r + n, r + 2n, ... side by side in vector r leaves an
n x n transpose within each 16 bytes or fewer, which is what vector hardware shuffles fastest.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import DType
from jiffy._engine.compiler.loops.schedule import Access, Buffer
from jiffy._engine.kernel.index import Index, coefficient
from jiffy._engine.llvm.addressing import MemoryWriter
from jiffy._engine.llvm.expressions import Scope, type_of
from jiffy._engine.primitives.basic.views import inverse_permutation


def _transposed(writer: MemoryWriter, vectors: Sequence[str], dtype: DType, scope: Scope) -> list[str]:
    width, size = writer.width, len(vectors)

    def mixed(first: str, second: str, pattern: Sequence[int]) -> str:
        picks = (block + n % size + width * (n // size) for block in range(0, width, size) for n in pattern)
        return writer.shuffle(first, second, dtype, width, picks, scope)

    half = size // 2
    patterns = [[n + side for n in range(first, first + half) for side in (0, size)] for first in (0, half)]
    for _ in range(size.bit_length() - 1):  # Each perfect shuffle moves one bit from the row's number to the column's.
        vectors = [mixed(vectors[n], vectors[n + half], pattern) for n in range(half) for pattern in patterns]
    return list(vectors)


def _places(writer: MemoryWriter, buffer: Buffer, at: Index, scope: Scope) -> list[str]:
    pointer, stride = writer.locate(buffer, at, writer.width, scope)
    return [writer.lane_pointer(pointer, buffer.dtype, lane * (stride or 0), scope) for lane in range(writer.width)]


def load_run(writer: MemoryWriter, buffer: Buffer, at: Index, scope: Scope) -> list[str]:
    """The vectors for `at`, `at + 1` and so on."""
    dtype, size = buffer.dtype, CpuTarget.run_words(buffer.dtype.itemsize)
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


def neighbours(accesses: Iterable[Access], depth: int, width: int) -> list[list[tuple[Buffer, Index]]]:
    """Runs of accesses to adjacent words that all jump with the loop at `depth`.

    Vectorised along that loop, a run is a few short contiguous moves and a transpose in registers.
    """
    by_start: dict[tuple[Buffer, Hashable], dict[int, Index]] = {}
    for buffer, at in accesses:
        size = CpuTarget.run_words(buffer.dtype.itemsize)
        if type(at) is Index and size <= width and abs(coefficient(at, depth) or 0) >= size:
            by_start.setdefault((buffer, at.terms), {})[at.offset] = at
    runs = []
    for (buffer, _), found in by_start.items():
        size, covered = CpuTarget.run_words(buffer.dtype.itemsize), -math.inf
        for offset in sorted(found):
            # A last run may overlap the one before it.
            starts = [s for s in range(offset, offset - size, -1) if all(s + n in found for n in range(size))]
            if offset >= covered and starts:
                runs.append([(buffer, found[starts[0] + n]) for n in range(size)])
                covered = starts[0] + size
    return runs


def interleaved(accesses: Iterable[Access], depth: int) -> list[list[tuple[Buffer, Index]]]:
    """Groups of accesses that skip a few words with the loop at `depth`, and between them skip none.

    Vectorised along that loop, a group is one long contiguous move and some shuffles. Complex numbers are such.
    """
    by_start: dict[tuple[Buffer, Hashable, int], dict[int, Index]] = {}
    for buffer, at in accesses:
        if type(at) is Index and 2 <= (stride := abs(coefficient(at, depth) or 0)) <= CpuTarget.shuffled_stride:
            by_start.setdefault((buffer, at.terms, stride), {})[at.offset] = at
    groups = []
    for (buffer, _, stride), found in by_start.items():
        for offset in sorted(found):
            if all(offset + n in found for n in range(stride)):
                groups.append([(buffer, found.pop(offset + n)) for n in range(stride)])
    return groups


def _span(writer: MemoryWriter, buffer: Buffer, at: Index, scope: Scope) -> tuple[str, list[list[int]]]:
    """The lowest address of a group, and how far from it each member has each lane."""
    pointer, stride = writer.locate(buffer, at, writer.width, scope)
    assert stride
    lowest = min(0, stride * (writer.width - 1))
    places = [[lane * stride + member - lowest for lane in range(writer.width)] for member in range(abs(stride))]
    pointer = writer.lane_pointer(pointer, buffer.dtype, lowest, scope)
    writer.prefetch(buffer, at, pointer, abs(stride) * writer.width, scope)
    return pointer, places


def load_group(writer: MemoryWriter, buffer: Buffer, at: Index, scope: Scope) -> list[str]:
    (pointer, places), dtype = _span(writer, buffer, at, scope), buffer.dtype
    count = len(places) * writer.width
    words = writer.emit(scope, f"load {type_of(dtype, count)}, ptr {pointer}, align {dtype.itemsize}")
    return [writer.shuffle(words, "poison", dtype, count, picks, scope) for picks in places]


def store_group(writer: MemoryWriter, buffer: Buffer, at: Index, values: Sequence[str], scope: Scope) -> None:
    (pointer, places), dtype, width = _span(writer, buffer, at, scope), buffer.dtype, writer.width
    while len(values) > 2:
        pairs = zip(values[::2], [*values[1::2], "poison"])
        values, width = [writer.shuffle(a, b, dtype, width, range(2 * width), scope) for a, b in pairs], 2 * width
    picks = inverse_permutation([place for member in places for place in member])
    words = writer.shuffle(values[0], values[1], dtype, width, picks, scope)
    scope.lines.append(f"store {type_of(dtype, len(picks))} {words}, ptr {pointer}, align {dtype.itemsize}")


def together(accesses: Iterable[Access], depth: int, width: int) -> list[tuple[list[tuple[Buffer, Index]], Any, Any]]:
    """The accesses that are quicker made together, with the functions that load and that store them."""
    if width == 1 or len(accesses := list(accesses)) < 2:
        return []
    groups = interleaved(accesses, depth)
    taken = {access for group in groups for access in group}
    runs = (
        neighbours([a for a in accesses if a not in taken], depth, width)
        if width >= 4 and width.bit_count() == 1
        else []
    )
    return [(group, load_group, store_group) for group in groups] + [(run, load_run, store_run) for run in runs]
