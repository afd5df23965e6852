"""Planning memory.

Lowering copies wherever that might be needed: into loop carries, out of branches, before an update, to the outputs.
As in register allocation (Chaitin, 1982), the two ends of a copy then share memory unless both are needed at once.
In-place updates and results built at their destination both follow from that. What remains is packed by lifetime.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from jiffy._engine.base import round_up
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    Declare,
    Loop,
    Schedule,
    Step,
    all_steps,
    reads_and_writes,
)
from jiffy._engine.compiler.memory.donations import reuse_donated
from jiffy._engine.topology.target import Target

_KINDS = ("constant", "input", "output", "temporary")  # Of two buffers that share memory, the earlier kind is the home.


class _Sets:
    """Disjoint sets."""

    def __init__(self) -> None:
        self.parent: dict[Buffer, Buffer] = {}

    def find(self, item: Buffer) -> Buffer:
        path = []
        while item in self.parent:
            path.append(item)
            item = self.parent[item]
        self.parent.update(dict.fromkeys(path, item))
        return item

    def join(self, kept: Buffer, other: Buffer) -> None:
        kept, other = self.find(kept), self.find(other)
        if kept is not other:
            self.parent[other] = kept


class _Conflicts:
    """Which buffers must not share memory. Only those that copies connect are ever compared."""

    def __init__(self, schedule: Schedule, copies: Sequence[Copy]) -> None:
        families = _Sets()
        for copy in copies:
            families.join(copy.target, copy.source)
        self.family = {buffer: families.find(buffer) for copy in copies for buffer in (copy.target, copy.source)}
        self.of: dict[Buffer, set[Buffer]] = defaultdict(set)
        self.live_after: dict[Copy, set[Buffer]] = {}
        self.loop_reads: dict[int, set[Buffer]] = {}
        live: dict[Buffer, set[Buffer]] = {}
        self._add(live, schedule.outputs)
        self._scan(schedule.steps, live)

    def _add(self, live: dict[Buffer, set[Buffer]], buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer in self.family:
                live.setdefault(self.family[buffer], set()).add(buffer)

    def _needed_first(self, steps: Sequence[Step], needed: set[Buffer]) -> set[Buffer]:
        """What is live before these steps, if `needed` is live after them."""
        for step in reversed(steps):
            reads, writes = reads_and_writes(step)
            if type(step) is Loop:
                needed |= self._read_by(step)
            elif type(step) is Branch:
                needed = set(reads).union(*(self._needed_first(branch, set(needed)) for branch in step.branches))
            else:
                needed.difference_update(writes)
                needed.update(reads)
        return needed

    def _read_by(self, loop: Loop) -> set[Buffer]:
        if id(loop) not in self.loop_reads:
            self.loop_reads[id(loop)] = self._needed_first(
                loop.test, self._needed_first(loop.body, set()) | {loop.predicate}
            )
        return self.loop_reads[id(loop)]

    def _scan(self, steps: Sequence[Step], live: dict[Buffer, set[Buffer]]) -> None:
        """Walk backwards, turning `live` from what is needed after the steps to what is needed before."""

        def duplicate() -> dict[Buffer, set[Buffer]]:
            return {family: set(members) for family, members in live.items() if members}

        for step in reversed(steps):
            reads, writes = reads_and_writes(step)
            if type(step) is Loop:
                self._add(live, self._read_by(step))
                inside = duplicate()
                self._scan(step.body, inside)
                self._add(inside, [*reads, *(buffer for members in live.values() for buffer in members)])
                self._scan(step.test, inside)
            elif type(step) is Branch:
                befores = [duplicate() for _ in step.branches]
                live.clear()
                for branch, before in zip(step.branches, befores):
                    self._scan(branch, before)
                    self._add(live, (buffer for members in before.values() for buffer in members))
            else:
                self._write(step, reads, writes, live)
            self._add(live, reads)

    def _write(
        self, step: Step, reads: Iterable[Buffer], writes: Iterable[Buffer], live: dict[Buffer, set[Buffer]]
    ) -> None:
        written = [buffer for buffer in writes if buffer in self.family]
        if type(step) is not Copy and written:
            self._add(live, (*reads, *written))
        for buffer in written:
            others = live.get(self.family[buffer], set()) - {buffer}
            if type(step) is Copy:
                self.live_after[step] = others
                others = others - {step.source}
            self.of[buffer] |= others
            for other in others:
                self.of[other].add(buffer)
        for buffer in written:
            live.get(self.family[buffer], set()).discard(buffer)


def _share_memory(schedule: Schedule, donated: Sequence[int], target: Target) -> _Sets:
    """Give buffers their homes, and return the sets of homes that swap."""
    copies = [step for step in all_steps(schedule.steps) if type(step) is Copy]
    conflicts, homes, swapping = _Conflicts(schedule, copies), _Sets(), _Sets()
    holds_output = {buffer for buffer in schedule.outputs if buffer.kind == "output"}
    passed_on = {buffer for buffer in schedule.outputs if buffer.kind == "input"}
    looping = {buffer for copy in copies if copy.runs > 1 for buffer in (copy.target, copy.source)}

    def can_share(a: Buffer, b: Buffer) -> bool:
        """`a` would be the home."""
        if b.kind != "temporary" and not (a.kind == "input" and b.kind == "output" and a not in holds_output):
            return False
        if a.kind == "constant" or (a.kind == "input" and (a.position not in donated or a in passed_on)):
            return False
        # Memory that belongs to the caller can be neither swapped nor kept in registers through a loop.
        if a.kind != "temporary" and (b.swaps or (a.nbytes <= target.register_bytes and b in looping)):
            return False
        few, many = sorted((a, b), key=lambda buffer: len(conflicts.of[buffer]))
        return not any(homes.find(other) is many for other in conflicts.of[few])

    for copy in sorted(copies, key=lambda copy: -copy.runs):
        ends = homes.find(copy.target), homes.find(copy.source)
        a, b = sorted(ends, key=lambda buffer: (_KINDS.index(buffer.kind), -len(conflicts.of[buffer])))
        if a is not b and can_share(a, b):
            homes.join(a, b)
            conflicts.of[a] |= conflicts.of.pop(b)
            a.swaps |= b.swaps
            for marked in (holds_output, looping):
                marked.update([a] * (b in marked))
        elif a is not b and a.kind == "temporary" and copy.runs > 1 and a.nbytes >= target.swap_bytes:
            copy.swap = a.swaps = b.swaps = True
    for buffer in conflicts.family:
        buffer.home = homes.find(buffer)
    for copy in copies:
        ends = copy.target.home, copy.source.home
        copy.swap = copy.swap and not any(buffer.home in ends for buffer in conflicts.live_after[copy])
        if copy.swap:
            swapping.join(*ends)
    return swapping


def _drop_idle_steps(steps: list[Step]) -> None:
    for step in steps:
        for inner in (step.test, step.body) if type(step) is Loop else step.branches if type(step) is Branch else ():
            _drop_idle_steps(inner)
    steps[:] = [
        step
        for step in steps
        if type(step) is not Declare and not (type(step) is Copy and step.target.home is step.source.home)
    ]


def _lifetimes(steps: Sequence[Step], swapping: _Sets) -> tuple[dict[Buffer, list[int]], list[tuple[Loop, list[int]]]]:
    """The first and last step at which each temporary home holds anything, and of each loop of independent steps."""
    spans: dict[Buffer, list[int]] = {}
    independent: list[tuple[Loop, list[int]]] = []
    loops: list[list[int]] = []  # The spans of the loops around the current step, outermost first.
    outliving: list[tuple[list[int], list[int]]] = []
    clock = 0

    def touch(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer.home.kind == "temporary":
                span = spans[buffer.home] = spans.setdefault(swapping.find(buffer.home), [clock, clock])
                span[1] = clock
                # What came from outside a loop is needed again on its next step.
                outliving.extend([(span, loop) for loop in loops if span[0] < loop[0]][:1])

    def visit(steps: Sequence[Step]) -> None:
        nonlocal clock
        for step in steps:
            clock += 1
            if type(step) is Loop:
                loops.append([clock, clock])
                independent.extend([(step, loops[-1])] if step.tasks else [])
                visit(step.test)
                touch((step.predicate,))
                visit(step.body)
                loops.pop()[1] = clock
                continue
            for buffers in reads_and_writes(step):
                touch(buffers)
            for branch in step.branches if type(step) is Branch else ():
                visit(branch)

    visit(steps)
    for span, loop in outliving:
        span[1] = max(span[1], loop[1])
    return spans, independent


def _plan_tasks(loop: Loop, first: int, last: int, spans: dict[Buffer, list[int]], target: Target) -> None:
    """Move what lives within one step to each thread's own arena, unless an update could not be made in place."""
    assert loop.tasks and loop.counter
    steps = list(all_steps(loop.test + loop.body))
    written = dict.fromkeys(buffer.home for step in steps for buffer in reads_and_writes(step)[1])
    private = {
        home: spans[home] for home in written if home in spans and first <= spans[home][0] <= spans[home][1] <= last
    }
    own = {*private, loop.counter.value.home}
    for step in steps:
        is_moved = type(step) is Copy and step.target.home is not step.source.home
        if type(step) is Call or is_moved and not own >= {step.target.home, *[step.source.home] * step.swap}:  # type: ignore[union-attr]
            return
    loop.tasks.can_share, loop.tasks.private, loop.tasks.arena_bytes = True, own, _pack(private, target)
    for home in private:
        del spans[home]


def _pack(spans: dict[Buffer, list[int]], target: Target) -> int:
    """Give each buffer the tightest gap that is free during its life. Returns the arena's size."""
    gaps: dict[int, int] = {}  # Start to end, and in `gap_ends` the other way round.
    gap_ends: dict[int, int] = {}
    ending: list[tuple[int, int, int]] = []
    top = small_bytes = 0
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        if buffer.nbytes <= target.register_bytes and small_bytes < target.most_register_bytes:
            small_bytes += max(buffer.nbytes, 16)
            continue
        while ending and ending[0][0] < first:
            _, start, end = heapq.heappop(ending)
            if end in gaps:
                end = gaps.pop(end)
            start = gap_ends.pop(start, start)
            gaps[start], gap_ends[end] = end, start
        size = round_up(max(buffer.nbytes, 1), target.line_bytes)
        fitting = [(end - start, start) for start, end in gaps.items() if end - start >= size]
        start = min(fitting)[1] if fitting else gap_ends.get(top, top)
        end = gaps.pop(start, start)
        if end > start:
            del gap_ends[end]
        if start + size < end:
            gaps[start + size], gap_ends[end] = end, start + size
        buffer.offset, top = start, max(top, start + size)
        heapq.heappush(ending, (last, start, start + size))
    return top


def plan_buffers(schedule: Schedule, donated: Sequence[int], target: Target) -> None:
    swapping = _share_memory(schedule, donated, target)
    spans, independent = _lifetimes(schedule.steps, swapping)
    shared_until = 0
    for loop, (first, last) in independent:
        if first > shared_until:  # Inside shared steps, a loop is one thread's.
            _plan_tasks(loop, first, last, spans, target)
            shared_until = last if loop.tasks and loop.tasks.can_share else 0
    schedule.arena_bytes = _pack(spans, target)
    _drop_idle_steps(schedule.steps)
    if donated:
        reuse_donated(schedule, donated, target)
    written = {b.home for step in all_steps(schedule.steps if donated else []) for b in reads_and_writes(step)[1]}
    schedule.overwritten = [n for n in donated if schedule.inputs[n] in written]
