"""Putting results in the memory of donated operands.

A result can have an operand's memory if that is last read before the result is first written, or by the same kernel, in
the same step of its loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jiffy._engine.compiler.loops.grouping import aligned_depth
from jiffy._engine.compiler.loops.schedule import (
    Buffer,
    For,
    Kernel,
    Nest,
    Schedule,
    Step,
    Twin,
    all_steps,
    reads_and_writes,
)
from jiffy._engine.kernel.expr import walk
from jiffy._engine.topology.target import Target

FEWEST_BYTES = 4096  # For less, checking that nothing else sees the operand takes longer than finding new memory.


def _with_loops(body: Sequence[For | Nest], around: tuple[For, ...] = ()) -> Iterator[tuple[Nest, tuple[For, ...]]]:
    for item in body:
        yield from [(item, around)] if isinstance(item, Nest) else _with_loops(item.body, (*around, item))


def _overwrite(step: Step, operand: Buffer, result: Buffer, target: Target) -> bool:
    """If each part of the operand can be read by the time that the result reaches it, see that it is."""
    if not isinstance(step, Kernel) or type(step) is Twin:
        return False
    nests = list(_with_loops(step.body))
    writers = [n for n, (nest, _) in enumerate(nests) if any(store.buffer.home is result for store in nest.stores)]
    (writer, loops), early = nests[writers[0]], []
    if len(writers) > 1 or not writer.fills:
        return False
    if target.has_teams and (step.scratch_bytes or any(nest.folds or around != loops for nest, around in nests)):
        return False
    for n, (nest, around) in enumerate(nests):
        shared = sum(a is b for a, b in zip(loops, around))
        for load in [load for load in nest.loads if load.buffer.home is operand]:
            if aligned_depth(writer, result, load.at) < shared:
                return False
            if n > writers[0]:
                if around != loops or load.loops.bit_length() != len(loops) or walk([load]) != [load]:
                    return False
                early.append(load)
    writer.overwrites, writer.early_loads = True, early
    return True


def reuse_donated(schedule: Schedule, donated: Sequence[int], target: Target) -> None:
    first_touch: dict[Buffer, int] = {}
    last_touch: dict[Buffer, int] = {}
    members: dict[Buffer, set[Buffer]] = {}
    for clock, outermost in enumerate(schedule.steps):
        for step in all_steps([outermost]):
            for buffers in reads_and_writes(step):
                for buffer in buffers:
                    first_touch.setdefault(buffer.home, clock)
                    last_touch[buffer.home] = clock
                    members.setdefault(buffer.home, set()).add(buffer)
    taken = {buffer.home for buffer in schedule.outputs}
    free: dict[object, list[Buffer]] = {}
    for operand in sorted([schedule.inputs[n] for n in donated], key=lambda buffer: last_touch.get(buffer, -1)):
        if operand not in taken and operand.nbytes >= FEWEST_BYTES and operand.aval:
            free.setdefault((operand.aval.dtype, operand.count), []).append(operand)
    results = [b for b in schedule.outputs if b.kind == "output" and b.home is b and b in first_touch]
    for result in sorted(results, key=first_touch.__getitem__):
        clock, operands = first_touch[result], free.get(result.aval and (result.aval.dtype, result.count), [])
        for operand in operands:
            if (last := last_touch.get(operand, -1)) > clock:
                break
            if last == clock and not _overwrite(schedule.steps[clock], operand, result, target):
                continue
            operands.remove(operand)
            for member in (result, *members[result]):
                member.home = operand
            break
