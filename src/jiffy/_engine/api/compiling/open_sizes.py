"""`eval_shape` of arguments with sizes that are left open, as Keras asks for to infer a layer's shapes.

The function is traced at three values of each such size: two large ones, and the least that it may have. A size of the
result is an integer if it is the same each time, and otherwise open too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from jiffy._engine.base import here
from jiffy._engine.core.types_of import ShapeDtypeStruct
from jiffy._engine.trees.flattening import tree_flatten

numbers: dict[str, int] = {}  # Of the names so far. Each gets values of its own.


@dataclass(frozen=True)
class OpenSize:
    values: tuple[int, ...]
    name: str = field(default="?", compare=False)

    def __repr__(self) -> str:
        return self.name

    def __index__(self) -> NoReturn:
        raise NotImplementedError(f"{here()}: jiffy takes a symbolic size, such as {self.name}, only in eval_shape.")


def symbolic_shape(
    shape_spec: str, *, constraints: Sequence[str] = (), scope: None = None, like: None = None
) -> tuple[int | OpenSize, ...]:
    """The sizes in a text such as "(batch, 3)". Each name stands for any size from 1, or from a `"name >= 2"`."""
    parts = [part.strip() for part in str(shape_spec).strip().removeprefix("(").removesuffix(")").split(",")]
    bounds = [re.fullmatch(r"\s*(\w+)\s*>=\s*(\d+)\s*", constraint) for constraint in constraints]
    is_plain = all(part != "_" and re.fullmatch(r"\d*|[A-Za-z_]\w*", part) for part in parts) and all(bounds)
    if not (is_plain and isinstance(shape_spec, str)) or scope is not None or like is not None:
        raise NotImplementedError(
            f"{here()}: jiffy's symbolic shapes hold only names and integers, with constraints such as 'n >= 2', and "
            f"take no `scope` or `like`. Got {shape_spec!r} with the constraints {list(constraints)}."
        )

    def size(name: str) -> OpenSize:
        least = max([1, *(int(bound[2]) for bound in bounds if bound and bound[1] == name)])
        number = numbers.setdefault(name, len(numbers))
        return OpenSize((least + 87 + 6 * number, least + 1030 + 14 * number, least), name)

    return tuple([int(part) if part.isdecimal() else size(part) for part in parts if part])


def is_symbolic_dim(p: Any) -> bool:
    """Whether a size is left open."""
    return type(p) is OpenSize


def with_open_sizes(shapes_of: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`shapes_of(*args, **kwargs)`, which itself takes only integer sizes."""
    leaves, tree = tree_flatten((args, kwargs))
    given = {size: size for x in leaves if isinstance(x, ShapeDtypeStruct) for size in x.shape if is_symbolic_dim(size)}
    if not given:
        return shapes_of(*args, **kwargs)

    def sample(n: int) -> Any:
        def closed(x: ShapeDtypeStruct) -> ShapeDtypeStruct:
            return x.update(shape=[size.values[n] if size in given else size for size in x.shape])

        args, kwargs = tree.unflatten([closed(x) if isinstance(x, ShapeDtypeStruct) else x for x in leaves])
        return tree_flatten(shapes_of(*args, **kwargs))

    def outline(results: Sequence[ShapeDtypeStruct], structure: Any) -> Any:
        return structure, [(x.ndim, x.dtype) for x in results]

    samples = [sample(0), sample(1)]
    if outline(*samples[0]) != outline(*samples[1]):
        raise TypeError(f"{here()}: the structure, ranks or dtypes of the result depend on a symbolic size.")
    with suppress(TypeError, ValueError, IndexError):  # A window, for one, need not fit in the least size.
        if outline(*(least := sample(2))) == outline(*samples[0]):
            samples.append(least)

    def size_of(values: tuple[int, ...]) -> Any:
        named = (size for size in given if size.values[: len(values)] == values)
        return values[0] if len(set(values)) == 1 else next(named, OpenSize(values + values[-1:] * (3 - len(values))))

    columns = zip(*[results for results, _ in samples])
    return samples[0][1].unflatten([xs[0].update(shape=map(size_of, zip(*[x.shape for x in xs]))) for xs in columns])
