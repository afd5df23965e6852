"""Making a program pure, by passing the contents of the `Ref`s that it uses in and out.

A loop then carries what it writes, and the compiler updates that in place as it does any carry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from jiffy._engine.base import split
from jiffy._engine.core import Array, ClosedJaxpr, Primitive
from jiffy._engine.core.cells import Cell, RefEffect, standing_in
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.primitives.calls.control import checkpoint_p, cond_p, flat_while, jit_p, scan_p, while_p


class Uses(NamedTuple):
    """The cells that programs only read, and those that they write."""

    read: tuple[Cell, ...]
    written: tuple[Cell, ...]

    @property
    def cells(self) -> tuple[Cell, ...]:
        return self.read + self.written

    def contents(self) -> list[Array]:
        return [cell.read() for cell in self.cells]

    def run(self, function: Callable[[], Any], contents: Sequence[Array]) -> tuple[list[Array], Any]:
        """What the written cells end up with, starting from these contents, and the function's result."""
        with standing_in(self.cells, contents) as local:
            result = function()
        return [cell.value for cell in local[len(self.read) :]], result

    def store(self, results: Sequence[Array]) -> list[Array]:
        """Write the leading results to their cells, and give the others."""
        for cell, value in zip(self.written, results):
            cell.write(value)
        return list(results[len(self.written) :])


def uses_of(*programs: ClosedJaxpr) -> Uses:
    """In the order of first use, so that the same function always gives the same program."""
    writes: dict[Cell, bool] = {}
    for effect in (effect for program in programs for eqn in program.eqns for effect in eqn.effects):
        if type(effect) is RefEffect:
            writes[effect.cell] = writes.get(effect.cell, False) or effect.writes
    return Uses(*(tuple([cell for cell in writes if writes[cell] is wanted]) for wanted in (False, True)))


def threaded(program: ClosedJaxpr, uses: Uses, position: int = 0) -> ClosedJaxpr:
    """The cells' contents are inputs from `position` on, and those of the written ones are the first outputs."""

    def pure(*args: Array) -> list[Array]:
        before, contents, after = split(args, position, len(uses.cells))
        finals, results = uses.run(partial(call, program, *before, *after), contents)
        return finals + results

    before, after = split(program.in_avals, position)
    avals = before + [cell.aval for cell in uses.cells] + after
    return program.derived(("threaded", uses, position), partial(trace_flat, pure, avals))


def _call(call_p: Primitive, *args: Array, jaxpr: ClosedJaxpr, **params: Any) -> list[Array]:
    uses = uses_of(jaxpr)
    return uses.store(call_p.bind(*uses.contents(), *args, jaxpr=threaded(jaxpr, uses), **params))


def _cond(index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> list[Array]:
    uses = uses_of(*branches)
    pure = tuple([threaded(branch, uses) for branch in branches])
    return uses.store(cond_p.bind(index, *uses.contents(), *args, branches=pure))


def _scan(*args: Array, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **params: Any) -> list[Array]:
    uses = uses_of(jaxpr)
    body, consts = hoist_constants(threaded(jaxpr, uses, num_consts))
    operands = *consts, *args[:num_consts], *uses.contents(), *args[num_consts:]
    counts = {"num_consts": len(consts) + num_consts + len(uses.read), "num_carry": num_carry + len(uses.written)}
    return uses.store(scan_p.bind(*operands, jaxpr=body, **counts, **params))


def _while(
    *args: Array, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int
) -> list[Array]:
    test_consts, body_consts, init = split(args, cond_nconsts, body_nconsts)
    test, step = partial(call, cond_jaxpr, *test_consts), partial(call, body_jaxpr, *body_consts)
    if uses_of(cond_jaxpr).written:  # A test has no results but its answer, so it moves to the end of the step.

        def with_answer(carry: list[Array]) -> list[Array]:
            return test(*carry) + carry

        return flat_while(lambda carry: carry[0], lambda carry: with_answer(step(*carry[1:])), with_answer(init))[1:]
    uses = uses_of(cond_jaxpr, body_jaxpr)
    fixed, carried = split(uses.contents(), len(uses.read))

    def run(function: Callable[..., list[Array]], carry: list[Array]) -> tuple[list[Array], list[Array]]:
        return uses.run(partial(function, *carry[len(carried) :]), fixed + carry[: len(carried)])

    return uses.store(flat_while(lambda c: run(test, c)[1][0], lambda c: sum(run(step, c), []), carried + init))


jit_p.thread, checkpoint_p.thread = partial(_call, jit_p), partial(_call, checkpoint_p)
cond_p.thread, scan_p.thread, while_p.thread = _cond, _scan, _while
