"""Truncated power series, whose terms are worked out when they are asked for. Term k is the kth derivative over k!.

Products and quotients have their own recurrences. Any other y = f(x) gets its terms from f's forward derivative: run on
the series x and x', that rule gives the series y', whose term k - 1 is k times term k of y. That needs only earlier
terms of what the rule computes, such as y itself for an exponential. Equal operations share one series, so sine and
cosine feed each other, and the usual recurrences appear without being written: Griewank and Walther, "Evaluating
Derivatives", chapter 13.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any

from jiffy._engine.base import dtypes, here
from jiffy._engine.core import Array, ConcreteArray, Params, Primitive, as_array, state
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.tracing import Trace, Tracer, Zero, concrete_value, use_trace
from jiffy._engine.primitives.basic.elementwise import add, div, mul, neg
from jiffy._engine.primitives.basic.families import zero_tangent, zeros
from jiffy._engine.primitives.calls.control import checkpoint_p, custom_jvp_call_p, custom_lin_p, jit_p
from jiffy._engine.primitives.calls.subfuns import as_function
from jiffy._engine.primitives.products.convolution import conv_general_dilated_p
from jiffy._engine.primitives.products.dot import dot_general_p
from jiffy._engine.transforms.editing import bind_on
from jiffy.experimental.jet._terms import Terms, as_terms, zero_series

Term = Array | None  # None is zero.

# Rules that give all the terms at once: `(order, primals, terms, **params)` to the results and their terms, as lists.
whole_rules: dict[Primitive, Callable[..., tuple[list[Array], list[Terms]]]] = {}
jet_rules: dict[Primitive, Callable[..., Any]] = {}  # The same from libraries, in JAX's form.

_PRODUCTS = (mul, dot_general_p, conv_general_dilated_p)
_ages = itertools.count()


class JetTracer(Tracer):
    """A series. `source` adds terms to `known`. A complete series has none."""

    __slots__ = ("known", "source")

    def __init__(self, trace: JetTrace, known: list[Any], source: _Step | _Slope | None = None) -> None:
        self._trace, self.aval, self.known, self.source = trace, known[0].aval, known, source

    def term(self, k: int) -> Term:
        if k >= len(self.known):
            assert self.source is not None
            self.source.extend(k)
        return self.known[k]

    def to_concrete_value(self) -> ConcreteArray | None:
        return concrete_value(self.known[0])


class _OnlyReverseMode(Exception):
    """The rule that is running is that of a custom_vjp."""


def _total(terms: Iterable[Term]) -> Term:
    present = [term for term in terms if term is not None]
    return reduce(add, present) if present else None


class _Slope:
    """Makes x' from x."""

    def __init__(self, x: JetTracer) -> None:
        self.x, first = x, x.term(1)
        self.result = JetTracer(x._trace, [zeros(x.aval) if first is None else first], self)

    def extend(self, order: int) -> None:
        for k in range(len(self.result.known), order + 1):
            term = self.x.term(k + 1)
            self.result.known.append(None if term is None else mul(term, k + 1))


class _Step:
    """One operation on series. Its methods run under the parent trace."""

    def __init__(
        self, trace: JetTrace, primitive: Primitive, operands: Sequence[Any], params: Params, order: int
    ) -> None:
        """`order` terms are known to be wanted."""
        self.trace, self.primitive, self.operands, self.params = trace, primitive, operands, params
        self.primals, self.age, self.order = [trace.term(x, 0) for x in operands], next(_ages), 0
        self.is_whole = primitive in jet_rules or primitive in whole_rules
        self.next_terms: Callable[[int], Sequence[Term]] | None = None
        if self.is_whole and order:
            values, series = self._all_at_once(order)
        else:
            values = self._listed(trace.parent.process(primitive, self.primals, params))
        self.results: list[Any] = [JetTracer(trace, [y], self) if dtypes.kind(y.dtype) in "fc" else y for y in values]
        if self.is_whole and order:
            self._take_all(series, order)

    def _listed(self, result: Any) -> list[Any]:
        return list(result) if self.primitive.multiple_results else [result]

    def _all_at_once(self, order: int) -> tuple[list[Array], list[Terms]]:
        series = [self.trace.terms(x, order) for x in self.operands]
        if self.primitive not in jet_rules:
            return whole_rules[self.primitive](order, self.primals, series, **self.params)
        given = [terms or [zeros(x.aval)] * order for x, terms in zip(self.operands, series)]
        result, found = jet_rules[self.primitive](tuple(self.primals), tuple(given), **self.params)
        values = list(map(as_array, self._listed(result)))
        found = [found] * len(values) if found is zero_series else self._listed(found)
        return values, [as_terms(y, terms, order) for y, terms in zip(values, found, strict=True)]

    def _take_all(self, series: Sequence[Sequence[Term] | None], order: int) -> None:
        for y, terms in zip(self.results, series):
            if self.trace.owns(y):
                y.known[1:] = terms or [None] * order
        self.order = order

    def extend(self, order: int) -> None:
        if self.is_whole:
            return self._take_all(self._all_at_once(order)[1], order)
        self.next_terms = self.next_terms or self._recurrence()
        while self.order < order:
            for y, term in zip(self.results, self.next_terms(self.order + 1)):
                if self.trace.owns(y):
                    y.known.append(term)
            self.order += 1

    def _convolved(self, product: Primitive, x: Any, y: Any, first: int, k: int) -> Term:
        pairs = [(self.trace.term(x, j), self.trace.term(y, k - j)) for j in range(first, k + 1)]
        params = self.params if product is self.primitive else {}
        return _total([product.bind(a, b, **params) for a, b in pairs if a is not None and b is not None])

    def _of_product(self, k: int) -> list[Term]:
        x, y = self.operands
        return [self._convolved(self.primitive, x, y, 0, k)]

    def _of_quotient(self, k: int) -> list[Term]:
        x, y = self.operands
        excess = self._convolved(mul, y, self.results[0], 1, k)
        top = _total([self.trace.term(x, k), None if excess is None else neg(excess)])
        return [None if top is None else div(top, self.primals[1])]

    def _with_constant_slope(self, k: int) -> list[Term]:
        terms = [self.trace.term(x, k) for x in self.operands]
        if all(term is None for term in terms):
            return [None] * len(self.results)
        assert self.primitive.jvp is not None
        tangents = [zero_tangent(x) if term is None else term for x, term in zip(self.operands, terms)]
        found = self._listed(self.primitive.jvp(self.primals, tangents, **self.params)[1])
        return [None if type(term) is Zero else as_array(term) for term in found]

    def _recurrence(self) -> Callable[[int], Sequence[Term]]:
        trace, primitive = self.trace, self.primitive
        if primitive in _PRODUCTS or primitive is div:
            return self._of_quotient if primitive is div else self._of_product
        if primitive.jvp is None:
            raise NotImplementedError(f"{here()}: the primitive {primitive.name!r} has no derivative or jet rule.")
        slopes = [trace.slope(x) if trace.owns(x) else zero_tangent(x) for x in self.operands]
        try:
            with use_trace(trace):
                tangents = self._listed(primitive.jvp(list(self.operands), slopes, **self.params)[1])
        except _OnlyReverseMode:
            if primitive is not custom_jvp_call_p:
                raise TypeError(f"{here()}: the derivative of {primitive.name!r} is for reverse mode only.") from None
            with use_trace(trace):
                values = as_function(self.params["call_jaxpr"])(*self.operands)
            body, _ = self._behind(values, [])
            return lambda k: self._read(body, values, k)
        tangents = [t if type(t) is Zero else as_array(t) for t in tangents]
        steps, is_constant = self._behind(tangents, slopes)

        def integrated(k: int) -> list[Term]:
            if is_constant and k > 1:
                return self._with_constant_slope(k)
            return [term if term is None or k == 1 else div(term, k) for term in self._read(steps, tangents, k - 1)]

        return integrated

    def _behind(self, values: Sequence[Any], slopes: Sequence[Any]) -> tuple[list[_Step], bool]:
        """The steps that lead to these values, oldest first, and whether they start from no series but `slopes`."""
        operands, ends = set(map(id, self.operands)), set(map(id, slopes))
        steps: set[_Step] = set()
        waiting, only_slopes = list(values), True
        while waiting:
            x = waiting.pop()
            if not self.trace.owns(x) or x.source in steps:
                continue
            if id(x) in operands or type(x.source) is not _Step:
                only_slopes &= id(x) in ends and id(x) not in operands
            else:
                steps.add(x.source)
                waiting += x.source.operands
        return sorted(steps, key=lambda step: step.age), only_slopes

    def _read(self, steps: Sequence[_Step], values: Sequence[Any], k: int) -> list[Term]:
        for step in steps:  # In order, so that a long rule needs no deep recursion.
            if step.order < k and any(map(self.trace.owns, step.results)):
                step.extend(k)
        return [None if type(x) is Zero else self.trace.term(x, k) for x in values]


def _identity(x: Any) -> Hashable:
    """Rules make their scalars anew each time."""
    return (x.aval, x._value.tobytes()) if type(x) is ConcreteArray and not x.ndim else id(x)


class JetTrace(Trace):
    """It completes each of the user's operations at once. Meanwhile `shared` has those that derivative rules add."""

    __slots__ = ("order", "shared")

    def __init__(self, order: int) -> None:
        self.parent, self.order = state.trace, order
        self.shared: dict[Hashable, Any] | None = None

    def owns(self, x: Any) -> bool:
        return type(x) is JetTracer and x._trace is self

    def term(self, x: Any, k: int) -> Any:
        return x.term(k) if self.owns(x) else None if k else x

    def terms(self, x: Any, order: int) -> Terms:
        found = [self.term(x, k) for k in range(1, order + 1)]
        return None if all(t is None for t in found) else [zeros(x.aval) if t is None else t for t in found]

    def join(self, primal: Array, terms: Sequence[Term] | None) -> Array:
        return JetTracer(self, [primal, *terms]) if terms and any(t is not None for t in terms) else primal

    def slope(self, x: JetTracer) -> JetTracer:
        assert self.shared is not None
        if id(x) not in self.shared:
            self.shared[id(x)] = _Slope(x).result
        return self.shared[id(x)]

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        varies = any(map(self.owns, args))
        if varies and primitive in (jit_p, checkpoint_p):
            return call(params["jaxpr"], *args)
        if self.shared is not None:
            return self._in_a_rule(primitive, args, params, varies, 0)
        if not varies:
            return bind_on(self.parent, primitive, args, params)
        self.shared = {}
        try:
            found = self._in_a_rule(primitive, args, params, True, self.order)
            with use_trace(self.parent):
                results = list(map(self._completed, found if primitive.multiple_results else [found]))
        finally:
            self.shared = None
        return results if primitive.multiple_results else results[0]

    def _completed(self, y: Any) -> Array:
        return self.join(y.known[0], [y.term(k) for k in range(1, self.order + 1)]) if self.owns(y) else y

    def _in_a_rule(self, primitive: Primitive, args: Sequence[Any], params: Params, varies: bool, order: int) -> Any:
        if primitive is custom_lin_p and not order:
            raise _OnlyReverseMode
        assert self.shared is not None
        key = object() if primitive.effects_on(args, params) else (primitive, *map(_identity, args), *params.items())
        try:
            if key in self.shared:
                return self.shared[key][0]
        except TypeError:  # A library's parameter holds something that has no hash.
            key = object()
        with use_trace(self.parent):
            if varies:
                results = _Step(self, primitive, args, params, order).results
                result = list(results) if primitive.multiple_results else results[0]
            else:
                result = self.parent.process(primitive, args, params)
        self.shared[key] = result, args  # The key has their ids.
        return result


def jet_flat(
    function: Callable[..., Sequence[Any]], primals: Sequence[Array], series: Sequence[Terms], order: int
) -> tuple[list[Array], list[Terms]]:
    """Push series through a function from arrays to a list of arrays."""
    trace = JetTrace(order)
    with use_trace(trace):
        results = list(map(as_array, function(*map(trace.join, primals, series))))
    return [trace.term(y, 0) for y in results], [trace.terms(y, order) for y in results]
