"""`jet`, and shorthands for the rules of a library's primitives."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, Primitive, as_array
from jiffy._engine.primitives.basic.elementwise import div, mul
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.trees.flattening import tree_flatten
from jiffy.experimental.jet import _control  # noqa: F401 (it registers its rules)
from jiffy.experimental.jet._series import jet_flat, jet_rules
from jiffy.experimental.jet._terms import Terms, as_terms, zero_series, zero_term


def fact(n: int) -> float:
    """n factorial."""
    return float(math.factorial(n))


def _scaled(operation: Callable[..., Array], terms: Terms) -> Terms:
    return terms and [terms[0], *[operation(term, fact(k)) for k, term in enumerate(terms[1:], 2)]]


def _of_argument(primal: Any, given: Any, order: int) -> list[Terms]:
    """The terms of each leaf."""
    leaves, tree = tree_flatten(primal)
    if given is zero_series:
        return [None] * len(leaves)
    if len(given) != order:
        raise ValueError(f"{here()}: all series must have one length, but there are {order} and {len(given)} terms.")
    rows = [[term] * len(leaves) if term is zero_term else tree.flatten_up_to(term) for term in given]
    found = []
    for x, terms in zip(map(as_array, leaves), zip(*rows)):
        is_constant = all(term is zero_term or getattr(term, "dtype", None) == dtypes.float0 for term in terms)
        if dtypes.kind(x.dtype) not in "fc" and not is_constant:
            raise TypeError(f"{here()}: a primal of dtype {x.dtype} cannot vary. Use a float, or give it zero_series.")
        found.append(None if is_constant else as_terms(x, terms, order))
    return found


def jet(
    fun: Callable[..., Any], primals: Sequence[Any], series: Sequence[Any], factorial_scaled: bool = True
) -> tuple[Any, Any]:
    """The derivatives of `fun(*x(t))` at t = 0, given those of x, at a cost that is polynomial in their number.

    `series[i]` lists the first, second and later derivatives of the argument `primals[i]`. It gives `fun(*primals)`,
    and the same structure with a list of derivatives in the place of each array. With `factorial_scaled=False`, the
    lists that go in and come out hold Taylor coefficients instead: the kth derivative over k factorial.
    """
    if len(primals) != len(series):
        raise ValueError(f"{here()}: there are {len(primals)} primals, but {len(series)} series.")
    order = max([len(terms) for terms in series if terms is not zero_series], default=0)
    leaves, tree = tree_flatten(tuple(primals))
    given = [terms for pair in zip(primals, series) for terms in _of_argument(*pair, order)] if order else []
    out_trees = []

    def flat(*args: Array) -> list[Any]:
        results, out_tree = tree_flatten(fun(*tree.unflatten(args)))
        out_trees.append(out_tree)
        return results

    given = [_scaled(div, terms) for terms in given] if factorial_scaled else given
    results, found = jet_flat(flat, list(map(as_array, leaves)), given or [None] * len(leaves), order)
    found = [_scaled(mul, terms) for terms in found] if factorial_scaled else found
    lists = [terms or [zeros(y.aval) for _ in range(order)] for y, terms in zip(results, found)]
    return out_trees[0].unflatten(results), out_trees[0].unflatten(lists)


def defzero(prim: Primitive) -> None:
    """Declare that a primitive's result does not vary."""
    jet_rules[prim] = lambda primals, series, **params: (prim.bind(*primals, **params), zero_series)


def deflinear(prim: Primitive) -> None:
    """Declare that a primitive is linear in all its operands together."""

    def rule(primals: Sequence[Array], series: Sequence[Any], **params: Any) -> Any:
        terms = [prim.bind(*operands, **params) for operands in zip(*series)]
        return prim.bind(*primals, **params), list(zip(*terms)) if prim.multiple_results else terms

    jet_rules[prim] = rule


def def_comp(prim: Primitive, comp: Callable[..., Any]) -> None:
    """Declare that a primitive computes the same as a function of other operations."""
    jet_rules[prim] = lambda primals, series, **params: jet(partial(comp, **params), primals, series, False)


def def_deriv(prim: Primitive, deriv: Callable[[Array], Array]) -> None:
    """Give the derivative of a primitive that works on each element of one operand."""

    def rule(primals: Sequence[Array], series: Sequence[Any]) -> Any:
        rates = [mul(term, k) for k, term in enumerate(series[0], 1)]
        first, rest = jet(lambda x, rate: deriv(x) * rate, (*primals, rates[0]), (series[0][:-1], rates[1:]), False)
        return prim.bind(*primals), [div(term, k) for k, term in enumerate([first, *rest], 1)]

    jet_rules[prim] = rule
