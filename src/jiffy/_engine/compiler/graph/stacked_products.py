"""Taking the products that a scan only adds up out of the scan.

The gradient of a weight adds a thin product at each step, which costs a pass over the weight for little arithmetic.
With the factors of every step stacked, it is one product.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from jiffy._engine.base import Shape
from jiffy._engine.compiler.graph.nodes import ArrayNode, Region
from jiffy._engine.core import Array, Params
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.products.dot import dot_general_p, matrix_sizes

MOST_TERMS, FEWEST_ELEMENTS = 48, 1024  # Of one step's product. With more terms, it is as quick where it is.
STACK_BYTES = 64 << 20  # What the stacks of one loop may take, beyond the size of the sums.


class Factors(NamedTuple):
    """A node is this product, transposed by `order`."""

    x: Array
    y: Array
    params: Params
    order: Shape

    def of_stacks(self, xs: Array, ys: Array) -> Array:
        summed, batch = ([tuple([a + 1 for a in axes]) for axes in pair] for pair in self.params["dimension_numbers"])
        numbers = ((0, *summed[0]), (0, *summed[1])), tuple(batch)
        return views.transpose(dot_general_p.bind(xs, ys, **self.params | {"dimension_numbers": numbers}), self.order)


def is_thin(x: Array, y: Array, params: Params) -> bool:
    rows, columns, terms = matrix_sizes(x, y, params["dimension_numbers"])
    return 0 < terms <= MOST_TERMS and rows * columns >= FEWEST_ELEMENTS and terms * (rows + columns) <= rows * columns


def take_out_products(
    region: Region,
    carries: list[Any],
    results: list[ArrayNode],
    known: dict[ArrayNode, Factors],
    trips: int,
    wrap: Callable[..., Any],
) -> list[tuple[int, Factors]]:
    """Leave out of `results` the products that can be added afterwards. Give each with the position of its carry."""
    uses = Counter([*results, *(x for node in region.walk() for x in node.args)])
    uses.update(x for node in region.walk() for inner in node.regions for x in inner.results)
    taken, room = [], STACK_BYTES
    for position, carry in enumerate(carries):
        terms, pending = [], [results[position]]
        while pending:
            node = pending.pop()
            if node.primitive is el.add_any and uses[node] == 1 and node.region is region:
                pending += node.args
            else:
                terms.append(node)
        products = [term for term in terms if term in known and term.aval is carry.aval]
        needed = trips * sum(x.size * x.itemsize for term in products for x in known[term][:2])
        allowed = room + carry.aval.size * carry.aval.dtype.itemsize
        if products and carry in terms and uses[carry] == 1 and needed <= allowed:
            room, total = allowed - needed, wrap(carry)
            for term in terms[::-1]:
                total = total if term is carry or term in products else el.add_any(total, wrap(term))
            results[position] = total.node
            taken += [(position, known[term]) for term in products]
    return taken
