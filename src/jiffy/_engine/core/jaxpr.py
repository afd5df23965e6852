"""The program IR. It has the shape of a jaxpr because libraries walk it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, TypeVar

from jiffy._engine.base.lists import flagged
from jiffy._engine.base.source import Source
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import ConcreteArray, as_array
from jiffy._engine.core.tracing import NO_EFFECTS, Params, Primitive, eval_trace, has_side_effects, state

T = TypeVar("T")


class Var:
    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var({self.aval.str_short(True)})"


class Literal:
    """A scalar constant."""

    __slots__ = ("array", "aval")

    def __init__(self, val: Any, aval: ShapedArray | None = None) -> None:
        self.array: Any = as_array(val)
        self.aval: ShapedArray = aval or self.array.aval

    @property
    def val(self) -> Any:
        return self.array._value[()] if self.aval.storage is self.aval.dtype else self.array

    def __repr__(self) -> str:
        return f"{self.val}:{self.aval.str_short(True)}"


Atom = Var | Literal


class JaxprEqn:
    __slots__ = ("invars", "outvars", "primitive", "params", "effects", "source_info")
    ctx = SimpleNamespace(manager=nullcontext())  # JAX keeps here the settings that an equation was made under.

    def __init__(
        self,
        invars: list[Any],
        outvars: list[Var],
        primitive: Primitive,
        params: Params,
        effects: frozenset[Any] = NO_EFFECTS,
        source_info: Source | None = None,
        ctx: Any = None,
    ) -> None:
        self.invars, self.outvars, self.primitive = invars, outvars, primitive
        self.params, self.effects, self.source_info = params, effects, source_info

    def replace(self, **changes: Any) -> JaxprEqn:
        return JaxprEqn(**{name: getattr(self, name) for name in self.__slots__} | changes)

    def pruned(self, inputs: Sequence[bool], outputs: Sequence[bool], **params: Any) -> JaxprEqn:
        invars, outvars = flagged(inputs, self.invars), flagged(outputs, self.outvars)
        return self.replace(invars=invars, outvars=outvars, params=self.params | params)

    def __repr__(self) -> str:
        return "\n".join(_equation_lines(self, {}))


class Jaxpr:
    __slots__ = ("constvars", "invars", "outvars", "eqns", "effects", "debug_info", "__weakref__")

    def __init__(
        self,
        constvars: Sequence[Var],
        invars: Sequence[Var],
        outvars: Sequence[Any],
        eqns: Sequence[JaxprEqn],
        effects: frozenset[Any] | None = None,
        debug_info: Any = None,
    ) -> None:
        self.constvars, self.invars = list(constvars), list(invars)
        self.outvars, self.eqns, self.debug_info = list(outvars), list(eqns), debug_info
        self.effects = NO_EFFECTS.union(*[eqn.effects for eqn in eqns if eqn.effects]) if effects is None else effects

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [atom.aval for atom in self.outvars]

    def replace(self, **changes: Any) -> Jaxpr:
        fields = ("constvars", "invars", "outvars", "eqns", "debug_info")
        return Jaxpr(**{name: getattr(self, name) for name in fields} | changes)

    def __repr__(self) -> str:
        return "\n".join(_program_lines(self, {}))

    pretty_print = __repr__


class ClosedJaxpr:
    """A program with the values of its constants."""

    __slots__ = ("jaxpr", "consts", "_derived", "__weakref__")

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any] = ()) -> None:
        self.jaxpr, self.consts = jaxpr, list(consts)
        self._derived: dict[Any, Any] = {}

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.jaxpr.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [atom.aval for atom in self.jaxpr.outvars]

    @property
    def eqns(self) -> list[JaxprEqn]:
        return self.jaxpr.eqns

    @property
    def invars(self) -> list[Var]:
        return self.jaxpr.invars

    @property
    def outvars(self) -> list[Any]:
        return self.jaxpr.outvars

    @property
    def effects(self) -> frozenset[Any]:
        return self.jaxpr.effects

    @property
    def constvars(self) -> list[Var]:
        return self.jaxpr.constvars

    @property
    def debug_info(self) -> Any:
        return self.jaxpr.debug_info

    def map_jaxpr(self, f: Callable[[Jaxpr], Jaxpr]) -> ClosedJaxpr:
        return ClosedJaxpr(f(self.jaxpr), self.consts)

    @property
    def literals(self) -> list[Any]:
        return self.consts

    def derived(self, key: Any, make: Callable[[], T]) -> T:
        """Remember something made from this program (its derivative, its machine code) for as long as it lives."""
        found = self._derived.get(key)
        if found is None:
            found = self._derived[key] = make()
        return found

    def replace(self, *, jaxpr: Jaxpr | None = None, consts: Sequence[Any] | None = None) -> ClosedJaxpr:
        return ClosedJaxpr(jaxpr or self.jaxpr, self.consts if consts is None else consts)

    def __repr__(self) -> str:
        return repr(self.jaxpr)

    pretty_print = __repr__


def is_computing() -> bool:
    """Whether operations are being computed now, rather than recorded for a program that runs later."""
    trace: Any = state.trace
    while trace is not None and trace is not eval_trace and not getattr(trace, "records_all", False):
        trace = getattr(trace, "parent", None)
    return trace is eval_trace


def _last_uses(jaxpr: Jaxpr) -> list[set[Var]]:
    """For each equation, the variables that nothing needs after it, so that eager code can free their arrays."""
    needed, finished = set(jaxpr.outvars), []
    for eqn in reversed(jaxpr.eqns):
        finished.append({var for var in (*eqn.invars, *eqn.outvars) if var not in needed and type(var) is not Literal})
        needed.update(eqn.invars)
    return finished[::-1]


def eval_jaxpr(jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True) -> list[Any]:
    """Bind each equation under the current trace."""
    if len(args) != len(jaxpr.invars):
        raise TypeError(f"This program takes {len(jaxpr.invars)} arguments, but got {len(args)}.")
    env = dict(zip(jaxpr.constvars, map(as_array, consts)))
    env.update(zip(jaxpr.invars, map(as_array, args)))
    trace, outer_source = state.trace, state.source
    try:
        for eqn, finished in zip(jaxpr.eqns, _last_uses(jaxpr) if is_computing() else itertools.repeat(())):
            state.source = eqn.source_info if propagate_source_info else outer_source
            operands = [atom.array if type(atom) is Literal else env[atom] for atom in eqn.invars]
            if eqn.primitive.touches_a_cell:
                result = eqn.primitive.bind(*operands, **eqn.params)
            else:
                result = trace.process(eqn.primitive, operands, eqn.params)
            if eqn.primitive.multiple_results:
                env.update(zip(eqn.outvars, map(as_array, result)))
            else:
                env[eqn.outvars[0]] = as_array(result)
            for var in finished:
                del env[var]
    finally:
        state.source = outer_source
    return [atom.array if type(atom) is Literal else env[atom] for atom in jaxpr.outvars]


def call(program: ClosedJaxpr, *args: Any) -> list[Any]:
    return eval_jaxpr(program.jaxpr, program.consts, *args)


def subprograms(params: Params) -> Iterator[Jaxpr]:
    for value in params.values():
        for item in value if type(value) is tuple else (value,):
            if isinstance(item, (Jaxpr, ClosedJaxpr)):
                yield item if isinstance(item, Jaxpr) else item.jaxpr


def live_equations(eqns: Sequence[JaxprEqn], outputs: Sequence[Any]) -> tuple[list[JaxprEqn], set[Any]]:
    """The equations that feed `outputs` or have an effect, and the variables that are still read."""
    needed, kept = set(outputs), []
    for eqn in reversed(eqns):
        if needed.isdisjoint(eqn.outvars) and not has_side_effects(eqn.effects):
            continue
        if eqn.primitive.prune is not None:
            eqn = eqn.primitive.prune([var in needed for var in eqn.outvars], eqn)
        needed.update(eqn.invars)
        kept.append(eqn)
    kept.reverse()
    return kept, needed


def prune(
    program: ClosedJaxpr, used_outputs: Sequence[bool], keep_inputs: Sequence[bool] | bool = False
) -> tuple[ClosedJaxpr, list[bool]]:
    """Drop unused outputs and what only they needed. Also returns which inputs remain."""
    jaxpr = program.jaxpr
    keep = (keep_inputs,) * len(jaxpr.invars) if isinstance(keep_inputs, bool) else tuple(keep_inputs)

    def make() -> tuple[ClosedJaxpr, list[bool]]:
        outputs = [atom for atom, used in zip(jaxpr.outvars, used_outputs) if used]
        eqns, needed = live_equations(jaxpr.eqns, outputs)
        used_inputs = [kept or var in needed for var, kept in zip(jaxpr.invars, keep)]
        inputs = [var for var, used in zip(jaxpr.invars, used_inputs) if used]
        consts = {var: value for var, value in zip(jaxpr.constvars, program.consts) if var in needed}
        return ClosedJaxpr(Jaxpr(list(consts), inputs, outputs, eqns), list(consts.values())), used_inputs

    return program.derived(("prune", tuple(used_outputs), keep), make)


def is_literal(value: Any) -> bool:
    return type(value) is ConcreteArray and not value.aval.shape


def _name(atom: Any, names: dict[Any, str]) -> str:
    if type(atom) is Literal:
        return repr(atom)
    if atom not in names:
        number, letters = len(names), ""
        while not letters or number:
            number, letter = divmod(number, 26)
            letters = chr(ord("a") + letter) + letters
        names[atom] = letters
    return names[atom]


def _binders(variables: Sequence[Var], names: dict[Any, str]) -> str:
    return " ".join(f"{_name(var, names)}:{var.aval.str_short(True)}" for var in variables)


def _equation_lines(eqn: JaxprEqn, names: dict[Any, str]) -> Iterator[str]:
    head = f"{_binders(eqn.outvars, names)} = {eqn.primitive.name}"
    operands = "".join(" " + _name(atom, names) for atom in eqn.invars)
    nested = {key: list(subprograms({key: value})) for key, value in eqn.params.items()}
    plain = " ".join(
        f"{key}={getattr(value, '__name__', value)}"
        for key, value in sorted(eqn.params.items())
        if not nested[key] and value is not None
    )
    if not any(nested.values()):
        yield head + (f"[{plain}]" if plain else "") + operands
        return
    yield f"{head}[{plain}"
    for key, programs in nested.items():
        for program in programs:
            first, *rest = _program_lines(program, names)
            yield from ("  " + line for line in (f"{key}={first}", *rest))
    yield "]" + operands


def _program_lines(jaxpr: Jaxpr, names: dict[Any, str]) -> Iterator[str]:
    yield f"{{ lambda {_binders(jaxpr.constvars, names)}; {_binders(jaxpr.invars, names)}. let"
    for eqn in jaxpr.eqns:
        yield from ("    " + line for line in _equation_lines(eqn, names))
    outputs = ", ".join(_name(atom, names) for atom in jaxpr.outvars)
    yield f"  in ({outputs}{',' * (len(jaxpr.outvars) == 1)}) }}"
