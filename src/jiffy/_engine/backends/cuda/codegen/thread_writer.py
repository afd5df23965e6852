"""LLVM text for what is particular to a GPU's threads: their numbers, barriers, shuffles and shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.base import DType, round_up
from jiffy._engine.base.dtypes import int32, int64
from jiffy._engine.compiler.loops.schedule import Buffer
from jiffy._engine.kernel.expr import Fold, Rarely, Routine
from jiffy._engine.kernel.index import Derived, IndexAtom
from jiffy._engine.llvm import rare_maths
from jiffy._engine.llvm.expressions import Scope, type_of
from jiffy._engine.llvm.modules import Module
from jiffy._engine.llvm.nest_writer import NestWriter

MOST_INLINED = 4000  # Operations of routines that one function inlines. Further uses are calls.
_WARP_TOTALS_BYTES = 8 * GPU.block // GPU.warp  # At the start of shared memory.


class ThreadWriter(NestWriter):
    """Writes one kernel function. All values are scalars."""

    attributes = "#0"

    def __init__(self, module: Module, start_of: Callable[[Buffer], str]) -> None:
        super().__init__(module, start_of)
        self.prologue: list[str] = []
        self.shared_bytes = self.inlined = 0
        self.thread = self.intrinsic(self.scopes[0], "nvvm.read.ptx.sreg.tid.x", "i32", [])

    def here(self, instruction: str) -> str:
        return self.emit(self.scopes[-1], instruction)

    def at_entry(self, instruction: str) -> str:
        self.prologue.append(f"{(name := f'%v{next(self.names)}')} = {instruction}")
        return name

    def local(self, nbytes: int) -> str:
        return self.at_entry(f"alloca [{nbytes} x i8], align 16")

    def shared(self, nbytes: int) -> str:
        start = max(self.shared_bytes, _WARP_TOTALS_BYTES)
        self.shared_bytes = start + round_up(nbytes, 16)
        return self.at_entry(f"getelementptr i8, ptr %shared, i64 {start}")

    def finish(self, parameters: Sequence[str]) -> str:
        """Define the function, and give its name. If it has too many pointers, it takes a table of them instead."""
        head = self.prologue
        if len(parameters) > GPU.most_buffers:
            places = [f"%entry{n} = getelementptr ptr, ptr %table, i64 {n}" for n in range(len(parameters))]
            loads = [f"{parameter.split()[-1]} = load ptr, ptr %entry{n}" for n, parameter in enumerate(parameters)]
            head, parameters = [*places, *loads, *head], ["ptr noalias readonly %table"]
        if self.shared_bytes:
            name = f"@shared{self.shared_bytes}"
            self.module.declarations[
                f"{name} = internal addrspace(3) global [{self.shared_bytes} x i8] undef, align 16"
            ] = None
            head = [f"%shared = addrspacecast ptr addrspace(3) {name} to ptr", *head]
        self.scopes[0].lines[:0] = head
        signature = f"ptx_kernel void {{}}({', '.join(parameters)}) #0"
        return self.module.define("kernel", signature, self.body_text("ret void")).removeprefix("@")

    def barrier(self, team: int) -> None:
        if team == GPU.warp:
            self.intrinsic(self.scopes[-1], "nvvm.bar.warp.sync", "void", [("i32", -1)])
        elif team > GPU.warp:
            self.intrinsic(self.scopes[-1], "nvvm.barrier0", "void", [])

    @contextmanager
    def only_if(self, condition: str | None) -> Iterator[None]:
        """Values first computed inside are forgotten afterwards, since the code may not have run."""
        if condition is None:
            yield
            return
        scope, inside, after = self.scopes[-1], self.label(), self.label()
        known, scope.values = scope.values, dict(scope.values)
        scope.lines.append(f"br i1 {condition}, label %{inside}, label %{after}")
        self.start_block(scope, inside)
        yield
        scope.lines.append(f"br label %{after}")
        self.start_block(scope, after)
        scope.values = known

    def strided(
        self,
        depths: Sequence[int],
        bounds: tuple[Any, int, int],
        body: Callable[[str, list[str]], Sequence[str]],
        carried: Sequence[tuple[str, str]] = (),
    ) -> Sequence[str]:
        """As `loop`, but the start is an i32 that differs between threads and is below the step, so it may not run."""
        (start, stop, step), outer, parent = bounds, self.scopes, self.scopes[-1]
        counting = "i32" if stop + step < 2**31 else "i64"
        start = start if counting == "i32" else self.emit(parent, f"zext i32 {start} to i64")
        head, first, after = self.label(), self.label(), self.label()
        inner, once = Scope(first), step >= stop
        counter = start if once else f"%{head}.counter"
        names = [f"%{head}.{n}" for n in range(len(carried))]
        self.scopes = outer + [parent] * (depths[0] + 1 - len(outer)) + [inner] * len(depths)
        results = body(f"{counting} {counter}", [initial for _, initial in carried] if once else names)
        self.scopes = outer
        edges = [(kind, initial, name, result) for (kind, initial), name, result in zip(carried, names, results)]
        edges += [] if once else [(counting, start, counter, f"%{head}.next")]
        phis = [f"{name} = phi {kind} [{a}, %{parent.block}], [{b}, %{inner.block}]" for kind, a, name, b in edges]
        test = [
            f"%{head}.more = icmp ult {counting} {counter}, {stop}",
            f"br i1 %{head}.more, label %{first}, label %{after}",
        ]
        if once:
            parent.lines += [*test, f"{first}:", *inner.lines, f"br label %{after}", f"{after}:", *phis]
        else:
            parent.lines += [f"br label %{head}", f"{head}:", *phis, *test, f"{first}:", *inner.lines]
            parent.lines += [f"%{head}.next = add nuw nsw {counting} {counter}, {step}", f"br label %{head}"]
            parent.lines.append(f"{after}:")
        parent.block = after
        return names

    def unflatten(self, step: str, depths: Sequence[int], lengths: Sequence[int]) -> None:
        """Set the counters of these loops from a typed number that runs over all of them."""
        kind, rest = step.split()
        for n in reversed(range(len(depths))):
            counter = rest
            if lengths[n] > 1 and math.prod(lengths[:n]) > 1:
                counter, rest = (self.here(f"{op} {kind} {rest}, {lengths[n]}") for op in ("urem", "udiv"))
            wide = counter if kind == "i64" else self.here(f"zext i32 {counter} to i64")
            self.counters[depths[n]] = wide if lengths[n] > 1 else 0

    def _from_other_lane(self, value: str, dtype: DType, flipped: int) -> str:
        def shuffled(word: str) -> str:
            args = [("i32", -1), ("i32", word), ("i32", flipped), ("i32", GPU.warp - 1)]
            return self.intrinsic(self.scopes[-1], "nvvm.shfl.sync.bfly.i32", "i32", args)

        kind = type_of(dtype)
        if dtype.itemsize < 4:
            return self.here(f"trunc i32 {shuffled(self.here(f'zext {kind} {value} to i32'))} to {kind}")
        words = f"<{dtype.itemsize // 4} x i32>"
        given, result = self.here(f"bitcast {kind} {value} to {words}"), "poison"
        for n in range(dtype.itemsize // 4):
            word = shuffled(self.here(f"extractelement {words} {given}, i32 {n}"))
            result = self.here(f"insertelement {words} {result}, i32 {word}, i32 {n}")
        return self.here(f"bitcast {words} {result} to {kind}")

    def across_team(self, fold: Fold, total: str, team: int) -> str:
        """Combine the threads' totals. Every thread gets the result."""
        for flipped in (16, 8, 4, 2, 1):
            total = self.combine(fold, [total, self._from_other_lane(total, fold.dtype, flipped)])
        if team == GPU.warp:
            return total
        self.shared_bytes, kind = max(self.shared_bytes, _WARP_TOTALS_BYTES), type_of(fold.dtype)
        slot = self.here(f"getelementptr i64, ptr %shared, i32 {self.here(f'udiv i32 {self.thread}, {GPU.warp}')}")
        self.scopes[-1].lines.append(f"store {kind} {total}, ptr {slot}")
        self.barrier(team)
        slots = (self.here(f"getelementptr i64, ptr %shared, i32 {warp}") for warp in range(team // GPU.warp))
        total, *others = (self.here(f"load {kind}, ptr {slot}") for slot in slots)
        self.barrier(team)
        for other in others:
            total = self.combine(fold, [total, other])
        return total

    def _atom(self, atom: IndexAtom, dtype: DType, width: int) -> Any:
        """Dividing 64-bit integers takes several times as long."""
        if (
            dtype == int64
            and type(atom) is Derived
            and atom.op != "min"
            and max(atom.operand.high, atom.number) < 2**31
        ):

            def make(scope: Scope) -> str:
                return self.emit(scope, f"zext i32 {self._atom(atom, int32, width)} to i64")

            return self._remembered(atom.loops, (atom, dtype, width), make)
        return super()._atom(atom, dtype, width)

    def _call(self, routine: Routine, args: list[str], width: int, scope: Scope) -> Any:
        if self.inlined > MOST_INLINED:
            return super()._call(routine, args, width, scope)
        self.inlined += routine.cost
        results = self.apply(routine.results, args, width, scope)
        return results if routine.several else results[0]

    def _rarely(self, expr: Rarely, args: list[str], width: int, scope: Scope) -> str:
        needed, usual, *operands = args
        before, slow, after = scope.block, self.label(), self.label()
        scope.lines.append(f"br i1 {needed}, label %{slow}, label %{after}")
        self.start_block(scope, slow)
        narrow = expr.dtype.itemsize == 4
        operands = [self.emit(scope, f"fpext float {x} to double") if narrow else x for x in operands]
        self.module.declarations.update(dict.fromkeys(rare_maths.definitions(expr.function)))
        exact = self.emit(scope, f"call double @rare_{expr.function}({', '.join(f'double {x}' for x in operands)})")
        exact = self.emit(scope, f"fptrunc double {exact} to float") if narrow else exact
        scope.lines.append(f"br label %{after}")
        self.start_block(scope, after)
        return self.emit(scope, f"phi {type_of(expr.dtype)} [{usual}, %{before}], [{exact}, %{slow}]")

    def routine_writer(self) -> ThreadWriter:
        return ThreadWriter(self.module, self.start_of)
