"""A library's primitive that calls a function, usually to mark it in a traced program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from jiffy._engine.base import flagged
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, as_array, state
from jiffy._engine.core.jaxpr import Jaxpr, eval_jaxpr
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import MappedAxis, Rule, eval_trace, use_trace
from jiffy._engine.primitives.calls.subfuns import WrappedFun
from jiffy._engine.transforms.batching import batch_program, first_if, holder_batch
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros


def call_impl(f: WrappedFun, *args: Any, **params: Any) -> Any:
    """Just call the function. Libraries pass this to `def_impl`."""
    return f.call_wrapped(*args)


class CallPrimitive(Primitive):
    """`bind(*args, subfuns=(f,))` calls a flat function. In a program, that function is the parameter `call_jaxpr`.

    The call is kept by `vmap` and forward mode. Reverse mode and the compiler inline it.
    """

    multiple_results = call_primitive = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._run: Rule = call_impl
        self.batch_with_axis = holder_batch(self, self._batch)

    def def_impl(self, impl: Rule) -> Rule:
        self._run = impl
        return impl

    def bind(self, *args: Any, subfuns: Sequence[WrappedFun] = (), **params: Any) -> Any:
        if "call_jaxpr" in params:
            return super().bind(*args, **params)
        fun, args = (subfuns[0], args) if subfuns else (args[0], args[1:])  # Older JAX took it first.
        if state.trace is eval_trace:
            return self._run(fun, *args, **params)
        operands = list(map(as_array, args))
        return self._bind_program(trace_flat(fun.call_wrapped, [x.aval for x in operands]), operands, params)

    def _bind_program(self, program: ClosedJaxpr, operands: Sequence[Array], params: Any) -> list[Array]:
        program, constants = hoist_constants(program)
        return self.bind(*constants, *operands, call_jaxpr=program.jaxpr, **params)

    def get_bind_params(self, params: Any) -> Any:
        others = {name: value for name, value in params.items() if name != "call_jaxpr"}
        return others | {"subfuns": (WrappedFun(partial(self.expand, **params)),)}

    def impl(self, *args: Any, **params: Any) -> Any:
        return self.bind(*args, **self.get_bind_params(params))

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return params["call_jaxpr"].out_avals

    def effects(self, *avals: Any, call_jaxpr: Jaxpr, **params: Any) -> frozenset[Any]:
        return call_jaxpr.effects

    def expand(self, *args: Any, call_jaxpr: Jaxpr, **params: Any) -> list[Array]:
        return eval_jaxpr(call_jaxpr, (), *args)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], call_jaxpr: Jaxpr, **params: Any) -> Any:
        flags = nonzero(tangents)
        program, out_flags = jvp_program(ClosedJaxpr(call_jaxpr, []), flags)
        results = self._bind_program(program, [*primals, *flagged(flags, tangents)], params)
        return results[: len(out_flags)], with_zeros(out_flags, results[len(out_flags) :], results)

    def _batch(self, axis: MappedAxis, operands: Sequence[Array], dims: Any, call_jaxpr: Jaxpr, **params: Any) -> Any:
        program, flags = batch_program(ClosedJaxpr(call_jaxpr, []), axis, dims)
        return self._bind_program(program, operands, params), first_if(flags)

    def partial_eval(self, trace: Any, *args: Array, **params: Any) -> list[Array]:
        with use_trace(trace):
            return self.expand(*args, **params)
