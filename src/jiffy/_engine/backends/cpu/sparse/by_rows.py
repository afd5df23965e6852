"""Loops over compressed rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jiffy._engine.backends.cpu.sparse.routines import Routine, Value, Values
from jiffy._engine.backends.cpu.sparse.tiles import (
    LONGEST_RUN,
    Piece,
    Terms,
    added,
    each_tile,
    scaled,
    store_tile,
)

CHAINS = 4  # Separate sums within a run of single numbers, so that no addition waits for the one before it.
ROWS_AT_ONCE = 16  # Written by one store. Most rows are no longer, which makes the loop's end easy to predict.
NUMBERING_BLOCK = 1 << 14


def gathering(terms: Terms) -> Routine:
    """A matrix of compressed rows times a dense one. A step is a row of the result."""
    code, width = Routine(), terms.width
    *operands, result = code.arrays(terms.element, terms.element, terms.index_type, terms.index_type, terms.element)
    rows, columns, count, *strides = code.sizes(3 + len(operands))

    def item(number: Value, low: Value, high: Value) -> None:
        data, x, indices, starts = [array + number * stride for array, stride in zip(operands, strides)]
        out = result + number * rows * width

        def start_of(row: Value) -> Value:
            start = (starts + row).load().to("i64")
            return start.test("ult", count).select(start, count)

        def adding(column: Value | int, pieces: Sequence[Piece]) -> Callable[..., Values]:
            def add(entry: Value, *sums: Value) -> Values:
                source = (indices + entry).load().to("i64")
                return code.choose(
                    source.test("ult", columns),
                    lambda: added(sums, scaled((data + entry).load(), x + column + source * width, pieces)),
                    lambda: sums,
                )

            return add

        def run(first: Value, last: Value, column: Value | int, pieces: Sequence[Piece]) -> Values:
            zeros = [code.zero(terms.element, lanes) for _, lanes in pieces]
            return code.fold(first, last, zeros, adding(column, pieces))

        def runs(first: Value, last: Value, column: Value | int, pieces: Sequence[Piece]) -> Values:
            def add_several(entry: Value, *chains: Value) -> Values:
                return [adding(column, pieces)(entry + n, chain)[0] for n, chain in enumerate(chains)]

            def add_run(start: Value, *totals: Value) -> Values:
                if width > 1:
                    return added(totals, run(start, start + LONGEST_RUN, column, pieces))
                chains = code.fold(start, start + LONGEST_RUN, [code.zero(terms.element)] * CHAINS, add_several, CHAINS)
                return added(totals, [sum(chains[1:], chains[0])])

            rest = last - ((last - first).at_least(code.integer(0)) & LONGEST_RUN - 1)
            totals = [code.zero(terms.total, lanes) for _, lanes in pieces]
            return added(code.fold(first, rest, totals, add_run, LONGEST_RUN), run(rest, last, column, pieces))

        def one_row(row: Value, first: Value) -> Values:
            def fill(total: Callable[..., Values], last: Value) -> Values:
                place = out + row * width
                each_tile(
                    code, terms, lambda at, pieces: store_tile(place + at, pieces, total(first, last, at, pieces))
                )
                return [last]

            last = (starts + row + 1).load().to("i64")
            is_short = (last - first).test("ult", LONGEST_RUN) & last.test("ule", count)
            return code.choose(is_short, lambda: fill(run, last), lambda: fill(runs, start_of(row + 1)))

        code.fold(low, high, [start_of(low)], one_row)

    code.each_item(rows, item)
    return code


def numbering(index: str) -> Routine:
    """The row of each entry, from where each row starts. A step is a block of entries."""
    code = Routine()
    all_starts, result = code.arrays(index, index)
    rows, count, blocks = code.sizes(3)

    def block(item: Value, number: Value) -> None:
        starts, out, first = all_starts + item * (rows + 1), result + item * count, number * NUMBERING_BLOCK
        last = (first + NUMBERING_BLOCK).at_most(count)

        def halve(low: Value, high: Value) -> Values:
            middle = (low + high) // 2
            is_before = (starts + middle).load().to("i64").test("sle", first)
            return [is_before.select(middle + 1, low), is_before.select(high, middle)]

        def fill(entry: Value, following: Value) -> Values:
            """Up to the start of the `following` row. A store may run on, since later rows overwrite it."""
            stop = code.choose(
                following.test("sle", rows),
                lambda: [(starts + following).load().to("i64").at_most(last)],
                lambda: [last],
            )[0]
            row = following.test("eq", 0).select(rows, following - 1).to(index)

            def write(place: Value, lanes: int) -> Values:
                (out + place).store(row.spread(lanes))
                return [place + lanes]

            def advance(place: Value) -> Values:
                has_room = (last - place).test("sge", ROWS_AT_ONCE)
                return code.choose(has_room, lambda: write(place, ROWS_AT_ONCE), lambda: write(place, 1))

            code.repeat(advance(entry), lambda place: place.test("slt", stop), advance)
            return [stop.at_least(entry), following + 1]

        following, _ = code.repeat([code.integer(0), rows + 1], lambda low, high: low.test("slt", high), halve)
        code.repeat([first, following], lambda entry, _: entry.test("slt", last), fill)

    code.each_item(blocks, lambda item, low, high: code.fold(low, high, [], lambda number: block(item, number)))
    return code
