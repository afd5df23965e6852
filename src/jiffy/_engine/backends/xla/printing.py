"""A traced program as a StableHLO module. This needs no jaxlib.

A primitive is printed by the first of these that applies: a rule in `RULES`, which takes the type of the result and
then the operands; its own `expand`; its `Pointwise` kernel; a rule in `linalg`. Rules may bind primitives.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.xla.stablehlo import combining, linalg, moving, pointwise, syntax
from jiffy._engine.backends.xla.stablehlo.writing import ModuleWriter, Value, declared, emit_many, region, retyped
from jiffy._engine.base import here
from jiffy._engine.base.source import describe
from jiffy._engine.compiler.driver import compilation
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, Params, Primitive, ShapedArray, state
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.tracing import use_trace
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.across_devices.side_by_side import side_by_side_p
from jiffy._engine.primitives.basic.regions import branch_p, loop_p

RULES = pointwise.RULES | moving.RULES | combining.RULES


class NoStableHloForm(NotImplementedError):
    """The program holds an operation that only the host can do."""


def _loop(*init: Array, step: Callable[..., Any], **_: Any) -> list[Array]:
    avals = [x.aval for x in init]
    test = region(lambda *carry: step(*carry)[:1], avals, sees_outside=True)
    body = region(lambda *carry: step(*carry)[1](), avals, sees_outside=True)
    return emit_many("while", init, avals, test, body)


def _branch(index: Array, branches: Sequence[Callable[[], Any]], avals: Sequence[ShapedArray]) -> list[Array]:
    return emit_many("case", [index], avals, *[region(branch, (), sees_outside=True) for branch in branches])


class _Printer(ModuleWriter):
    __slots__ = ()

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is loop_p or primitive is branch_p:
            return (_loop if primitive is loop_p else _branch)(*args, **params)
        rule = RULES.get(primitive)
        if rule is None and primitive.expand is not None:
            if (expanded := primitive.expand(*args, **params)) is not NotImplemented:
                return expanded
        typed = primitive.type_rule(*[x.aval for x in args], **params)
        avals = list(typed) if primitive.multiple_results else [typed]
        if primitive.effects is None and not any([aval.size for aval in avals]):
            results = [ConcreteArray(aval, np.empty(aval.shape, aval.storage)) for aval in avals]
        elif rule is None:
            results = _without_a_rule(primitive, avals, args, params)
        else:
            found = rule(typed, *args, **params)
            if found is NotImplemented and primitive.expand is not None:
                found = primitive.expand(*args, **params)
            if found is NotImplemented:
                results = _without_a_rule(primitive, avals, args, params)
            else:
                results = found if primitive.multiple_results else [found]
        retypes = list(map(retyped, results, avals))
        return retypes if primitive.multiple_results else retypes[0]


def _without_a_rule(primitive: Primitive, avals: Sequence[ShapedArray], args: Sequence[Array], params: Params) -> Any:
    if type(primitive.form) is Pointwise:
        return pointwise.from_kernel(primitive.form.element, avals, args, params)
    if primitive is side_by_side_p:
        return side_by_side_p.in_turn(*args, **params)
    rule = linalg.RULES.get(primitive)
    if rule is not None and (results := rule(*args, **params)) is not NotImplemented:
        return results
    line = describe(state.source) if state.source else here()
    raise NoStableHloForm(
        f"{line}: {primitive.name} has no StableHLO form, so this program cannot be printed as one module. "
        'It can still be run, or printed with as_text("schedule").'
    )


@compilation
def module_text(program: ClosedJaxpr, name: str, with_locations: bool = False) -> str:
    """The module's `main` takes the program's arguments, used or not, and returns its results."""
    program, _ = prune(program, [True] * len(program.outvars), keep_inputs=True)
    printer = _Printer(with_locations)
    args = [Value(printer, aval, f"%arg{n}") for n, aval in enumerate(program.in_avals)]
    with use_trace(printer):
        body = printer.body(partial(call, program), args, "func.return", sees_outside=False)
    # XLA makes file names from the module's name.
    head = f"module @jit_{re.sub(r'[^A-Za-z0-9_]', '_', name)[:60]} {{"
    signature = f"func.func public @main({declared(args)}) -> ({syntax.tensor_types(program.out_avals)}) {{"
    return "\n  ".join([head, signature, *body, "}"]) + "\n}\n"
