"""Recording a function's operations as a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from jiffy._engine.base.source import Source, describe, user_source
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.jaxpr import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, is_literal
from jiffy._engine.core.marks import marked
from jiffy._engine.core.spare_parameters import WithSpare
from jiffy._engine.core.tracing import NO_EFFECTS, Params, Primitive, Trace, Tracer, eval_trace, state, use_trace

_is_marked = attrgetter("is_marked")


class JitTracer(Tracer):
    """A variable of the program that is being recorded."""

    __slots__ = ("variable", "source")

    def __init__(self, trace: StagingTrace, aval: ShapedArray, source: Source | None = None) -> None:
        self._trace = trace
        self.aval = aval
        self.variable = Var(aval)
        self.source = source

    def _origin(self) -> str:
        trace = self._trace
        made = f" made at {describe(self.source)}" if self.source else ""
        return f"a traced {self.aval.str_short()}{made} in {trace.name}{trace.arguments_behind(self.variable)}"


class StagingTrace(Trace):
    """Records every operation. Values from outside become the program's constants."""

    __slots__ = ("name", "argument_names", "inputs", "eqns", "constants")
    records_all = True

    def __init__(self, name: str = "a function", argument_names: Callable[[], list[str]] | None = None) -> None:
        self.parent = state.trace
        self.name, self.argument_names = name, argument_names
        self.inputs: list[Var] = []
        self.eqns: list[JaxprEqn] = []
        self.constants: dict[int, tuple[Var, Array]] = {}

    def new_input(self, aval: ShapedArray) -> JitTracer:
        tracer = JitTracer(self, aval)
        self.inputs.append(tracer.variable)
        return tracer

    def owns(self, value: Any) -> bool:
        return type(value) is JitTracer and value._trace is self

    def atom(self, value: Any) -> Var | Literal:
        if type(value) is JitTracer and value._trace is self:
            return value.variable
        if is_literal(value):
            return Literal(value.__copy__())  # Its owner may delete or donate it.
        entry = self.constants.get(id(value))
        if entry is None:
            entry = self.constants[id(value)] = (Var(value.aval), value)
        return entry[0]

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if state.evaluate_constants and not any(isinstance(arg, Tracer) for arg in args):
            # A primitive that holds a Python function may reach tracers through its closure.
            if primitive.stage is not None:
                return primitive.impl(*args, **params)
            if not primitive.effects_on(args, params):
                return _evaluate_now(primitive, args, params)
        if primitive.stage is not None:
            return primitive.stage(self, *args, **params)
        return self.record(primitive, args, params)

    def record(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        """Append one equation."""
        operands = [arg.aval for arg in args]
        avals = primitive.type_rule(*operands, **params)
        if primitive.mark is not None or True in map(_is_marked, operands):
            avals = marked(primitive, operands, avals, params)
        source = state.source or user_source()
        if primitive.multiple_results:
            result: Any = [JitTracer(self, aval, source) for aval in avals]
            outvars = [tracer.variable for tracer in result]
        else:
            result = JitTracer(self, avals, source)
            outvars = [result.variable]
        effects = NO_EFFECTS if primitive.effects is None else primitive.effects_on(args, params)
        if primitive.spare:
            params = WithSpare(params)
            params.spare = primitive.spare
        self.eqns.append(JaxprEqn(list(map(self.atom, args)), outvars, primitive, params, effects, source))
        return result

    def finish(self, outputs: Sequence[Any]) -> ClosedJaxpr:
        """The recorded program. Its constants may be tracers of enclosing transformations."""
        outvars = [self.atom(as_array(output)) for output in outputs]
        constants = self.constants.values()
        jaxpr = Jaxpr([var for var, _ in constants], self.inputs, outvars, self.eqns)
        return ClosedJaxpr(jaxpr, [value for _, value in constants])

    def arguments_behind(self, var: Var) -> str:
        """A clause that names the arguments which a variable was computed from."""
        if self.argument_names is None:
            return ""
        needed = {var}
        for eqn in reversed(self.eqns):
            if not needed.isdisjoint(eqn.outvars):
                needed.update(eqn.invars)
        names = [name for name, input_var in zip(self.argument_names(), self.inputs) if input_var in needed]
        return f" (it depends on {', '.join(names[:6])})" if names else ""


def _evaluate_now(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    state.evaluate_constants = False  # Running a loop traces it, and that trace must record everything.
    try:
        with use_trace(eval_trace):
            return eval_trace.process(primitive, args, params)
    finally:
        state.evaluate_constants = True


def trace_flat(
    function: Callable[..., Sequence[Any]],
    avals: Sequence[ShapedArray],
    name: str = "a function",
    argument_names: Callable[[], list[str]] | None = None,
) -> ClosedJaxpr:
    """Record a function from arrays to a list of arrays."""
    trace = StagingTrace(name, argument_names)
    tracers = [trace.new_input(aval) for aval in avals]
    with use_trace(trace):
        return trace.finish(function(*tracers))


def hoist_constants(program: ClosedJaxpr, only_tracers: bool = False) -> tuple[ClosedJaxpr, list[Any]]:
    """Turn constants into leading arguments, so that transformations can see them."""
    jaxpr = program.jaxpr
    pairs = list(zip(jaxpr.constvars, program.consts))
    hoisted = {var: value for var, value in pairs if not only_tracers or isinstance(value, Tracer)}
    if not hoisted:
        return program, []
    kept = {var: value for var, value in pairs if var not in hoisted}
    opened = Jaxpr(list(kept), [*hoisted, *jaxpr.invars], jaxpr.outvars, jaxpr.eqns, jaxpr.effects)
    return ClosedJaxpr(opened, list(kept.values())), list(hoisted.values())
