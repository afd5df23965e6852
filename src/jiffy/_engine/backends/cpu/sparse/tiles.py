"""The rows of a product's dense operand, as tiles of vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.backends.cpu.sparse.routines import Memory, Routine, Value, Values

LONGEST_RUN = 64  # Of terms that are added up in float32. A power of two.
TILE_VECTORS = 8  # The sums that stay in registers at once.

Piece = tuple[int, int]  # The first column of a vector within its tile, and its lanes.


class Terms(NamedTuple):
    """What a product's code depends on."""

    element: str
    index_type: str
    width: int  # Of the dense operand.
    lanes: int

    @property
    def total(self) -> str:
        return "double" if self.element == "float" else self.element

    @property
    def counts_runs(self) -> bool:
        """Whether scattered sums are kept narrow, as a table of wide rows would double the traffic."""
        return self.element == "float" and self.width > 1


def each_tile(code: Routine, terms: Terms, body: Callable[[Value | int, Sequence[Piece]], Any]) -> None:
    """Cover the columns. `body` takes the first column of a tile, and its pieces."""

    def pieces(count: int) -> list[Piece]:
        sizes = [terms.lanes] * (count // terms.lanes)
        sizes += [1 << bit for bit in reversed(range(terms.lanes.bit_length())) if count % terms.lanes >> bit & 1]
        return [(sum(sizes[:n]), size) for n, size in enumerate(sizes)]

    tile = TILE_VECTORS * terms.lanes
    looped = (terms.width - 1) // tile * tile
    if looped:
        code.fold(0, looped, [], lambda column: body(column, pieces(tile)), tile)
    body(looped, pieces(terms.width - looped))


def scaled(weight: Value, row: Memory, pieces: Sequence[Piece]) -> list[Value]:
    return [weight.spread(lanes) * (row + first).load(lanes) for first, lanes in pieces]


def added(sums: Values, terms: Values) -> list[Value]:
    return [total + term.to(total.element) for total, term in zip(sums, terms)]


def load_tile(row: Memory, pieces: Sequence[Piece]) -> list[Value]:
    return [(row + first).load(lanes) for first, lanes in pieces]


def store_tile(row: Memory, pieces: Sequence[Piece], values: Values) -> None:
    for (first, _), value in zip(pieces, values):
        (row + first).store(value.to(row.element))
