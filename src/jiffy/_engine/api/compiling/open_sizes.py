"""`eval_shape` of a function that needs symbolic sizes as integers, which Keras asks for to infer a layer's shapes.

Such a function is traced at three values of each variable: two large ones, and the least that it may have. A size of
the result is an integer if it is the same each time, and otherwise a new variable. That is a guess, so it is never made
inside another trace, where it could end up in a program.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.base.sizes import is_symbolic
from jiffy._engine.base.symbolic.scope import VARIABLE, Scope
from jiffy._engine.base.symbolic.size import size_of
from jiffy._engine.base.symbolic.substitution import Substitution
from jiffy._engine.core.tracing import eval_trace, state
from jiffy._engine.core.types_of import ShapeDtypeStruct
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves


def _samples_of(scope: Scope) -> list[Substitution]:
    numbers = [number for number, unknown in scope.unknowns.items() if unknown.kind == VARIABLE]
    least = {number: scope.bounds({(number,): 1})[0] for number in numbers}
    return [
        Substitution(scope, {number: least[number] + start + n * step for n, number in enumerate(numbers)})
        for start, step in ((87, 6), (1030, 14), (0, 0))
    ]


def with_open_sizes(shapes_of: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`shapes_of(*args, **kwargs)`, or a guess at it."""
    try:
        return shapes_of(*args, **kwargs)
    except Exception:
        shapes: list[Any] = [x.shape for x in tree_leaves((args, kwargs)) if isinstance(x, ShapeDtypeStruct)]
        scopes = {size.scope for shape in shapes for size in shape if is_symbolic(size)}
        if not scopes or state.trace is not eval_trace:
            raise
        samples = {scope: _samples_of(scope) for scope in scopes}
        if any(each.value(fact) < 0 for scope in scopes for each in samples[scope][:2] for fact in scope.constraints):
            raise
    return _guessed(shapes_of, (args, kwargs), samples)


def _guessed(shapes_of: Callable[..., Any], arguments: Any, samples: dict[Scope, list[Substitution]]) -> Any:
    leaves, tree = tree_flatten(arguments)

    def sample(n: int) -> Any:
        def closed(x: Any) -> ShapeDtypeStruct:
            return x.update(shape=[samples[size.scope][n](size) if is_symbolic(size) else size for size in x.shape])

        args, kwargs = tree.unflatten([closed(x) if isinstance(x, ShapeDtypeStruct) else x for x in leaves])
        return tree_flatten(shapes_of(*args, **kwargs))

    def outline(results: Sequence[ShapeDtypeStruct], structure: Any) -> Any:
        return structure, [(x.ndim, x.dtype) for x in results]

    found = [sample(0), sample(1)]
    if outline(*found[0]) != outline(*found[1]):
        raise TypeError(f"{here()}: the structure, ranks or dtypes of the result depend on a symbolic size.")
    with suppress(TypeError, ValueError, IndexError):  # A window, for one, need not fit in the least size.
        if outline(*(least := sample(2))) == outline(*found[0]):
            found.append(least)
    scope, names = Scope(), dict[Any, str]()

    def guess(values: tuple[int, ...]) -> Any:
        if len(set(values)) == 1:
            return values[0]
        return size_of(scope, scope.variable(names.setdefault(values, f"unknown{len(names)}")))

    columns = zip(*[results for results, _ in found])
    return found[0][1].unflatten([xs[0].update(shape=map(guess, zip(*[x.shape for x in xs]))) for xs in columns])
