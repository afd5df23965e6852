"""A program compiled by XLA.

It is one module if it can be. Otherwise it is cut at the operations that have no StableHLO form: the host does those,
and steers any loop or branch that holds one, and each run of equations between them is a module.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jiffy._engine.backends.interface import Executable, Memory
from jiffy._engine.backends.xla.printing import NoStableHloForm, module_text
from jiffy._engine.base import dtypes, split
from jiffy._engine.compiler.driver import dumper
from jiffy._engine.core import ClosedJaxpr, ConcreteArray, Params, as_array
from jiffy._engine.core.concrete import constant
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, Literal, Var, call, live_equations
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import evaluate_on_host
from jiffy._engine.primitives.basic import elementwise as el
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.calls import control

Run = Callable[[Sequence[Any]], Sequence[Any]]


def _reads(eqns: Sequence[JaxprEqn]) -> list[Var]:
    """The variables that come from before these equations."""
    made = {var for eqn in eqns for var in eqn.outvars}
    return list({atom: None for eqn in eqns for atom in eqn.invars if type(atom) is not Literal and atom not in made})


def _is_printable(eqn: JaxprEqn) -> bool:
    try:
        module_text(ClosedJaxpr(Jaxpr((), _reads([eqn]), eqn.outvars, [eqn])), "trial")
    except NoStableHloForm:
        return False
    return True


class XlaExecutable(Executable):
    def __init__(self, backend: Any, program: ClosedJaxpr, name: str) -> None:
        self.backend, self.name = backend, name
        self._run = self._compiled(program)

    def run(self, inputs: list[Memory], donated: Iterable[ConcreteArray] = ()) -> list[Memory]:
        for array in donated:
            array.delete()
        return list(self._run(inputs))

    def _compiled(self, program: ClosedJaxpr) -> Run:
        try:
            text = module_text(program, self.name)
        except NoStableHloForm:
            return self._in_pieces(program)
        dumper(self.name)("stablehlo.mlir", lambda: text)
        start, temporary_bytes = self.backend.load(text, program.out_avals)
        self.temporary_bytes = max(self.temporary_bytes, temporary_bytes)
        return start

    def _in_pieces(self, program: ClosedJaxpr) -> Run:
        jaxpr, upload = program.jaxpr, self.backend.upload
        consts = [upload(as_array(const)._value) for const in program.consts]
        groups: list[tuple[bool, list[JaxprEqn]]] = []
        for printable, run_of in itertools.groupby(live_equations(jaxpr.eqns, jaxpr.outvars)[0], _is_printable):
            eqns = list(run_of)
            groups += [(True, eqns)] if printable else [(False, [eqn]) for eqn in eqns]
        steps: list[tuple[Run, Sequence[Any], Sequence[Var], set[Any]]] = []
        needed = set(jaxpr.outvars)
        for printable, eqns in reversed(groups):
            reads = _reads(eqns)
            last_read = set(reads) - needed
            if printable:
                writes = [var for eqn in eqns for var in eqn.outvars if var in needed]
                steps.append((self._compiled(ClosedJaxpr(Jaxpr((), reads, writes, eqns))), reads, writes, last_read))
            else:
                steps.append((self._from_the_host(eqns[0]), eqns[0].invars, eqns[0].outvars, last_read))
            needed.update(reads)

        def run(args: Sequence[Any]) -> list[Any]:
            values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args]))

            def read(atoms: Sequence[Any]) -> list[Any]:
                return [upload(atom.array._value) if type(atom) is Literal else values[atom] for atom in atoms]

            for step, reads, writes, last_read in reversed(steps):
                values.update(zip(writes, step(read(reads))))
                for var in last_read:
                    del values[var]
            return read(jaxpr.outvars)

        return run

    def _from_the_host(self, eqn: JaxprEqn) -> Run:
        primitive, params, avals = eqn.primitive, eqn.params, [atom.aval for atom in eqn.invars]
        if primitive is control.cond_p:
            branches = list(map(self._compiled, params["branches"]))
            return lambda args: branches[int(self.backend.download(args[0], avals[0]))](args[1:])
        if primitive is control.while_p:
            return self._while(**params)
        if primitive is control.scan_p:
            return self._compiled(trace_flat(lambda *args: _scan_as_while(args, eqn), avals))
        expands = True

        def expansion(*args: Any) -> Sequence[Any]:
            nonlocal expands
            results = NotImplemented if primitive.expand is None else primitive.expand(*args, **params)
            expands = results is not NotImplemented
            return [] if not expands else results if primitive.multiple_results else [results]

        expanded = trace_flat(expansion, avals)
        if expands:
            return self._compiled(expanded)
        if primitive.evaluate is None:
            raise NotImplementedError(f"The primitive {primitive.name!r} cannot be compiled: it has no lowering rule.")

        def evaluate(args: Sequence[Any]) -> Sequence[Any]:
            operands = list(map(ConcreteArray, avals, map(self.backend.download, args, avals)))
            results = evaluate_on_host(primitive, operands, params)
            return [self.backend.upload(x._value) for x in (results if primitive.multiple_results else [results])]

        return evaluate

    def _while(self, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int) -> Run:
        test, body = self._compiled(cond_jaxpr), self._compiled(body_jaxpr)

        def run(args: Sequence[Any]) -> Sequence[Any]:
            cond_consts, body_consts, carry = split(args, cond_nconsts, body_nconsts)
            while self.backend.download(*test([*cond_consts, *carry]), *cond_jaxpr.out_avals):
                carry = list(body([*body_consts, *carry]))
            return carry

        return run


def _scan_as_while(args: Sequence[Any], eqn: JaxprEqn) -> list[Any]:
    params: Params = eqn.params
    length, num_carry = params["length"], params["num_carry"]
    consts, init, xs = split(args, params["num_consts"], num_carry)

    def step(state: list[Any]) -> list[Any]:
        (count,), carry, stacks = split(state, 1, num_carry)
        index = el.sub(length - 1, count) if params["reverse"] else count
        results = call(params["jaxpr"], *consts, *carry, *[control.row(x, index) for x in xs])
        carry, ys = split(results, num_carry)
        return [el.add(count, 1), *carry, *[control.with_row(stack, index, y) for stack, y in zip(stacks, ys)]]

    start = [constant(0, dtypes.int64), *init, *[zeros(var.aval) for var in eqn.outvars[num_carry:]]]
    return control.flat_while(lambda state: el.lt(state[0], length), step, start)[1:]
