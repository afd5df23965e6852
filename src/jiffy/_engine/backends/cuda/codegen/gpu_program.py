"""From a schedule to one LLVM module, and the list of actions by which the host runs it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.lanes import Lanes, LaneWriter, as_lanes
from jiffy._engine.backends.cuda.codegen.launches import Launch, launches, within_limits
from jiffy._engine.backends.cuda.codegen.resident import ResidentWriter, can_reside, homes_of
from jiffy._engine.base import round_up
from jiffy._engine.compiler.loops.schedule import Branch, Buffer, Copy, Kernel, Loop, Schedule, all_steps, nests_in
from jiffy._engine.llvm.modules import Module

LONGEST_RUN = 2000  # Expressions in one resident kernel, loops aside. The assembler's time grows faster than that.


class _Run(list[Any]):
    """Steps that become one resident kernel."""

    expressions = buffers = 0


def _grouped(steps: Sequence[Any]) -> list[Any]:
    grouped: list[Any] = []
    for step in steps:
        if type(step) is Loop and (lanes := as_lanes(step)):
            grouped.append(lanes)
        elif can_reside(step, in_loop=False):
            size = sum(len(nest.exprs) for nest in nests_in(step.body)) if isinstance(step, Kernel) else 1
            buffers, last = len(homes_of([step])), grouped[-1] if grouped else None
            if (
                type(last) is not _Run
                or last.expressions + size > LONGEST_RUN
                or last.buffers + buffers > GPU.most_buffers
            ):
                grouped.append(last := _Run())
            last.append(step)
            last.expressions, last.buffers = last.expressions + size, last.buffers + buffers
        elif type(step) is Loop and step.trips is not None:  # Nobody needs to look at the predicate.
            grouped.append(step._replace(test=[], body=_grouped(step.test + step.body)))
        elif type(step) is Loop:
            grouped.append(step._replace(test=_grouped(step.test), body=_grouped(step.body)))
        elif type(step) is Branch:
            grouped.append(step._replace(branches=[_grouped(branch) for branch in step.branches]))
        else:
            grouped.append(step)
    return grouped


def _leaves(steps: Sequence[Any], in_loop: bool = False) -> Iterator[tuple[Any, bool]]:
    """Each step that is not inside a resident kernel, and whether the host repeats it."""
    for step in steps:
        yield step, in_loop
        if type(step) is Loop:
            yield from _leaves(step.test + step.body, True)
        elif type(step) is Branch:
            yield from _leaves(sum(step.branches, []), in_loop)


class Program:
    """`actions` are `Launch`es, and the schedule's copies, calls, loops and branches that are left to the host."""

    def __init__(self, schedule: Schedule) -> None:
        self.module, self.arena_bytes = Module(GPU), schedule.arena_bytes
        steps = _grouped(schedule.steps)
        leaves = list(_leaves(steps))
        swaps = [step for step, _ in leaves if type(step) is Copy and step.swap]
        movable = {buffer.home for step in swaps for buffer in (step.target, step.source)}
        users: Counter[Buffer] = Counter()
        for step, in_loop in leaves:
            bare = step.loop if type(step) is Lanes else step
            bare = step._replace(test=[], body=[]) if type(step) is Loop else bare
            bare = step._replace(branches=[]) if type(step) is Branch else bare
            users.update(dict.fromkeys(homes_of(step if type(step) is _Run else [bare]), 1 + in_loop))
        shared = {home for home, count in users.items() if count > 1}
        self._writers = {id(s): ResidentWriter(self.module, s, shared, movable) for s, _ in leaves if type(s) is _Run}
        self._writers |= {id(s): LaneWriter(self.module, s, shared, movable) for s, _ in leaves if type(s) is Lanes}
        for home in (home for writer in self._writers.values() for home in writer.apart):
            home.offset = None
        kept = {home for writer in self._writers.values() for home in writer.kept if home not in shared}
        for home in homes_of(list(all_steps(schedule.steps))):
            if home.kind == "temporary" and home.offset is None and home not in kept:
                self._place(home)
        self._workspaces: dict[Any, Buffer] = {}
        self.actions = self._actions(steps)

    def _place(self, buffer: Buffer) -> Buffer:
        buffer.offset = self.arena_bytes
        self.arena_bytes += round_up(buffer.nbytes, GPU.line_bytes)
        return buffer

    def workspace(self, dtype: Any, count: int) -> Buffer:
        if (dtype, count) not in self._workspaces:
            self._workspaces[dtype, count] = self._place(Buffer(dtype, count, -1))
        return self._workspaces[dtype, count]

    def _launched(self, launch: Launch, steps: Sequence[Any]) -> list[Launch]:
        return within_limits(self.module, launch._replace(steps=steps), self.workspace)

    def _actions(self, steps: Sequence[Any]) -> list[Any]:
        actions: list[Any] = []
        for step in steps:
            if writer := self._writers.get(id(step)):
                copies = [Copy(home, self._place(held), 1) for home, held in writer.held_back.items()]
                actions += [*self._launched(writer.launch(), writer.steps), *copies]
            elif isinstance(step, Kernel):
                for launch in launches(self.module, step, self.workspace):
                    actions += self._launched(launch, [step])
            elif type(step) is Loop:
                actions.append(step._replace(test=self._actions(step.test), body=self._actions(step.body)))
            elif type(step) is Branch:
                actions.append(step._replace(branches=list(map(self._actions, step.branches))))
            else:
                actions.append(step)
        return actions

    def text(self) -> str:
        """Empty if there is no kernel."""
        if not self.module.functions:
            return ""
        return (
            self.module.text() + 'attributes #0 = { nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" }\n'
        )
