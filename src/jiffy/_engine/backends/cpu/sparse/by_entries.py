"""Loops over entries in any order, each of which is added to its row of the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from jiffy._engine.backends.cpu.sparse.routines import Memory, Routine, Value, Values
from jiffy._engine.backends.cpu.sparse.tiles import (
    LONGEST_RUN,
    Piece,
    Terms,
    added,
    each_tile,
    load_tile,
    scaled,
    store_tile,
)

GROUP = 64  # Entries whose indices are tested together: the bits of a word.
UNROLLED = 4  # Entries in a step of a loop over single numbers.

Add = Callable[[Value, Value, Value], None]  # Of an entry's weight, target and source.


class _Entries(NamedTuple):
    """Entries in any order. Their indices are arrays with a stride of 1, or the two columns of one with 2."""

    data: Memory
    targets: Memory
    sources: Memory
    stride: int
    columns: tuple[int, int]

    def after(self, count: Value | int) -> _Entries:
        step = count * self.stride
        return self._replace(data=self.data + count, targets=self.targets + step, sources=self.sources + step)

    def target(self) -> Value:
        return (self.targets + self.columns[0]).load().to("i64")

    def source(self) -> Value:
        return (self.sources + self.columns[1]).load().to("i64")

    def visit(self, add: Add) -> None:
        add(self.data.load(), self.target(), self.source())

    def _words(self, side: int, low: Value | None) -> Value:
        """The words that hold a group's targets (side 0) or sources, less `low`."""
        words = (self.targets, self.sources)[side].load(GROUP * self.stride)
        return words if low is None else words - low.to(words.element).spread(words.lanes)

    def _below(self, words: Value, side: int, limit: Value) -> Value:
        own = words.pick(range(self.columns[side], words.lanes, self.stride))
        flags = own.test("ult", limit.to(own.element).spread(own.lanes))
        return own.routine.emit(f"i{own.lanes}", 1, f"bitcast {flags} to i{own.lanes}")

    def each_fits(self, side: int, low: Value | None, span: Value) -> Value:
        """A bit for each entry of a group."""
        return self._below(self._words(side, low), side, span)

    def fit(self, how_many: Literal["all", "any"], side: int, low: Value | None, span: Value) -> Value:
        """From the extreme of each lane. That is far quicker than the bits, which take many shuffles."""
        words = self._words(side, low)
        while words.lanes > 8:
            first, second = words.pick(range(words.lanes // 2)), words.pick(range(words.lanes // 2, words.lanes))
            words = first.test("ugt" if how_many == "all" else "ult", second).select(first, second)
        bits = self._below(words, side, span)
        return bits.test("eq", -1) if how_many == "all" else bits.test("ne", 0)


class _Bounds(NamedTuple):
    """A thread takes the entries with a target among `span` rows from `low`, and a source below `limit`."""

    low: Value
    span: Value
    limit: Value
    has_every_row: Value

    def has(self, target: Value) -> Value:
        return (target - self.low).test("ult", self.span)


def _add_runs(group: _Entries, bounds: _Bounds, x: Memory, sums: Memory) -> None:
    """Sorted entries would each wait for the store before, so a run with one target is summed in a register."""
    code, zero = x.routine, x.routine.zero(x.element)

    def flush(row: Value, total: Value) -> Values:
        code.when(bounds.has(row), lambda: (sums + row).store(*added([(sums + row).load()], [total])))
        return [zero]

    def add(entry: _Entries, row: Value, total: Value) -> Values:
        target, source = entry.target(), entry.source()
        (begun,) = code.choose(target.test("eq", row), lambda: [total], lambda: flush(row, total))
        is_readable = source.test("ult", bounds.limit)
        return target, *code.choose(
            is_readable, lambda: [begun + entry.data.load() * (x + source).load()], lambda: [begun]
        )

    def several(first: Value, *state: Value) -> Values:
        entries, following = group.after(first), list(state)
        for n in range(UNROLLED):
            following = list(add(entries.after(n), *following))
        return following

    flush(*code.fold(0, GROUP, [group.target(), zero], several, UNROLLED))


def _scatter(entries: _Entries, count: Value, bounds: _Bounds, add: Add, add_runs: Callable[..., None] | None) -> None:
    """`add` each of this thread's entries, in order. Any `add_runs` takes the groups that seem sorted."""
    code, unrolled = count.routine, UNROLLED if add_runs else 1
    targets, sources = (0, bounds.low, bounds.span), (1, None, bounds.limit)

    def one_by_one(group: _Entries) -> None:
        def several(first: Value) -> None:
            for n in range(unrolled):
                group.after(first).after(n).visit(add)

        def next_wanted(bits: Value) -> Values:
            group.after(code.call("i64", "cttz.i64", str(bits), "i1 true")).visit(add)
            return [bits & bits - 1]

        def some() -> None:
            bits = group.each_fits(*targets) & group.each_fits(*sources)
            code.repeat([bits], lambda bits: bits.test("ne", 0), next_wanted)

        are_all_wanted = group.fit("all", *targets) & group.fit("all", *sources)
        code.choose(are_all_wanted, lambda: code.fold(0, GROUP, [], several, unrolled), some)

    def in_some_way(group: _Entries) -> None:
        if add_runs is None:
            return one_by_one(group)
        # The ways round differently, so only the entries may decide, and not which of them are this thread's.
        repeats = [group.after(n).target().test("eq", group.after(n + 1).target()) for n in (0, 2, 4)]
        code.choose(repeats[0] | repeats[1] | repeats[2], lambda: add_runs(group, bounds), lambda: one_by_one(group))

    def whole(start: Value) -> None:
        group, is_alone = entries.after(start), bounds.has_every_row
        (is_wanted,) = code.choose(is_alone, lambda: [is_alone], lambda: [group.fit("any", *targets)])
        code.when(is_wanted, lambda: in_some_way(group))

    def single(number: Value) -> None:
        entry = entries.after(number)
        code.when(bounds.has(entry.target()) & entry.source().test("ult", bounds.limit), lambda: entry.visit(add))

    grouped = count.at_least(code.integer(0)) & -GROUP
    code.fold(0, grouped, [], whole, GROUP)
    code.fold(grouped, count, [], single)


def _scatter_rows(terms: Terms, walk: Callable[[Add], None], x: Memory, tables: Sequence[Memory], rows: Values) -> None:
    """With `counts_runs`, each full run of a row's terms moves on to a wide table, which is otherwise untouched."""
    code, width, sums = x.routine, terms.width, tables[0]

    def spill(row: Value, is_first: Value, column: Value | int, pieces: Sequence[Piece]) -> None:
        narrow, wide = (table + row * width + column for table in tables[:2])
        before = [is_first.select(code.zero(x.element, x.lanes), x) for x in load_tile(wide, pieces)]
        store_tile(wide, pieces, added(before, load_tile(narrow, pieces)))
        store_tile(narrow, pieces, [code.zero(terms.element, lanes) for _, lanes in pieces])

    def add(weight: Value, target: Value, source: Value) -> None:
        def tile(column: Value | int, pieces: Sequence[Piece]) -> None:
            place = sums + target * width + column
            store_tile(
                place, pieces, added(load_tile(place, pieces), scaled(weight, x + source * width + column, pieces))
            )

        each_tile(code, terms, tile)
        if terms.counts_runs:
            counter = tables[2] + target
            counter.store(count := counter.load() + 1)
            with code.seldom((count & LONGEST_RUN - 1).test("eq", 0)):
                each_tile(code, terms, lambda *tile: spill(target, count.test("eq", LONGEST_RUN), *tile))
                counter.store(code.integer(LONGEST_RUN).to("i32"))

    def finish(row: Value) -> None:
        def tile(column: Value | int, pieces: Sequence[Piece]) -> None:
            narrow, wide = (table + row * width + column for table in tables[:2])
            store_tile(narrow, pieces, added(load_tile(wide, pieces), load_tile(narrow, pieces)))

        with code.seldom((tables[2] + row).load().test("sge", LONGEST_RUN)):
            each_tile(code, terms, tile)

    if terms.counts_runs:
        (tables[2] + rows[0]).clear(rows[1] - rows[0])
    walk(add)
    if terms.counts_runs:
        code.fold(rows[0], rows[1], [], finish)


def scattering(terms: Terms, stride: int, columns: tuple[int, int]) -> Routine:
    """Entries in any order times a dense matrix. Each chunk of the entries has a table, and a step is a row of one.

    A thread reads all the indices of its chunk, a vector at a time, and takes the entries that land in its own rows.
    """
    code, width = Routine(), terms.width
    operands = code.arrays(terms.element, terms.element, terms.index_type, terms.index_type)
    results = code.arrays(*(("float", "double", "i32") if terms.counts_runs else (terms.total,)))
    rows, limit, count, chunks, chunk_size, *strides = code.sizes(5 + len(operands))

    def table(number: Value, low: Value, high: Value) -> None:
        item = number // chunks
        data, x, targets, sources = [array + item * step for array, step in zip(operands, strides)]
        tables = [array + number * rows * size for array, size in zip(results, (width, width, 1))]
        entries, first = _Entries(data, targets, sources, stride, columns), (number - item * chunks) * chunk_size
        add_runs = partial(_add_runs, x=x, sums=tables[0]) if width == 1 else None
        bounds = _Bounds(low, high - low, limit, (high - low).test("eq", rows))
        own = entries.after(first), (count - first).at_most(chunk_size), bounds
        (tables[0] + low * width).clear((high - low) * width)
        _scatter_rows(terms, lambda add: _scatter(*own, add, add_runs), x, tables, (low, high))

    code.each_item(rows, table)
    return code
