"""Einstein summation, as a sequence of pairwise contractions."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from jiffy import lax
from jiffy._engine.base import dtypes
from jiffy._engine.base.sizes import Shape, is_symbolic
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.core.ownership import fresh_results
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy.lax._hints import laid_out
from jiffy.numpy._promotion import check_arraylike, promote_dtypes, refuse_out
from jiffy.numpy._reductions import sum as sum_axes
from jiffy.numpy._shapes import permuted, reshaped, shape
from jiffy.numpy._triangles import diagonal

Term = tuple[Array, str]  # An array, and a label for each of its axes.
Path = tuple[tuple[int, ...], ...]

# Labels for subscripts in lists and for the axes behind `...` come from Unicode's private-use area.
_FIRST_ELLIPSIS_LABEL, _FIRST_LISTED_LABEL = 0xE000, 0xF0000
_GUESSED_SIZE = 128  # For a symbolic one, in choosing the order of contractions.


def _as_text(subscripts: Any, operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Rewrite the form `einsum(a, [0, 1], b, [1], [0])` as a string and operands. Labels are any hashable values."""
    if isinstance(subscripts, str):
        return subscripts, operands
    arguments = [subscripts, *operands]
    output = [arguments.pop()] if len(arguments) % 2 else []
    terms = [[each.item() if isinstance(each, Array) else each for each in term] for term in arguments[1::2] + output]
    labels = dict.fromkeys(each for term in terms for each in term if each is not ...)
    # Their order matters only when it decides the output's.
    letters = {label: chr(_FIRST_LISTED_LABEL + n) for n, label in enumerate(labels if output else sorted(labels))}
    spelled = ["".join(letters.get(each, "...") for each in term) for term in terms]
    arrow = "->" + spelled.pop() if output else ""
    return ",".join(spelled) + arrow, arguments[::2]


def _bad(subscripts: str, reason: str) -> ValueError:
    return ValueError(f"{here()}: einsum cannot follow {subscripts!r}: {reason}.")


@lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the output, with `...` spelled out, and the size that each label has."""
    left, arrow, output = "".join(subscripts.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise _bad(subscripts, f"it describes {len(terms)} operands, but there are {len(shapes)}")
    if any(mark in term.replace("...", "", 1) for term in (*terms, output) for mark in ".,->"):
        raise _bad(subscripts, "a term may hold only labels and one '...'")
    hidden = [len(own) - len(term) + 3 if "..." in term else 0 for term, own in zip(terms, shapes)]
    ellipsis = "".join(chr(_FIRST_ELLIPSIS_LABEL + each) for each in range(max(hidden)))
    inputs = [term.replace("...", ellipsis[len(ellipsis) - count :]) for term, count in zip(terms, hidden)]
    sizes: dict[str, int] = {}
    for term, labels, own in zip(terms, inputs, shapes):
        if len(labels) != len(own):
            raise _bad(subscripts, f"{term!r} does not fit an operand of shape {own}")
        for label, size in zip(labels, own):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size not in (1, sizes[label]) or size != own[labels.index(label)]:
                raise _bad(subscripts, f"axes with the same label differ in size, in shapes {shapes}")
    if not arrow:
        output = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label not in ".,"))
    output = output.replace("...", ellipsis)
    if len(set(output)) != len(output) or not set(output) <= sizes.keys():
        raise _bad(subscripts, "each label of the output must appear once there, and in some operand")
    return inputs, output, sizes


def _search(inputs: Sequence[str], output: str, shapes: Sequence[Shape], optimize: Any) -> tuple[Any, Any]:
    opt_einsum = importlib.import_module("opt_einsum")
    labels = dict.fromkeys("".join(inputs))
    spare = (symbol for symbol in map(opt_einsum.get_symbol, range(2 * len(labels))) if symbol not in labels)
    rename = str.maketrans({label: next(spare) for label in labels if not label.isalpha()})
    equation = f"{','.join(inputs)}->{output}".translate(rename)
    if isinstance(optimize, bool):
        optimize = "optimal" if optimize else [(0, 1)] * (len(inputs) - 1) or [(0,)]
    elif isinstance(optimize, (list, tuple)):
        optimize = [tuple(step) for step in optimize if step != "einsum_path"]
    return opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=optimize)


@lru_cache(maxsize=1024)
def _cached_path(inputs: tuple[str, ...], output: str, shapes: tuple[Shape, ...], optimize: Any) -> Path:
    return tuple(_search(inputs, output, shapes, optimize)[0])


def _simplify(term: Term, needed: str, dtype: Any) -> Term:
    """Take the diagonal over each repeated label, and sum over the labels that nothing else needs."""
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            x = diagonal(x, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    axes = tuple([axis for axis, label in enumerate(labels) if label not in needed])
    return (sum_axes(x, axes, dtype), "".join([label for label in labels if label in needed])) if axes else (x, labels)


def _contract(left: Term, right: Term, needed: str, wanted: str, multiply: Callable[..., Array], dtype: Any) -> Term:
    (a, a_labels), (b, b_labels) = _simplify(left, needed + right[1], dtype), _simplify(right, needed + left[1], dtype)
    shared = [label for label in a_labels if label in b_labels]
    summed = [label for label in shared if label not in needed]
    batch = sorted((label for label in shared if label in needed), key=wanted.find)
    a_free, b_free = ([label for label in labels if label not in shared] for labels in (a_labels, b_labels))
    if a_free and b_free and "".join(batch + b_free + a_free) == wanted:  # Swapping the operands saves a transpose.
        a, a_labels, a_free, b, b_labels, b_free = b, b_labels, b_free, a, a_labels, a_free
    numbers = tuple((tuple(map(a_labels.index, own)), tuple(map(b_labels.index, own))) for own in (summed, batch))
    if a.dtype != b.dtype:
        a, b = convert(a, dtype), convert(b, dtype)
    return multiply(a, b, numbers), "".join(batch + a_free + b_free)


def _without_broadcast_axes(x: Array, labels: str, sizes: dict[str, int]) -> Term:
    kept = "".join([label for label, size in zip(labels, x.shape) if size == sizes[label]])
    return reshaped(x, tuple([sizes[label] for label in kept])), kept


@fresh_results
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: Any = None,
    _dot_general: Callable[..., Array] = lax.dot_general,
    out_sharding: Any = None,
) -> Array:
    """Multiply operands whose axes are labelled, and sum over the labels that the output lacks.

    With three operands or more, opt_einsum chooses the order, by the method that `optimize` names.
    """
    refuse_out("einsum", out)
    subscripts, arrays = _as_text(subscripts, operands)
    check_arraylike("einsum", *arrays)
    arrays = promote_dtypes(*arrays) if arrays else arrays
    inputs, output, sizes = _parse(subscripts, tuple([x.shape for x in arrays]))
    if preferred_element_type is None:
        dtype, weak = arrays[0].dtype, arrays[0].weak_type
    else:
        dtype, weak = dtypes.requested(preferred_element_type, "einsum"), False

    def multiply(a: Array, b: Array, numbers: Any) -> Array:
        return _dot_general(a, b, numbers, precision, preferred_element_type=dtype)

    terms = [_without_broadcast_axes(x, labels, sizes) for x, labels in zip(arrays, inputs)]
    path: Path = (tuple(range(len(terms))),)
    if len(terms) > 2:
        shapes = tuple(tuple(_GUESSED_SIZE if is_symbolic(size) else size for size in x.shape) for x, _ in terms)
        problem = tuple(labels for _, labels in terms), output, shapes, optimize
        path = _cached_path(*problem) if isinstance(optimize, (str, bool)) else _search(*problem)[0]
    for step in path:
        result, *others = [terms[index] for index in step]
        terms = [term for index, term in enumerate(terms) if index not in step]
        while others:
            other = others.pop(0)
            needed = output + "".join([labels for _, labels in terms + others])
            result = _contract(result, other, needed, output, multiply, dtype)
        terms.append(result)
    x, labels = _simplify(terms[0], output, dtype)
    return laid_out(convert(permuted(x, tuple(map(labels.index, output))), dtype, weak), out_sharding)


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> tuple[list[tuple[int, ...]], Any]:
    """The order of contractions that `einsum` would use, and opt_einsum's report on its cost."""
    subscripts, arrays = _as_text(subscripts, operands)
    shapes = tuple(map(shape, arrays))
    inputs, output, _ = _parse(subscripts, shapes)
    return _search(inputs, output, shapes, optimize)
