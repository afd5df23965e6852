"""A call with a custom derivative as libraries see it: two flat functions, which JAX calls its `subfuns`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.base import dtypes, split
from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive, as_array
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.tracing import SymbolicZero, Zero
from jiffy._engine.primitives.basic.families import instantiate, zero_tangent


class WrappedFun:
    """`call_wrapped` is the function `f` inside any conversions of its arguments and results."""

    def __init__(self, call_wrapped: Callable[..., Any], debug_info: Any = None, f: Any = None) -> None:
        self.call_wrapped, self.debug_info, self.f = call_wrapped, debug_info, f or call_wrapped

    def with_unknown_names(self) -> WrappedFun:
        return self


def as_function(call_jaxpr: Any) -> Callable[..., list[Array]]:
    return partial(call, call_jaxpr) if isinstance(call_jaxpr, ClosedJaxpr) else call_jaxpr


def _shown(tangents: Sequence[Any]) -> list[Any]:
    return [SymbolicZero(t.aval) if type(t) is Zero else t for t in tangents]


def _taken_back(values: Sequence[Any]) -> tuple[list[Array], list[Any]]:
    primals, tangents = split(values, len(values) // 2)
    primals = list(map(as_array, primals))
    return primals, [
        zero_tangent(x) if type(t) in (SymbolicZero, Zero) or not dtypes.has_tangents(x.dtype) else as_array(t)
        for x, t in zip(primals, tangents)
    ]


class CustomCall(Primitive):
    """Its second subfun takes the primals and then their tangents, and gives the same of the results."""

    def get_bind_params(self, params: Params) -> Params:
        def jvp(*values: Any) -> list[Any]:
            results, tangents = params["rule"](*_taken_back(values))
            return [*results, *_shown(tangents)]

        return {"subfuns": (WrappedFun(as_function(params["call_jaxpr"])), WrappedFun(jvp)), "symbolic_zeros": True}

    def bind(self, *args: Any, subfuns: Any = None, symbolic_zeros: bool = False, **params: Any) -> Any:
        if subfuns is None:
            return super().bind(*args, **params)

        def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
            given = _shown(tangents) if symbolic_zeros else map(instantiate, tangents)
            return _taken_back(subfuns[1].call_wrapped(*primals, *given))

        return super().bind(*args, call_jaxpr=lambda *xs: list(map(as_array, subfuns[0].call_wrapped(*xs))), rule=rule)
