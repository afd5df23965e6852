"""Runs of small steps, with their loops and branches, as one kernel that stays on the device until they are done.

A launch costs microseconds, and a barrier within a block tens of nanoseconds. Temporaries live in shared memory, or
in registers when one thread is enough.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import partial
from typing import Any

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.launches import Launch
from jiffy._engine.backends.cuda.codegen.team_writer import TeamWriter
from jiffy._engine.backends.cuda.codegen.teams import TeamPlan, steps_of
from jiffy._engine.base import round_up
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    Kernel,
    Loop,
    all_steps,
    nests_in,
    reads_and_writes,
)
from jiffy._engine.llvm.expressions import type_of
from jiffy._engine.llvm.modules import Module

MOST_STEPS_FOR_ONE_THREAD = 8
MOST_ORDERED_STEPS = 256
ARENA = "arena"  # As an operand: the memory of every temporary whose address is fixed.


def homes_of(steps: Sequence[Any]) -> dict[Buffer, None]:
    return {buffer.home: None for step in all_steps(steps) for side in reads_and_writes(step) for buffer in side}


def _size(step: Any) -> int:
    return steps_of(step) if isinstance(step, Kernel) else step.target.count if type(step) is Copy else 1


def can_reside(step: Any, in_loop: bool) -> bool:
    if type(step) in (Loop, Branch):
        inner = step.test + step.body if type(step) is Loop else sum(step.branches, [])
        fits = all(can_reside(each, in_loop or type(step) is Loop) for each in inner)
        return fits and sum(home.kind != "temporary" or home.swaps for home in homes_of(inner)) <= GPU.most_buffers // 2
    if isinstance(step, Kernel):
        plan = TeamPlan(step, GPU.block)
        if (
            step.scratch_bytes * GPU.block // GPU.warp > GPU.resident_scratch_bytes
            and step.scratch_bytes <= GPU.warp_scratch_bytes
        ):
            return False
        if step.scratch_bytes > GPU.resident_scratch_bytes or (
            plan.nests[0].ordered and plan.row_steps > MOST_ORDERED_STEPS
        ):
            return False
    return type(step) is not Call and _size(step) <= (GPU.most_steps_in_loops if in_loop else GPU.most_steps)


class ResidentWriter(TeamWriter):
    """`needed_outside` are the temporaries that other launches use, and `movable` those that trade addresses."""

    def __init__(self, module: Module, steps: Sequence[Any], needed_outside: Container[Buffer], movable: Any) -> None:
        super().__init__(module, self._address)
        self.steps, self.movable, self.scope = steps, movable, self.scopes[0]
        self.threads = self._thread_count()
        self.parameters: dict[Any, str] = {}
        self.kept: dict[Buffer, str] = {}
        self._keep_temporaries()
        self.spilled = [home for home in self.kept if home in needed_outside]
        # These need memory of their own: they are written back at the end, when their place may have been reused.
        self.apart = self.spilled
        self.held_back: dict[Buffer, Buffer] = {}
        self.team_scratch = ""

    def _thread_count(self) -> int:
        largest = max(map(_size, all_steps(self.steps)))
        # One thread keeps a loop's state in registers. Straight code is shorter, and quicker to compile, for a warp.
        is_serial = largest <= (MOST_STEPS_FOR_ONE_THREAD if Loop in map(type, all_steps(self.steps)) else 1)
        return 1 if is_serial else min(GPU.block, max(GPU.warp, 1 << (largest - 1).bit_length()))

    def _written(self) -> set[Buffer]:
        return {buffer.home for step in all_steps(self.steps) for buffer in reads_and_writes(step)[1]}

    def _keep_temporaries(self) -> None:
        uses: dict[Buffer, int] = {}
        for step in all_steps(self.steps):
            for buffer in sum(map(list, reads_and_writes(step)), []):
                uses[buffer.home] = uses.get(buffer.home, 0) + getattr(step, "runs", 1)
        room = GPU.kept_bytes
        for home in sorted(uses, key=lambda home: home.nbytes / uses[home]):
            fits = 0 < home.nbytes <= (GPU.register_bytes if self.threads == 1 else room)
            if fits and home.kind == "temporary" and home not in self.movable:
                self.kept[home] = self.local(home.nbytes) if self.threads == 1 else self.shared(home.nbytes)
                room -= round_up(home.nbytes, 16)

    def _in_memory(self, home: Buffer) -> str:
        if home.kind != "temporary" or home in self.movable:
            return self.parameters.setdefault(home, f"%p{len(self.parameters)}")
        arena = self.parameters.setdefault(ARENA, f"%p{len(self.parameters)}")
        return self.at_entry(f"getelementptr i8, ptr {arena}, i64 {home.offset}")

    def _address(self, buffer: Buffer) -> str:
        return self.kept.get(buffer.home) or self._remembered(0, buffer.home, lambda _: self._in_memory(buffer.home))

    def launch(self) -> Launch:
        """Call it once every temporary has its offset."""
        for home in self.spilled:
            self._copy(self.kept[home], self._in_memory(home), home)
        self.barrier(self.threads if self.spilled else 1)
        self._steps(self.steps)
        for home in filter(self._written().__contains__, self.spilled):
            self._copy(self._in_memory(home), self.kept[home], home)
        return self._finished(1, self.threads)

    def _finished(self, blocks: int, threads: int) -> Launch:
        given = {home for home in self.parameters if home is not ARENA and home.kind in ("input", "constant")}
        constant = given - self._written()  # A donated input may be.
        parameters = [f"ptr {'noalias readonly ' * (x in constant)}{p}" for x, p in self.parameters.items()]
        return Launch(self.finish(parameters), blocks, threads, list(self.parameters))

    def _steps(self, steps: Sequence[Any]) -> None:
        for step in steps:
            self.scope.values.clear()
            if type(step) is Loop:
                with self.repeating(partial(self._test, step)):
                    self._steps(step.body)
            elif type(step) is Branch:
                for branch in self.cases(self._read_by_all(step.chooser), step.branches):
                    self._steps(branch)
            else:
                if type(step) is Copy:
                    self._copy_step(step)
                else:
                    self._kernel(step)
                self.barrier(self.threads)
        self.scope.values.clear()

    def _test(self, loop: Loop) -> str:
        self._steps(loop.test)
        return self._read_by_all(loop.predicate)

    def _copy_step(self, copy: Copy) -> None:
        self._copy(self._address(copy.target), self._address(copy.source), copy.target)

    def _copy(self, target: str, source: str, buffer: Buffer) -> None:
        kind = type_of(buffer.dtype)

        def move(position: str, _: Any = None) -> Sequence[str]:
            given, wanted = (self.here(f"getelementptr {kind}, ptr {end}, {position}") for end in (source, target))
            self.scopes[-1].lines.append(f"store {kind} {self.here(f'load {kind}, ptr {given}')}, ptr {wanted}")
            return ()

        if self.threads == 1 and buffer.nbytes <= 2 * GPU.register_bytes:
            for position in range(buffer.count):
                move(f"i32 {position}")
        elif buffer.count:
            self.strided([0], (self.thread, buffer.count, self.threads), move)

    def _kernel(self, kernel: Kernel) -> None:
        if kernel.is_scalar:
            with self.only_if(None if self.threads == 1 else self.here(f"icmp eq i32 {self.thread}, 0")):
                for nest in nests_in(kernel.body):
                    self.stores(nest.stores)
            return
        plan, nbytes = TeamPlan(kernel, self.threads), kernel.scratch_bytes
        if nbytes and plan.team == 1:
            self.scratch = self.local(nbytes)
        elif nbytes:
            self.team_scratch = self.team_scratch or self.shared(GPU.resident_scratch_bytes)
            team = self.here(f"udiv i32 {self.thread}, {plan.team}")
            self.scratch = self.here(f"getelementptr [{nbytes} x i8], ptr {self.team_scratch}, i32 {team}")
        self.rows(plan, self.thread, self.threads)

    def _read_by_all(self, buffer: Buffer) -> str:
        value = self.load(buffer, 0, 1, self.scope)
        self.barrier(self.threads)  # Nobody overwrites it before everybody has it.
        return value
