"""Binding stored loops and branches. Their programs are traced for the operands at hand, and checked as `lax` would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.base import dtypes, split
from jiffy._engine.core import Array, shaped
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.calls.control import bind_scan, bind_while, check_operands, cond_p

Flat = Callable[..., list[Array]]


def _groups(operands: Sequence[Array], *counts: int) -> Any:
    if sum(counts) > len(operands):
        raise TypeError(f"A loop with {len(operands)} operands cannot have groups of {counts}.")
    return split(operands, *counts)


def scan(*operands: Array, body: Flat, length: int, reverse: bool, constants: int, carries: int) -> Any:
    shared, carry, scanned = _groups(operands, constants, carries)
    avals = [x.aval for x in carry]
    program = trace_flat(partial(body, *shared), avals + [x.aval.without_axis(0) for x in scanned])
    check_operands("the end of a scan", program.out_avals[:carries], avals)
    return bind_scan(*hoist_constants(program), carry, scanned, length=length, reverse=reverse)


def while_(*operands: Array, test: Flat, body: Flat, test_constants: int, body_constants: int) -> Any:
    of_test, of_body, carry = _groups(operands, test_constants, body_constants)
    avals = [x.aval for x in carry]
    programs = trace_flat(partial(test, *of_test), avals), trace_flat(partial(body, *of_body), avals)
    check_operands("the test of a loop", programs[0].out_avals, [shaped((), dtypes.bool_)])
    check_operands("the end of a loop", programs[1].out_avals, avals)
    return bind_while(*programs, carry)


def switch(index: Array, *operands: Array, branches: Sequence[Flat]) -> Any:
    programs = tuple([trace_flat(branch, [x.aval for x in operands]) for branch in branches])
    for program in programs:
        check_operands("the end of a branch", program.out_avals, programs[0].out_avals)
    # The primitive trusts its index to be in range.
    return cond_p.bind(el.clamp(0, index, len(programs) - 1), *operands, branches=programs)
