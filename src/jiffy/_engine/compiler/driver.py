"""Runs the passes in order, and owns verifying and dumping between them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, cast

from jiffy._engine.base import settings
from jiffy._engine.base.config import with_these_settings
from jiffy._engine.base.system_threads import Task
from jiffy._engine.compiler.graph.building import build_graph
from jiffy._engine.compiler.graph.fusion import choose_stored
from jiffy._engine.compiler.graph.nodes import Constant, graph_text
from jiffy._engine.compiler.graph.passes import drop_dead_nodes, fuse_multiply_adds, note_users, read_before_overwriting
from jiffy._engine.compiler.loops.lowering import Lowering
from jiffy._engine.compiler.loops.schedule import Schedule, step_lines
from jiffy._engine.compiler.memory.buffers import plan_buffers
from jiffy._engine.compiler.verify import verify_graph, verify_schedule
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.kernel.index import interning

GRAPH_PASSES = (drop_dead_nodes, note_users, fuse_multiply_adds, note_users, read_before_overwriting, choose_stored)

_dump_numbers = itertools.count()

F = TypeVar("F", bound=Callable[..., Any])


def compilation(function: F) -> F:
    """Mark a function that makes expressions, and is done with them when it returns. Threads can be in several at once.

    It recurses, to a depth that fusion bounds. If its caller has left too few frames, it starts again on a new thread.
    """

    def attempt(*args: Any, **kwargs: Any) -> Any:
        with interning():
            return function(*args, **kwargs)

    @wraps(function)
    def anywhere(*args: Any, **kwargs: Any) -> Any:
        with suppress(RecursionError):
            return attempt(*args, **kwargs)
        return Task(with_these_settings(partial(attempt, *args, **kwargs))).result()

    return cast(F, anywhere)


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
    """Call it inside a `compilation`."""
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
    schedule.has_read_large_constants = graph.has_read_large_constants
    for node in constants:  # Nodes are in cycles, which only the garbage collector frees.
        del node.value
    dump("kernels.txt", lambda: "\n".join(step_lines(schedule.steps)))
    if settings.enable_checks:
        verify_schedule(schedule)
    plan_buffers(schedule, donated, lowering.target)
    dump("schedule.txt", lambda: "\n".join(step_lines(schedule.steps)))
    return schedule
