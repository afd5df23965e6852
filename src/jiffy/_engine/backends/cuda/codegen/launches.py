"""A kernel that has the whole grid to itself, as one function or, for a scatter that overwrites, as three."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.team_writer import TeamWriter
from jiffy._engine.backends.cuda.codegen.teams import TeamPlan, guards_of
from jiffy._engine.base.dtypes import uint32, uint64
from jiffy._engine.compiler.loops.schedule import Buffer, Kernel
from jiffy._engine.llvm.modules import Module


class Launch(NamedTuple):
    """The function's parameters are the addresses of `operands`. It does the schedule's `steps`."""

    function: str
    blocks: int
    threads: int
    operands: list[Any]
    steps: Sequence[Any] = ()


def _launch(
    module: Module, plan: TeamPlan, row: Callable[[TeamWriter], None] | None = None, written: Any = ()
) -> Launch:
    homes: dict[Buffer, str] = {}
    writer = TeamWriter(module, lambda buffer: homes.setdefault(buffer.home, f"%p{len(homes)}"))
    if nbytes := plan.kernel.scratch_bytes:
        if plan.team == 1:
            writer.scratch = writer.local(nbytes)
        else:
            start, team = (
                writer.shared(nbytes * GPU.block // plan.team),
                writer.here(f"udiv i32 {writer.thread}, {plan.team}"),
            )
            writer.scratch = writer.here(f"getelementptr [{nbytes} x i8], ptr {start}, i32 {team}")
    block = writer.intrinsic(writer.scopes[0], "nvvm.read.ptx.sreg.ctaid.x", "i32", [])
    thread = writer.here(f"add nuw nsw i32 {writer.here(f'mul nuw nsw i32 {block}, {GPU.block}')}, {writer.thread}")
    threads = writer.rows(plan, thread, None, row and partial(row, writer))
    changed = {buffer.home for buffer in (*plan.kernel.writes, *written)}
    parameters = [f"ptr {'noalias readonly ' * (home not in changed)}{name}" for home, name in homes.items()]
    return Launch(writer.finish(parameters), threads // GPU.block, GPU.block, list(homes))


def within_limits(module: Module, launch: Launch, workspace: Callable[[Any, int], Buffer]) -> list[Launch]:
    """With too many operands, their addresses are first written to a table, by launches so that a graph can do it."""
    if len(launch.operands) <= GPU.most_buffers:
        return [launch]
    table, fills = workspace(uint64, len(launch.operands)), []
    for first in range(0, table.count, GPU.most_buffers - 1):
        writer, operands = TeamWriter(module, str), launch.operands[first : first + GPU.most_buffers - 1]
        for n in range(len(operands)):
            entry = writer.here(f"getelementptr ptr, ptr %table, i64 {first + n}")
            writer.scopes[0].lines.append(f"store ptr %p{n}, ptr {entry}")
        function = writer.finish(["ptr %table", *(f"ptr %p{n}" for n in range(len(operands)))])
        fills.append(Launch(function, 1, 1, [table, *operands]))
    return [*fills, launch._replace(operands=[table])]


def launches(module: Module, kernel: Kernel, workspace: Callable[[Any, int], Buffer]) -> list[Launch]:
    if guards := guards_of(kernel):
        return [_launch(module, plan := TeamPlan(kernel, 1), lambda writer: writer.where_any(guards, plan.nests[0]))]
    plan = TeamPlan(kernel)
    if not plan.collisions:
        return [_launch(module, plan)]
    if all(collision.old is not None for collision in plan.collisions):
        return [_launch(module, plan, lambda writer: [*map(writer.atomically, plan.collisions)].clear())]

    # Of the steps that overwrite one word, the last must win. So they first agree on which that is.
    store, guard, _, _ = plan.collisions[0]
    winners = workspace(uint32, store.buffer.count)

    def in_phase(phase: str, writer: TeamWriter) -> None:
        step = "0"
        for loop in plan.grid:
            step = writer.here(
                f"add i64 {writer.here(f'mul i64 {step}, {loop.length}')}, {writer.counters[loop.depth]}"
            )
        step = writer.here(f"trunc i64 {step} to i32")
        winner, scope = writer.locate(winners, store.at, 1, writer.scopes[-1])[0], writer.scopes[-1]
        with writer.only_if(None if guard is None else writer.value(guard)):
            if phase == "clear":
                scope.lines.append(f"store i32 0, ptr {winner}")
            elif phase == "vote":
                writer.here(f'atomicrmw umax ptr {winner}, i32 {step} syncscope("device") monotonic')
            else:
                with writer.only_if(writer.here(f"icmp eq i32 {step}, {writer.here(f'load i32, ptr {winner}')}")):
                    writer.stores([each.store._replace(value=each.value) for each in plan.collisions])

    return [_launch(module, plan, partial(in_phase, phase), [winners]) for phase in ("clear", "vote", "write")]
