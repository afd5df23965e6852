"""LLVM text for indices, loads and stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from jiffy._engine.base import DType
from jiffy._engine.base.dtypes import int32, int64
from jiffy._engine.compiler.loops.schedule import Buffer
from jiffy._engine.kernel.expr import Computed
from jiffy._engine.kernel.index import Derived, Index, IndexAtom, IndexLike, LoopCounter, coefficient, reach
from jiffy._engine.llvm.expressions import ExpressionWriter, Scope, lane_list, literal, mangled, type_of
from jiffy._engine.llvm.modules import Module

LEAST_OPEN_STRIDE = 9  # Less may fold into an address, or is the side of a tile.

Terms = tuple[tuple[IndexAtom, int], ...]


class MemoryWriter(ExpressionWriter):
    """`counters` has each open loop's counter by depth: for the vector loop, that of its first lane."""

    updates_in_place = False
    outer_loops = 0  # The strides of this many loops count as extents.

    def __init__(self, module: Module, start_of: Callable[[Buffer], str], inline_routines: bool = False) -> None:
        super().__init__(module, inline_routines)
        self.start_of = start_of
        self.counters: dict[int, Any] = {}

    def _remembered(self, loops: int, key: Any, make: Callable[[Scope], Any]) -> Any:
        scope = self.scopes[loops.bit_length()]
        if key not in scope.values:
            scope.values[key] = make(scope)
        return scope.values[key]

    def _atom(self, atom: IndexAtom, dtype: DType, width: int) -> Any:
        """At width 1, the value for the first lane."""

        def make(scope: Scope) -> Any:
            kind = type_of(dtype, width)
            if type(atom) is LoopCounter:
                counter = self.counters[atom.depth]
                counter = self.emit(scope, f"trunc i64 {counter} to i32") if dtype == int32 else counter
                if width == 1:
                    return counter
                lanes = lane_list(range(width), type_of(dtype))
                return self.emit(scope, f"add {lanes}, {self.splat(scope, counter, dtype, width)}")
            if type(atom) is Computed:
                value, given = self.value(atom.value, width), atom.value.dtype
                if given.itemsize == dtype.itemsize:
                    return value
                change = "zext" if given.itemsize < dtype.itemsize else "trunc"
                return self.emit(scope, f"{change} {type_of(given, width)} {value} to {kind}")
            assert type(atom) is Derived
            operand, number = self.index(atom.operand, dtype, width), literal(atom.number, dtype, width)
            if atom.op == "min":
                number = self.extent(atom.number) if width == 1 and dtype == int64 and atom.number else number
                return self.intrinsic(scope, f"smin.{mangled(dtype, width)}", kind, [(kind, operand), (kind, number)])
            return self.emit(scope, f"{'udiv' if atom.op == 'div' else 'urem'} {kind} {operand}, {number}")

        if width > 1 and not atom.loops & self.vector_mask:
            return self.splat(self.scopes[atom.loops.bit_length()], self._atom(atom, dtype, 1), dtype, width)
        return self._remembered(atom.loops, (atom, dtype, width), make)

    def _scaled(self, atom: IndexAtom, k: int, dtype: DType, width: int, scope: Scope) -> Any:
        value = self._atom(atom, dtype, width)
        if k == 1:
            return value
        is_extent = width == 1 and dtype == int64 and k >= LEAST_OPEN_STRIDE and atom.loops >> self.outer_loops == 0
        factor = self.extent(k) if is_extent else literal(k, dtype, width)
        return self.emit(scope, f"mul {type_of(dtype, width)} {value}, {factor}")

    def _sum(self, terms: Terms, offset: int, dtype: DType, width: int) -> Any:
        total, loops = literal(offset, dtype, width), 0
        ordered = tuple(sorted(terms, key=lambda term: term[0].loops))
        for count, (atom, k) in enumerate(ordered, 1):

            def make(scope: Scope, atom: IndexAtom = atom, k: int = k, total: Any = total, count: int = count) -> Any:
                scaled = self._scaled(atom, k, dtype, width, scope)
                is_first = count == 1 and not offset
                return scaled if is_first else self.emit(scope, f"add {type_of(dtype, width)} {total}, {scaled}")

            loops |= atom.loops
            total = self._remembered(loops, (ordered[:count], offset, dtype, width), make)
        return total

    def index(self, index: Index, dtype: DType, width: int) -> Any:
        if dtype == int32 and index.reach >= 2**31:
            wide = self._sum(index.terms, index.offset, int64, width)
            scope = self.scopes[index.loops.bit_length()]
            return self.emit(scope, f"trunc {type_of(int64, width)} {wide} to {type_of(int32, width)}")
        return self._sum(index.terms, index.offset, dtype, width)

    def _pointer(self, buffer: Buffer, terms: Terms, offset: int, scope: Scope) -> str:
        """Outer terms are added first, so that each loop only adds its own."""
        pointer, loops, word = self.start_of(buffer), 0, type_of(buffer.dtype)
        for atom, k in sorted(terms, key=lambda term: term[0].loops):
            if type(atom) is LoopCounter and (atom.depth < buffer.private_depth or self.counters[atom.depth] == 0):
                continue

            def make(inner: Scope, atom: IndexAtom = atom, k: int = k, pointer: str = pointer) -> str:
                return self.emit(
                    inner, f"getelementptr {word}, ptr {pointer}, i64 {self._scaled(atom, k, int64, 1, inner)}"
                )

            loops |= atom.loops
            pointer = self._remembered(loops, (pointer, word, atom, k), make)
        return self.emit(scope, f"getelementptr {word}, ptr {pointer}, i64 {offset}") if offset else pointer

    def locate(self, buffer: Buffer, at: IndexLike, width: int, scope: Scope) -> tuple[str, int | None]:
        """The first lane's address and the step between lanes, or a vector of addresses and None."""
        if type(at) is not Index:
            return self._pointer(buffer, (), at, scope), 0
        stride = coefficient(at, self.vector_mask.bit_length() - 1) if width > 1 else 0
        if stride is not None:
            return self._pointer(buffer, at.terms, at.offset, scope), stride
        varying = tuple([term for term in at.terms if term[0].loops & self.vector_mask])
        start = self._pointer(buffer, tuple([term for term in at.terms if term not in varying]), at.offset, scope)
        dtype = int32 if reach(varying) < 2**31 else int64
        offsets = f"{type_of(dtype, width)} {self._sum(varying, 0, dtype, width)}"
        return self.emit(scope, f"getelementptr {type_of(buffer.dtype)}, ptr {start}, {offsets}"), None

    def lane_pointer(self, pointer: str, dtype: DType, offset: int, scope: Scope) -> str:
        return self.emit(scope, f"getelementptr {type_of(dtype)}, ptr {pointer}, i64 {offset}") if offset else pointer

    def load(self, buffer: Buffer, at: IndexLike, width: int, scope: Scope) -> str:
        dtype = buffer.dtype
        pointer, stride = self.locate(buffer, at, width, scope)
        vector, align = type_of(dtype, width), f"align {dtype.itemsize}"
        if stride is None:
            args = [
                (f"<{width} x ptr>", pointer),
                ("i32", dtype.itemsize),
                (f"<{width} x i1>", "splat (i1 true)"),
                (vector, "poison"),
            ]
            return self.intrinsic(scope, f"masked.gather.{mangled(dtype, width)}.v{width}p0", vector, args)
        if stride == 0:
            value = self.emit(scope, f"load {type_of(dtype)}, ptr {pointer}, {align}")
            return value if width == 1 else self.splat(scope, value, dtype, width)
        if stride == 1:
            self.prefetch(buffer, at, pointer, width, scope)
            return self.emit(scope, f"load {vector}, ptr {pointer}, {align}")
        if -1 <= stride <= self.module.target.shuffled_stride:
            return self._shuffled_load(pointer, dtype, stride, width, scope)
        value = "poison"
        for lane in range(width):
            one = self.emit(
                scope, f"load {type_of(dtype)}, ptr {self.lane_pointer(pointer, dtype, lane * stride, scope)}, {align}"
            )
            value = self.emit(scope, f"insertelement {vector} {value}, {type_of(dtype)} {one}, i32 {lane}")
        return value

    def prefetch(self, buffer: Buffer, at: IndexLike, pointer: str, words: int, scope: Scope) -> None:
        """Hardware prefetchers do not follow a walk down the columns of a large array."""
        target, size = self.module.target, buffer.dtype.itemsize
        if buffer.nbytes < target.prefetched_bytes or type(at) is not Index:
            return
        lengths = {term.depth: term.high + 1 for term, _ in at.terms if type(term) is LoopCounter}
        moving = [depth for depth in range(at.loops.bit_length()) if type(self.counters.get(depth)) is str]
        step = coefficient(at, moving[-1]) if moving else None
        if step and len(moving) > 1 and abs(step) * lengths.get(moving[-1], 0) * size <= target.short_run_bytes:
            moving.pop()
            step = coefficient(at, moving[-1])
        if step and lengths.get(moving[-1], 0) > target.prefetch_steps and abs(step) * size >= target.unfollowed_stride:
            for offset in range(0, words, target.line_bytes // size):
                ahead = self.lane_pointer(pointer, buffer.dtype, step * target.prefetch_steps + offset, scope)
                self.intrinsic(scope, "prefetch.p0", "void", [("ptr", ahead), ("i32", 0), ("i32", 2), ("i32", 1)])

    def _shuffled_load(self, pointer: str, dtype: DType, stride: int, width: int, scope: Scope) -> str:
        """Whole vectors from the first lane's word to the last's, and no further, with the lanes picked out."""
        vector, wanted = type_of(dtype, width), [lane * stride for lane in range(width)]
        value, last = "poison", max(wanted) - width + 1
        for start in [*range(min(wanted), last, width), last]:
            place = self.lane_pointer(pointer, dtype, start, scope)
            part = self.emit(scope, f"load {vector}, ptr {place}, align {dtype.itemsize}")
            picks = [width + word - start if 0 <= word - start < width else lane for lane, word in enumerate(wanted)]
            value = self.shuffle(value, part, dtype, width, picks, scope)
        return value

    def shuffle(self, first: str, second: str, dtype: DType, width: int, picks: Iterable[int], scope: Scope) -> str:
        vector = type_of(dtype, width)
        return self.emit(scope, f"shufflevector {vector} {first}, {vector} {second}, {lane_list(picks)}")

    def store(
        self, buffer: Buffer, at: IndexLike, value: str, width: int, scope: Scope, streaming: bool = False
    ) -> None:
        dtype = buffer.dtype
        pointer, stride = self.locate(buffer, at, width, scope)
        vector, align = type_of(dtype, width), f"align {dtype.itemsize}"
        if stride is None:
            args = [
                (vector, value),
                (f"<{width} x ptr>", pointer),
                ("i32", dtype.itemsize),
                (f"<{width} x i1>", "splat (i1 true)"),
            ]
            self.intrinsic(scope, f"masked.scatter.{mangled(dtype, width)}.v{width}p0", "void", args)
        elif streaming:
            self.module.declarations["!1 = !{i32 1}"] = None
            scope.lines.append(
                f"store {vector} {value}, ptr {pointer}, align {min(64, width * dtype.itemsize)}, !nontemporal !1"
            )
        elif width == 1 or stride == 1:
            # Of a choice between a new value and the old, LLVM would make a masked store: 40 cycles on a Zen 3.
            kept = "volatile " if width > 1 and self.updates_in_place else ""
            scope.lines.append(f"store {kept}{vector} {value}, ptr {pointer}, {align}")
        else:
            for lane in range(width):
                one = self.emit(scope, f"extractelement {vector} {value}, i32 {lane}")
                place = self.lane_pointer(pointer, dtype, lane * stride, scope)
                scope.lines.append(f"store {type_of(dtype)} {one}, ptr {place}, {align}")
