"""Series through loops and branches. An operand that varies is followed by its terms, which keeps every group whole."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from jiffy._engine.base import either, fixed_point, split
from jiffy._engine.core import Array, ClosedJaxpr
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import named_axis
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.calls.control import cond_p, scan_p, while_p
from jiffy._engine.transforms.control.selected import selected_p
from jiffy._engine.transforms.editing import Forced, with_forced
from jiffy.experimental.jet._series import jet_flat, whole_rules
from jiffy.experimental.jet._terms import Terms

Expanded = tuple[list[Array], list[Terms]]


def _varying(series: Sequence[Terms]) -> list[bool]:
    return [terms is not None for terms in series]


def _repeated(items: Sequence[Any], flags: Sequence[bool], order: int) -> list[Any]:
    return [item for item, flag in zip(items, flags) for _ in range(1 + order * flag)]


def _together(primals: Sequence[Array], series: Sequence[Terms], flags: Sequence[bool], order: int) -> list[Array]:
    values = []
    for x, terms, flag in zip(primals, series, flags):
        values += [x, *(terms or [zeros(x.aval)] * order)] if flag else [x]
    return values


def _apart(values: Sequence[Array], flags: Sequence[bool], order: int) -> Expanded:
    groups = split(values, *[1 + order * flag for flag in flags])[:-1]
    return [group[0] for group in groups], [group[1:] or None for group in groups]


def _on_series(
    program: ClosedJaxpr, flags: Sequence[bool], order: int, forced: Forced = False
) -> tuple[ClosedJaxpr, list[bool]]:
    """The program with terms for the flagged inputs, and which outputs have them: at least the `forced` ones."""

    def make(forced_outputs: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
        out_flags: list[bool] = []

        def run(*args: Array) -> list[Array]:
            results, series = jet_flat(partial(call, program), *_apart(args, flags, order), order)
            out_flags.extend(either(_varying(series), forced_outputs))
            return _together(results, series, out_flags, order)

        return trace_flat(run, _repeated(program.in_avals, flags, order)), out_flags

    return with_forced(program, forced, ("jet", tuple(flags), order), make, lambda made: made[1])


def _scan(
    order: int, primals: Any, series: Any, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **params: Any
) -> Expanded:
    consts, carry, xs = split(_varying(series), num_consts, num_carry)
    carry = fixed_point(carry, lambda flags: _on_series(jaxpr, consts + flags + xs, order)[1])
    flags = consts + carry + xs
    body, out_flags = _on_series(jaxpr, flags, order, carry + [False] * (len(jaxpr.outvars) - num_carry))
    sizes = {"num_consts": num_consts + order * sum(consts), "num_carry": num_carry + order * sum(carry)}
    return _apart(
        scan_p.bind(*_together(primals, series, flags, order), jaxpr=body, **sizes, **params), out_flags, order
    )


def _while(
    order: int, primals: Any, series: Any, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, **counts: int
) -> Any:
    _, consts, carry = split(_varying(series), counts["cond_nconsts"], counts["body_nconsts"])
    carry = fixed_point(carry, lambda flags: _on_series(body_jaxpr, consts + flags, order)[1])
    body, fixed = _on_series(body_jaxpr, consts + carry, order, carry)[0], [False] * counts["cond_nconsts"]
    test = trace_flat(
        lambda *args: call(cond_jaxpr, *_apart(args, fixed + carry, order)[0]),
        _repeated(cond_jaxpr.in_avals, fixed + carry, order),
    )
    counts["body_nconsts"] += order * sum(consts)
    operands = _together(primals, series, fixed + consts + carry, order)
    return _apart(while_p.bind(*operands, cond_jaxpr=test, body_jaxpr=body, **counts), carry, order)


def _cond(order: int, primals: Any, series: Any, branches: Sequence[ClosedJaxpr]) -> Expanded:
    flags = _varying(series)
    out_flags = list(map(any, zip(*[_on_series(branch, flags[1:], order)[1] for branch in branches])))
    expanded = tuple([_on_series(branch, flags[1:], order, out_flags)[0] for branch in branches])
    return _apart(cond_p.bind(*_together(primals, series, flags, order), branches=expanded), out_flags, order)


def _selected(order: int, primals: Any, series: Any, jaxpr: ClosedJaxpr, axes: Any, **params: Any) -> Expanded:
    flags = _varying(series)
    with ExitStack() as scopes:
        for axis in axes:
            scopes.enter_context(named_axis(axis.name, axis.size))
        program, out_flags = _on_series(jaxpr, flags[1:], order)
    params["depths"] = tuple(_repeated(params["depths"], flags[1:], order))
    params["result_depths"] = tuple(_repeated(params["result_depths"], out_flags, order))
    results = selected_p.bind(*_together(primals, series, flags, order), jaxpr=program, axes=axes, **params)
    return _apart(results, out_flags, order)


whole_rules.update({scan_p: _scan, while_p: _while, cond_p: _cond, selected_p: _selected})
