"""Checks of the compiler's own work, run between passes when `jax_enable_checks` is on."""

from __future__ import annotations

from jiffy._engine.compiler.graph.nodes import Node, Region
from jiffy._engine.compiler.loops.schedule import Buffer, Kernel, Schedule, all_steps, nests_in, reads_and_writes
from jiffy._engine.kernel.index import bounds


def verify_graph(top: Region, after: str) -> None:
    """Every operand is defined before it is used, in the same region or one around it."""

    def check(region: Region, visible: set[Node]) -> None:
        for node in region.nodes:
            assert visible.issuperset(node.args), (
                f"After {after}, {type(node).__name__} uses a node that is out of scope."
            )
            for inner in node.regions:
                check(inner, set(visible))
            visible.add(node)
        assert visible.issuperset(region.results), f"After {after}, a region yields a node that is out of scope."

    check(top, set())


def verify_schedule(schedule: Schedule) -> None:
    """Every buffer is written before it is read, and every index is provably inside its buffer."""
    written: set[Buffer] = set()
    for step in all_steps(schedule.steps):
        reads, writes = reads_and_writes(step)
        written.update(writes)
        if not isinstance(step, Kernel):
            continue
        assert all(b in written or b.kind != "temporary" for b in reads), "A kernel reads what nothing has written."
        for nest in nests_in(step.body):
            for buffer, at in nest.accesses:
                low, high = bounds(at)
                assert buffer.kind == "scratch" or 0 <= low <= high < buffer.count, f"{buffer}[{at}] can be outside."
            assert all(store.value.dtype == store.buffer.dtype for store in nest.stores), "A store changes dtype."
