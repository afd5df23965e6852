"""Listing what reverse mode would store for a function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy._engine.api.derivatives.autodiff import linearize_flat
from jiffy._engine.api.functions import Flat, argument_paths, check_callable, name_of, stand_in_type
from jiffy._engine.base.source import api_boundary, describe
from jiffy._engine.core import ShapedArray
from jiffy._engine.core.jaxpr import Jaxpr, Literal
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.primitives.calls.control import checkpoint_p, jit_p, name_p
from jiffy._engine.trees.flattening import tree_flatten


def _origins(jaxpr: Jaxpr, of_inputs: list[str]) -> list[str]:
    """Where each result comes from, looking inside calls."""
    known: dict[Any, str] = dict(zip(jaxpr.invars, of_inputs))

    def origin(atom: Any) -> str:
        return "a constant" if type(atom) is Literal else known.get(atom, "a constant")

    for eqn in jaxpr.eqns:
        if eqn.primitive in (jit_p, checkpoint_p):
            known.update(zip(eqn.outvars, _origins(eqn.params["jaxpr"].jaxpr, list(map(origin, eqn.invars)))))
        else:
            what = f"named {eqn.params['name']!r}" if eqn.primitive is name_p else f"the result of {eqn.primitive.name}"
            known.update(dict.fromkeys(eqn.outvars, f"{what} at {describe(eqn.source_info)}"))
    return list(map(origin, jaxpr.outvars))


@api_boundary
def saved_residuals(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[tuple[ShapedArray, str]]:
    """The type and the origin of each value that the backward pass of `f` needs. Nothing is computed."""
    check_callable(f, "saved_residuals")
    leaves, tree = tree_flatten((args, kwargs))
    flat, paths = Flat(lambda args, kwargs: f(*args, **kwargs), tree, name_of(f)), partial(argument_paths, f, tree)
    program = trace_flat(lambda *xs: linearize_flat(flat, xs)[2], list(map(stand_in_type, leaves)), flat.name, paths)
    return list(zip(program.out_avals, _origins(program.jaxpr, [f"the argument {path}" for path in paths()])))


def print_saved_residuals(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Print a line for each value that the backward pass of `f` needs: its type, and where it comes from."""
    for aval, origin in saved_residuals(f, *args, **kwargs):
        print(f"{aval.str_short(short_dtypes=True)}: {origin}")
