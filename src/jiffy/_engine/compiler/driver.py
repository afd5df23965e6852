"""Runs the passes in order, and owns verifying and dumping between them."""

from __future__ import annotations

import gc
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jiffy._engine.base import forks, settings
from jiffy._engine.compiler.graph.building import build_graph
from jiffy._engine.compiler.graph.fusion import choose_stored
from jiffy._engine.compiler.graph.nodes import Constant, graph_text
from jiffy._engine.compiler.graph.passes import drop_dead_nodes, fuse_multiply_adds, note_users, read_before_overwriting
from jiffy._engine.compiler.loops.lowering import Lowering
from jiffy._engine.compiler.loops.schedule import Schedule, step_lines
from jiffy._engine.compiler.memory.buffers import plan_buffers
from jiffy._engine.compiler.verify import verify_graph, verify_schedule
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.kernel.index import interned

GRAPH_PASSES = (drop_dead_nodes, note_users, fuse_multiply_adds, note_users, read_before_overwriting, choose_stored)
_EXTRA_FRAMES = 2000  # Expressions are built and emitted by recursion, whose depth fusion bounds.

_lock = threading.RLock()
_depth = 0
_outside = 0, False  # The recursion limit, and whether garbage was collected, before the outermost compilation.
_dump_numbers = itertools.count()


def _after_fork() -> None:
    """A thread that was compiling does not exist in the child, so it will never put things back."""
    global _lock, _depth
    if _depth:
        _restore(*_outside)
        interned.clear()
    _lock, _depth = threading.RLock(), 0


def _restore(limit: int, was_collecting: bool) -> None:
    sys.setrecursionlimit(limit)
    if was_collecting:
        gc.enable()


forks.in_child(_after_fork)


@contextmanager
def compiling() -> Iterator[None]:
    """Expressions are interned in one table, which lives as long as the outermost compilation."""
    global _depth, _outside
    with _lock:
        limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
        if not _depth:
            _outside = limit, was_collecting
        gc.disable()  # Everything made here lives to the end, so looking for garbage would only cost time.
        sys.setrecursionlimit(limit + _EXTRA_FRAMES)
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            _restore(limit, was_collecting)
            if not _depth:
                interned.clear()


def dumper(name: str) -> Callable[[str, Callable[[], str]], None]:
    """A function that writes one stage of this program to the dump folder, if there is one."""
    folder, stages = settings.dump_dir, itertools.count()
    if not folder:
        return lambda stage, text: None
    prefix = f"{os.getpid()}-{next(_dump_numbers)}-{re.sub(r'[^A-Za-z0-9_]', '_', name)[:60]}"
    os.makedirs(folder, exist_ok=True)

    def dump(stage: str, text: Callable[[], str]) -> None:
        with open(os.path.join(folder, f"{prefix}.{next(stages)}-{stage}"), "w", encoding="utf-8") as file:
            file.write(text() + "\n")

    return dump


def make_schedule(
    program: ClosedJaxpr, lowering: Lowering, donated: Sequence[int] = (), dump: Callable[..., None] = lambda *_: None
) -> Schedule:
    """Call it inside `compiling()`, and be done with the result's expressions before leaving."""
    dump("jaxpr.txt", lambda: str(program))
    graph = build_graph(program, lowering.target, lowering.expand)
    constants = [node for node in graph.nodes if type(node) is Constant]
    dump("graph.txt", lambda: graph_text(graph))
    for graph_pass in GRAPH_PASSES:
        graph_pass(graph)
        dump(f"{graph_pass.__name__}.txt", lambda: graph_text(graph))
        if settings.enable_checks:
            verify_graph(graph, graph_pass.__name__)
    schedule = lowering.schedule(graph, program.in_avals, bool(donated))
    for node in constants:  # Nodes are in cycles, which only the garbage collector frees.
        del node.value
    dump("kernels.txt", lambda: "\n".join(step_lines(schedule.steps)))
    if settings.enable_checks:
        verify_schedule(schedule)
    plan_buffers(schedule, donated, lowering.target)
    dump("schedule.txt", lambda: "\n".join(step_lines(schedule.steps)))
    return schedule
