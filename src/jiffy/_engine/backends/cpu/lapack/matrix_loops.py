"""LLVM text for a function that handles a stack of matrices one at a time, with calls to Fortran routines.

The function has a kernel's signature, `(pointers, start, stop, scratch)`, so the thread pool can share out the stack.
The pointers are the operands, the results, and then the routines.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base import DType, Shape, dtypes, round_up
from jiffy._engine.core import ShapedArray

SIGNATURE = "void {}(ptr %pointers, i64 %start, i64 %stop, ptr %scratch) nounwind"
_TRANSPOSED_AT_ONCE = 8  # Columns. With more, a power-of-two stride evicts the lines that are being written.


def _bits(value: Any, dtype: DType) -> int:
    return int.from_bytes(np.array(value, dtype).tobytes(), "little")


class Block(NamedTuple):
    """Contiguous elements in memory. `shape` is row-major, so Fortran sees a matrix transposed."""

    pointer: str
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def words(self) -> Block:
        """The same memory as a vector of real numbers."""
        part = dtypes.to_real(self.dtype)
        return Block(self.pointer, (self.size * self.dtype.itemsize // part.itemsize,), part)


class MatrixLoop:
    """Methods emit code for the current item of the stack, whose operands and results are `blocks`."""

    def __init__(self, items: Sequence[ShapedArray]) -> None:
        self.routines: list[str] = []
        self.scratch_bytes = self.largest_integer = 0
        self._names = itertools.count()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._item, self._next_item = self._open_loop("%start", "%stop", 1)
        self.blocks = [self._current(position, aval) for position, aval in enumerate(items)]
        self.info = self._variable("i32", 0)

    def body(self) -> str:
        self._lines += self._next_item
        return "\n".join(["entry:", *self._entry, *self._lines, "ret void"])

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _variable(self, kind: str, value: Any) -> str:
        name = f"%v{next(self._names)}"
        self._entry.append(f"{name} = alloca {kind}, align 16")
        self._lines.append(f"store {kind} {value}, ptr {name}")
        return name

    def _pointer(self, position: int) -> str:
        return self.emit(f"load ptr, ptr {self.emit(f'getelementptr ptr, ptr %pointers, i64 {position}')}")

    def _current(self, position: int, aval: ShapedArray) -> Block:
        step = f"[{aval.size * aval.dtype.itemsize} x i8]"
        return Block(
            self.emit(f"getelementptr {step}, ptr {self._pointer(position)}, i64 {self._item}"), aval.shape, aval.dtype
        )

    def _open_loop(self, start: Any, stop: Any, step: int) -> tuple[str, list[str]]:
        """The counter, and the lines that close the loop."""
        slot, label = self._variable("i64", start), f"loop{next(self._names)}"
        self._lines += [f"br label %{label}", f"{label}:"]
        counter = self.emit(f"load i64, ptr {slot}")
        self._lines.append(f"store i64 {self.emit(f'add i64 {counter}, {step}')}, ptr {slot}")
        running = self.emit(f"icmp slt i64 {counter}, {stop}")
        self._lines += [f"br i1 {running}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        return counter, [f"br label %{label}", f"{label}.end:"]

    @contextmanager
    def each(self, start: Any, stop: Any, step: int = 1) -> Iterator[str]:
        counter, closing = self._open_loop(start, stop, step)
        yield counter
        self._lines += closing

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        label = f"if{next(self._names)}"
        self._lines += [f"br i1 {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self._lines += [f"br label %{label}.end", f"{label}.end:"]

    def at(self, block: Block, *index: int | str) -> str:
        """The address of an element, or of a row."""
        kind = f"[{block.dtype.itemsize} x i8]"
        kind = f"[{block.shape[1]} x {kind}]" if len(block.shape) == 2 else kind
        return self.emit(f"getelementptr {kind}, ptr {block.pointer}, {', '.join(f'i64 {i}' for i in index)}")

    def load(self, block: Block, *index: int | str) -> str:
        """An element's bits, as an integer."""
        return self.emit(f"load i{8 * block.dtype.itemsize}, ptr {self.at(block, *index)}, align 4")

    def store(self, bits: Any, block: Block, *index: int | str) -> None:
        self._lines.append(f"store i{8 * block.dtype.itemsize} {bits}, ptr {self.at(block, *index)}, align 4")

    def scratch(self, dtype: DType, *shape: int) -> Block:
        block = Block(self.emit(f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}"), shape, dtype)
        self.scratch_bytes += round_up(block.size * dtype.itemsize, CpuTarget.line_bytes)
        return block

    def copy(self, source: Block, target: Block | None = None) -> Block:
        target = target or self.scratch(source.dtype, *source.shape)
        size = source.size * source.dtype.itemsize
        self._lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target.pointer}, ptr {source.pointer}, i64 {size}, i1 false)"
        )
        return target

    def transpose(self, source: Block, target: Block | None = None) -> Block:
        """Go between row-major order and Fortran's."""
        height, width = source.shape
        target = target or self.scratch(source.dtype, width, height)
        if 1 in source.shape:
            return self.copy(source, target)
        whole = width - width % _TRANSPOSED_AT_ONCE
        for start, stop, step in ((0, whole, _TRANSPOSED_AT_ONCE), (whole, width, width - whole)):
            if start < stop:
                with self.each(start, stop, step) as first, self.each(0, height) as row:
                    for column in [self.emit(f"add i64 {first}, {offset}") for offset in range(step)]:
                        self.store(self.load(source, row, column), target, column, row)
        return target

    def clear_triangle(self, block: Block, lower: bool) -> None:
        """Zero what is below, or above, the diagonal."""
        with self.each(0, block.shape[0]) as row:
            with self.each(*((0, row) if lower else (self.emit(f"add i64 {row}, 1"), block.shape[1]))) as column:
                self.store(0, block, row, column)

    def fill(self, block: Block, value: Any) -> None:
        words = block.words
        with self.each(0, words.size) as place:
            self.store(_bits(value, words.dtype), words, place)

    def count_from_zero(self, indices: Block) -> None:
        with self.each(0, indices.size) as place:
            self.store(self.emit(f"sub i32 {self.load(indices, place)}, 1"), indices, place)

    def fail_unless_finite(self, block: Block) -> None:
        """Set `info`, as a routine that failed would."""
        words = block.words
        kind, exponent = f"i{8 * words.dtype.itemsize}", _bits(np.inf, words.dtype)
        with self.each(0, words.size) as place:
            masked = self.emit(f"and {kind} {self.load(words, place)}, {exponent}")
            with self.when(self.emit(f"icmp eq {kind} {masked}, {exponent}")):
                self._lines.append(f"store i32 1, ptr {self.info}")

    def fail_if_nan(self, block: Block, *index: int | str) -> None:
        """Set `info` if the real part of this element is NaN."""
        kind = "float" if block.words.dtype == dtypes.float32 else "double"
        value = self.emit(f"load {kind}, ptr {self.at(block, *index)}")
        with self.when(self.emit(f"fcmp uno {kind} {value}, 0.0")):
            self._lines.append(f"store i32 1, ptr {self.info}")

    def succeeded(self, test: str = "eq") -> str:
        return self.emit(f"icmp {test} i32 {self.emit(f'load i32, ptr {self.info}')}, 0")

    def nan_on_failure(self, *results: Block) -> None:
        with self.when(self.succeeded("ne")):
            for result in results:
                self.fill(result, np.nan)

    def call(self, routine: str, *args: Any) -> None:
        """Fortran takes everything by address: blocks, `info`, integers, letters and NumPy scalars."""
        self.routines.append(routine)
        function = self._pointer(len(self.blocks) + len(self.routines) - 1)
        pointers = ", ".join([f"ptr {self._address(arg)}" for arg in args])
        self._lines.append(f"call void {function}({pointers})")

    def _address(self, arg: Any) -> str:
        if isinstance(arg, Block):
            return arg.pointer
        if isinstance(arg, np.generic):
            return self._variable(f"i{8 * arg.itemsize}", _bits(arg, arg.dtype))
        if isinstance(arg, str):
            return arg if arg is self.info else self._variable("i8", ord(arg))
        self.largest_integer = max(self.largest_integer, arg)
        return self._variable("i32", arg)
