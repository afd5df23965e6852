"""Binding a stored program's steps under the current trace. Each is checked every time, at the sizes of that call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.core import Array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.export._operations import OPERATIONS
from jiffy.export._programs import Function, Program

Sizes = Callable[[Any], Any]  # Gives a shape or a size with its variables replaced.


def _picked(values: list[Array], numbers: tuple[int, ...]) -> list[Array]:
    if not all(type(number) is int and 0 <= number < len(values) for number in numbers):
        raise ValueError(f"{here()}: the values {numbers} are read where only {len(values)} have been made.")
    return [values[number] for number in numbers]


def _ready(value: Any, sizes: Sizes) -> Any:
    if type(value) is tuple:
        return tuple([_ready(part, sizes) for part in value])
    return partial(_run, value, sizes) if type(value) is Program else sizes(value)


def _run(program: Program, sizes: Sizes, *inputs: Array) -> list[Array]:
    if len(inputs) != program.inputs:
        raise TypeError(f"{here()}: a program of {program.inputs} inputs is given {len(inputs)}.")
    values = [*inputs, *program.constants]
    for step in program.steps:
        operation, operands = OPERATIONS[step.operation], _picked(values, step.operands)
        if operation.operands not in (None, len(operands)) or step.parameters.keys() != operation.parameters.keys():
            raise TypeError(
                f"{here()}: {operation.name} cannot take {len(operands)} operands and {[*step.parameters]}."
            )
        parameters = {name: _ready(value, sizes) for name, value in step.parameters.items()}
        for name, is_valid in operation.parameters.items():
            if not is_valid(parameters[name], operands):
                raise ValueError(f"{here()}: the {name} of {operation.name} cannot be {parameters[name]!r:.200}.")
        results = operation.bind(*operands, **parameters)
        values += [results] if isinstance(results, Array) else results
    return _picked(values, program.results)


def run(function: Function, sizes: Sizes, *inputs: Array) -> list[Array]:
    results = _run(function.program, sizes, *inputs)
    if [(x.shape, x.dtype) for x in results] != [(sizes(aval.shape), aval.dtype) for aval in function.out_avals]:
        raise TypeError(
            f"{here()}: {function.name} promises {function.out_avals}, but gives {[x.aval for x in results]}."
        )
    return [convert(x, aval.dtype, aval.weak_type) for x, aval in zip(results, function.out_avals)]
