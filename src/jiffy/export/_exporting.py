"""`export`: tracing a function, and later its VJPs, into what can be stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from jiffy._engine.api.compiling.jit import PjitFunction, jit
from jiffy._engine.api.derivatives.autodiff import vjp
from jiffy._engine.base import config, dtypes, flagged, here, merge, split, unflagged
from jiffy._engine.base.source import api_boundary
from jiffy._engine.base.symbolic.size import size_of
from jiffy._engine.core import Array, ClosedJaxpr
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.trees.flattening import tree_flatten
from jiffy.export._exported import DisabledSafetyCheck, Exported, default_export_platform, platform_name, vjp_types
from jiffy.export._layouts import layouts_of
from jiffy.export._programs import Function, symbolic_sizes
from jiffy.export._recording import record


def _tracing_for(platforms: tuple[str, ...]) -> Any:
    if platforms == (default_export_platform(),):
        return nullcontext()
    return config.export_platforms(["gpu" if name == "cuda" else name for name in platforms])


def _assumptions(avals: Sequence[Any]) -> tuple[Any, ...]:
    """Those that tracing has made of these variables. An earlier trace that was used again may have made them."""
    sizes = list(symbolic_sizes(tuple(avals)))
    if not sizes:
        return ()
    scope = sizes[0].scope
    own = [size.terms for size in sizes if size.scope is scope] + scope.constraints
    variables = frozenset[int]().union(*map(scope.variables, own))
    return tuple(
        [size_of(scope, room) for room in list(scope.assumptions.values()) if scope.variables(room) <= variables]
    )


def _exported(traced: ClosedJaxpr, shardings: list[Any], **fields: Any) -> Exported:
    program = record(traced)
    in_layouts, out_layouts, devices = layouts_of(traced, shardings)
    function = Function(
        in_avals=tuple([aval.marked() for aval in traced.in_avals]),
        out_avals=tuple([aval.marked() for aval in traced.out_avals]),
        in_layouts=in_layouts,
        out_layouts=out_layouts,
        devices=devices,
        assumptions=_assumptions(traced.in_avals),
        program=program,
        **fields,
    )
    return Exported(function, partial(_vjp_of, traced, function))


def _vjp_of(traced: ClosedJaxpr, function: Function) -> Exported:
    """From the traced program, which still has its custom rules."""
    (avals, result_avals), count = vjp_types(function), len(function.in_avals)
    moving, inexact = ([dtypes.is_inexact(x.dtype) for x in each] for each in (traced.in_avals, traced.out_avals))

    def backward(*args: Array) -> list[Array]:
        primals, cotangents = split(args, count)

        def forward(*xs: Array) -> list[Array]:
            return flagged(inexact, call(traced, *merge(moving, xs, unflagged(moving, primals))))

        found = vjp(forward, *flagged(moving, primals))[1](flagged(inexact, cotangents))
        return merge(moving, found, map(zeros, unflagged(moving, result_avals)))

    typed = [*traced.in_avals, *[aval.to_tangent_aval() for aval in traced.out_avals]]
    with _tracing_for(function.platforms):
        return _exported(
            trace_flat(backward, typed),
            [None] * len(avals),
            name=f"{function.name}_vjp",
            in_tree=tree_flatten(((0,) * len(avals), {}))[1],
            out_tree=tree_flatten((0,) * count)[1],
            platforms=function.platforms,
            disabled_checks=function.disabled_checks,
        )


def export_stage(
    stage: Any, platforms: tuple[str, ...], disabled_checks: tuple[str, ...] = (), **trees: Any
) -> Exported:
    """A function that `jit` has traced, lowered or compiled."""
    traced = stage._traced
    if traced.captured:
        raise ValueError(f"{here()}: {traced.name} closes over traced values, so it cannot be exported. Pass them in.")
    if traced.refs is not None:
        raise NotImplementedError(
            f"{here()}: {traced.name} takes or closes over a Ref, so it cannot be exported. "
            "Pass the Ref's contents in, and return the new ones."
        )
    fields = {"name": traced.name, "in_tree": traced.in_tree, "out_tree": traced.out_tree} | trees
    return _exported(traced.program, stage._shardings, platforms=platforms, disabled_checks=disabled_checks, **fields)


def export(
    fun_jit: Any, *, platforms: Sequence[str] | None = None, disabled_checks: Sequence[DisabledSafetyCheck] = ()
) -> Callable[..., Exported]:
    """A function that takes example arguments or `ShapeDtypeStruct`s, and gives `fun_jit` traced for their types.

    The result may be called on the `platforms`, by default only the one in use.
    """
    if not isinstance(fun_jit, PjitFunction):
        # Many of JAX's own functions are jitted, and so can be exported as they are.
        if not callable(fun_jit) or str(getattr(fun_jit, "__module__", "")).partition(".")[0] != "jiffy":
            raise ValueError(f"{here()}: export takes the result of jax.jit, but got {fun_jit!r}.")
        fun_jit = jit(fun_jit)
    named = (platforms,) if isinstance(platforms, str) else platforms
    if named is not None and (not len(named) or not all(isinstance(name, str) for name in named)):
        raise ValueError(f"{here()}: platforms must hold at least one name, such as 'cpu', but is {platforms!r}.")
    checks = tuple([check._impl for check in disabled_checks])

    @api_boundary
    def export_for(*args: Any, **kwargs: Any) -> Exported:
        wanted = (default_export_platform(),) if named is None else tuple(map(platform_name, named))
        with _tracing_for(wanted):
            return export_stage(fun_jit.trace(*args, **kwargs), wanted, checks)

    return export_for
