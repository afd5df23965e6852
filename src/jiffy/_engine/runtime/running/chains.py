"""Running a chain of deferred operations: one at a time at first, and as one compiled program once that has paid.

Both ways give the same bits. An exact operation has only one right result, any other is compiled in both, and no
product is merged into a sum.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jiffy._engine.base import BoundedCache, dtypes
from jiffy._engine.base.source import Source
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core import ClosedJaxpr, Params, Primitive, ShapedArray, shaped
from jiffy._engine.core.deferred import DeferredArray, fill
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, Var
from jiffy._engine.kernel.forms import Pointwise
from jiffy._engine.primitives.basic.elementwise import mul
from jiffy._engine.runtime.running.execution import compiled

# NumPy gets through about this many bytes in the time that it takes to compile a chain, and each operation of it.
BYTES_TO_COMPILE, BYTES_TO_COMPILE_ONE = 120 << 20, 6 << 20
CHAINS_KEPT = 512
_UNREAD = shaped((0,), dtypes.uint8)  # The type of an input whose operation was interrupted as it was being added.

# A product that has been through this is not merged into the sum that follows.
rounded_p = Primitive("rounded", type_rule=lambda x: x, form=Pointwise(lambda x: x, cost=0, computes=False))


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """A primitive on operands of certain types. One object serves each time that it comes up."""

    primitive: Primitive
    params: Params
    in_avals: tuple[ShapedArray, ...]
    aval: ShapedArray
    is_exact: bool
    nbytes: int  # That NumPy gets through: the result's, or a reduction's operand's.


# The step, and then its operands: the number of an earlier operation, or `~n` for the chain's input `n`.
Operation = tuple[Any, ...]

_programs: BoundedCache[Hashable, ClosedJaxpr] = BoundedCache(CHAINS_KEPT)
_bytes_spent: BoundedCache[Hashable, int] = BoundedCache(CHAINS_KEPT)


def forget() -> None:
    _programs.clear()
    _bytes_spent.clear()


def is_exact(primitive: Primitive, avals: Sequence[ShapedArray], aval: ShapedArray) -> bool:
    """Whether NumPy and compiled code give the same bits."""
    if not getattr(primitive.form, "computes", False):
        return True
    kinds = {dtypes.kind(each.dtype) for each in (aval, *avals)}
    return "c" not in kinds and (primitive.is_exact or "f" not in kinds)


def _program(operations: Sequence[Operation], wanted: Sequence[int], source: Source | None) -> ClosedJaxpr:
    variables: dict[int, Var] = {}
    eqns = []
    for n, (step, *operands) in enumerate(operations):
        given = [variables.setdefault(k, Var(aval)) for k, aval in zip(operands, step.in_avals)]
        variables[n] = result = Var(step.aval)
        eqns.append(JaxprEqn(given, [result], step.primitive, step.params, source_info=source))
        if step.primitive is mul:
            variables[n] = Var(step.aval)
            eqns.append(JaxprEqn([result], [variables[n]], rounded_p, {}, source_info=source))
    inputs = [variables.get(~n) or Var(_UNREAD) for n in range(-min(variables))]
    return ClosedJaxpr(Jaxpr([], inputs, [variables[n] for n in wanted], eqns))


def _run_compiled(program: ClosedJaxpr, values: list[np.ndarray]) -> list[np.ndarray]:
    return compiled(program, "operations outside jit").run(values[: len(program.invars)])


def _run_alone(step: Step, values: list[np.ndarray], source: Source | None) -> np.ndarray:
    if step.is_exact:
        return quiet().run(step.primitive._runner, step.primitive, values, step.params, step.aval)._value
    if (program := _programs.renewed(step)) is None:
        program = _programs.add(step, _program([(step, *[~n for n in range(len(values))])], [0], source))
    return _run_compiled(program, values)[0]


def _last_readers(operations: Sequence[Operation], wanted: Sequence[int]) -> dict[int, int | None]:
    """For each value that is needed, the operation after which it no longer is."""
    last: dict[int, int | None] = dict.fromkeys(wanted)
    for n in reversed(range(len(operations))):
        if n in last:
            for k in operations[n][1:]:
                last.setdefault(k, n)
    return last


class Chain:
    """One thread adds to it, and any may run it. Running it twice, or while it grows, only repeats some work."""

    def __init__(self, source: Source | None) -> None:
        self.operations: list[Operation] = []
        self.first_source = self.last_source = source
        self.has_run = False
        self.held_bytes = self.largest_bytes = 0
        # An operand's memory is held, and not the array, which its owner may delete or donate.
        self._inputs: list[np.ndarray] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self._arrays: list[tuple[int, weakref.ref[DeferredArray]]] = []

    def add(self, step: Step, args: Sequence[Any]) -> DeferredArray:
        pending = [x._pending if type(x) is DeferredArray else None for x in args]
        operands = [own[1] if own and own[0] is self else x._value for x, own in zip(args, pending)]
        for n, value in enumerate(operands):
            if type(value) is not int:
                key = id(value), args[n].aval.serial
                if key not in self._numbers:
                    self._inputs.append(value)
                    self._numbers[key] = -len(self._inputs)
                    self.held_bytes += value.nbytes
                operands[n] = self._numbers[key]
        self.operations.append((step, *operands))
        return self.array(len(self.operations) - 1, step.aval)

    def array(self, number: int, aval: ShapedArray) -> DeferredArray:
        array = DeferredArray(aval, self, number)
        self._arrays.append((number, weakref.ref(array)))
        return array

    def run(self, *known: tuple[int, DeferredArray]) -> None:
        self.has_run = True
        arrays = [(n, array) for n, reference in self._arrays[:] if type(array := reference()) is DeferredArray]
        if not (arrays := [*arrays, *known]):
            return
        wanted = tuple(sorted({n for n, _ in arrays}))
        operations = tuple(self.operations[: wanted[-1] + 1])
        key = operations, wanted
        if (program := _programs.renewed(key)) is None:
            last = _last_readers(operations, wanted)
            needed = [operations[n][0] for n in last if n >= 0]
            spent = _bytes_spent.pop(key, 0) + sum(step.nbytes for step in needed)
            if spent >= BYTES_TO_COMPILE + BYTES_TO_COMPILE_ONE * len(needed):
                program = _programs.add(key, _program(operations, wanted, self.first_source))
            else:
                _bytes_spent.add(key, spent)
        if program is None:
            results = self._one_at_a_time(operations, last)
        else:
            results = dict(zip(wanted, _run_compiled(program, self._inputs)))
        for n, array in arrays:
            fill(array, results[n])

    def _one_at_a_time(self, operations: Sequence[Operation], last: dict[int, int | None]) -> dict[int, np.ndarray]:
        values = {~n: value for n, value in enumerate(self._inputs)}
        for n, (step, *operands) in enumerate(operations):
            if n in last:
                values[n] = _run_alone(step, [values[k] for k in operands], self.first_source)
                for k in {k for k in operands if last[k] == n}:
                    del values[k]
        return values
