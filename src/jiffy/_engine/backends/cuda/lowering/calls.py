"""Putting a library's job into the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.backends.cuda.libraries.jobs import ROUTINES, Job, Planner, workspace
from jiffy._engine.compiler.graph.nodes import COPY
from jiffy._engine.compiler.graph.rewrites import NodeTracer
from jiffy._engine.core import Array, ShapedArray, state
from jiffy._engine.kernel.forms import View


def _in_memory(x: Array) -> Array:
    """Bound like this, the copy of a view is shared by all the calls that read it, such as a gradient's."""
    return COPY.bind(x) if type(x) is NodeTracer and type(x.node.base.form) is View else x


def call(planner: Planner, job: Job, operands: Sequence[Array], results: Sequence[ShapedArray]) -> list[Array]:
    """The operands reach the library dense and row-major. Raises `Declined`."""
    builder: Any = state.trace
    found = builder.known.get(key := (job, *map(builder.node, operands)))
    if found is None or not found[0].node.region.is_open:  # As for any pure operation, a duplicate is merged.
        avals = *results, workspace(planner, job)
        found = builder.known[key] = ROUTINES[job.library].bind(*map(_in_memory, operands), job=job, results=avals)
    return found[:-1]
