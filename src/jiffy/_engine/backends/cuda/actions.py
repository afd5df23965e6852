"""The host's side of a program's sequences, loops and branches.

Every action takes the list of the buffers' addresses, which swaps change. The pool hands out the same addresses call
after call, so a run of launches is recorded as a CUDA graph the second time that it meets the same ones, and replayed
after. Loops and branches that need the host only to read a flag go into the graph too, as conditional nodes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import BoundedCache

LARGEST_GRAPH = 1024  # Launches. A counted loop is written out up to this many.
LOOP_GRAPH = 64  # A longer loop is replayed in pieces of about this many.
GRAPHS_KEPT = 16  # For one run of launches.
MOST_FAILURES = 2  # Of recording one.
# A shorter `while` loop would not repay its graph. Two or three buffers that take turns are back in place by then, so
# the next call can use the graph from its first step.
STEPS_BEFORE_RECORDING = 6
# A graph's addresses cannot depend on what the card decides, so under a condition a swap is a copy. Copying more than
# this would take longer than waiting for the host.
MOST_COPIED_BYTES = 8 << 20
MOST_PHASES = 12  # The steps after which a loop's swaps must have put every buffer back.

Addresses = list[int]
Pauses = Iterator[Any]


class Action(NamedTuple):
    """`run` queues the work. Unless the action `is_straight` it may give an iterator, which must be run to its end.

    That pauses before each wait, to let other cards and threads queue their work, and gives anything that cannot be
    done under one card's lock. `record(addresses, copies_for_swaps)` queues the work in a graph, if it can be in one.
    """

    run: Callable[[Addresses], Pauses | None]
    record: Callable[[Addresses, bool], None] | None = None
    launches: int = 0
    has_conditions: bool = False
    largest_swap: int = 0

    @property
    def is_straight(self) -> bool:
        return self.record is not None and not self.has_conditions


def launching(run: Callable[[Addresses], None], launches: int = 1) -> Action:
    """For a function that only queues work."""
    return Action(run, lambda addresses, _: run(addresses), launches)


def _in_turn(actions: Sequence[Action], times: int = 1) -> Action:
    runs, records = [action.run for action in actions], [action.record for action in actions if action.record]

    def run(addresses: Addresses) -> None:
        for _ in range(times):
            for each in runs:
                each(addresses)

    def run_with_pauses(addresses: Addresses) -> Pauses:
        for step in range(times):
            if step:
                yield None
            for each in runs:
                yield from each(addresses) or ()

    def record(addresses: Addresses, copies_for_swaps: bool) -> None:
        for _ in range(times):
            for each in records:
                each(addresses, copies_for_swaps)

    if len(records) < len(runs):
        return Action(run_with_pauses)
    has_conditions = any(action.has_conditions for action in actions)
    return Action(
        run_with_pauses if has_conditions else run,
        record,
        times * sum(action.launches for action in actions),
        has_conditions,
        max((action.largest_swap for action in actions), default=0),
    )


class _Recordings:
    """A graph for each list of addresses. `record` takes a copy of that, and gives what it is left as."""

    def __init__(self, graphs: Any, record: Callable[[Addresses], Any], has_conditions: bool) -> None:
        self.graphs, self.record, self.has_conditions, self.failures = graphs, record, has_conditions, 0
        self.kept: BoundedCache[tuple[int, ...], Any] = BoundedCache(GRAPHS_KEPT)

    def launch(self, key: tuple[int, ...]) -> Any:
        """Gives what `record` gave, or None if there is no graph."""
        if (found := self.kept.get(key)) is None:
            if self.failures >= MOST_FAILURES or not self.graphs.may_record():
                return None
            outcome: list[Any] = []
            replay = self.graphs.record(lambda: outcome.append(self.record(list(key))), self.has_conditions)
            if replay is None:
                self.failures += 1
                return None
            self.kept.pop(key, None)
            found = self.kept.add(key, (replay, outcome[0]))
        found[0]()
        return found[1]


class Composer:
    """`spare_word` gives the slot of an int32 that nothing else uses."""

    def __init__(self, runtime: Any, spare_word: Callable[[], int]) -> None:
        self.runtime, self.graphs, self.spare_word = runtime, runtime.graphs, spare_word

    def replayed(self, action: Action) -> Action:
        if (record := action.record) is None or action.launches < 2:
            return Action(action.run)

        def recorded(addresses: Addresses) -> Addresses:
            record(addresses, False)
            return addresses

        recordings, directly = _Recordings(self.graphs, recorded, action.has_conditions), action.run

        def run(addresses: Addresses) -> Pauses | None:
            if (key := tuple(addresses)) not in recordings.kept:
                recordings.kept.add(key, None)
            elif (after := recordings.launch(key)) is not None:
                addresses[:] = after
                return None
            return directly(addresses)

        return Action(run)

    def sequence(self, actions: Sequence[Action]) -> Action:
        """Where the whole is not in a graph, its longest parts that can be are."""
        whole = _in_turn(actions)
        if whole.is_straight:
            return whole
        parts: list[Action] = []
        can_join = attrgetter("is_straight" if whole.record else "record")
        for joins, group in itertools.groupby(actions, lambda action: bool(can_join(action))):
            members = list(group)
            parts += [self.replayed(self.sequence(members))] if joins else members
        return whole._replace(run=_in_turn(parts).run)

    def counted_loop(self, body: Action, trips: int) -> Action:
        whole = _in_turn([body], trips)
        is_short = whole.launches <= LARGEST_GRAPH
        if body.record is None or not body.launches or (is_short and whole.is_straight):
            return whole
        together = 2 * max(1, LOOP_GRAPH // body.launches)  # Even, so that swapped buffers are back in place.
        together = 2 if body.has_conditions else together  # Until there is a graph, the host waits at each step.
        pieces, rest = divmod(trips, together)
        most = _in_turn([self.replayed(_in_turn([body], together))], pieces)
        run = _in_turn([most, self.replayed(_in_turn([body], rest))]).run
        return whole._replace(run=run) if is_short else Action(run)

    def _read(self, address: int, dtype: Any) -> int:
        return self.runtime.download(np.empty((), dtype), address).item()

    def branch(self, chooser: int, branches: Sequence[Action]) -> Action:
        runs, any_one = [self.replayed(each).run for each in branches], _in_turn(branches)

        def run(addresses: Addresses) -> Pauses:
            yield None
            yield from runs[self._read(addresses[chooser], np.int32)](addresses) or ()

        if not self._can_be_conditional(any_one) or any_one.largest_swap > MOST_COPIED_BYTES:
            return Action(run)
        records = {n: b.record for n, b in enumerate(branches) if b.record and (b.launches or b.largest_swap)}

        def record(addresses: Addresses, _: bool) -> None:
            bodies = {n: partial(each, list(addresses), True) for n, each in records.items()}
            self.graphs.switch(addresses[chooser], bodies)

        return Action(run, record, any_one.launches + 2 * len(records), True)

    def _can_be_conditional(self, action: Action) -> bool:
        return action.record is not None and self.graphs.has_conditions

    def while_loop(self, test: Sequence[Action], flag: int, body: Sequence[Action]) -> Action:
        first_test, step = self.sequence(test), self.sequence([*body, *test])
        begin, replay_step = self.replayed(first_test).run, self.replayed(step).run
        record_test, record_step = first_test.record, step.record
        is_copied, rest, word = step.largest_swap <= MOST_COPIED_BYTES, None, 0

        def record_rest(addresses: Addresses) -> list[Addresses]:
            assert record_step
            self.graphs.repeat_while(addresses[flag], partial(record_step, list(addresses), True))
            return [addresses]

        def record(addresses: Addresses, copies_for_swaps: bool) -> None:
            assert record_test
            record_test(addresses, copies_for_swaps)
            record_rest(addresses)

        if self._can_be_conditional(step):
            word = 0 if is_copied else self.spare_word()
            rest = _Recordings(
                self.graphs, record_rest if is_copied else partial(self._in_phases, step, flag, word), True
            )

        def run(addresses: Addresses) -> Pauses:
            yield from begin(addresses) or ()
            for count in itertools.count():
                is_early = count < STEPS_BEFORE_RECORDING
                if rest and (count == STEPS_BEFORE_RECORDING or (is_early and tuple(addresses) in rest.kept)):
                    if phases := rest.launch(tuple(addresses)):
                        break
                yield None
                if not self._read(addresses[flag], np.uint8):
                    return
                yield from (step.run if rest and is_early else replay_step)(addresses) or ()
            if len(phases) > 1:
                yield None
                addresses[:] = phases[self._read(addresses[word], np.int32)]

        if rest is None or not is_copied:
            return Action(run)
        return Action(run, record, first_test.launches + step.launches + 3, True)

    def _in_phases(self, step: Action, flag: int, word: int, start: Addresses) -> list[Addresses]:
        """Record a loop whose round is as many steps as bring its buffers back to their places.

        Gives the addresses before each of those steps. The graph leaves in `word` which of them it stopped at.
        """
        phases = [start]

        def next_step() -> None:
            assert step.record
            step.record(addresses := list(phases[-1]), False)
            self.graphs.note(start[word], 0 if addresses == start else len(phases))
            if addresses != start:
                if len(phases) == MOST_PHASES:
                    raise RuntimeError(f"A loop's buffers are not back in place after {MOST_PHASES} steps.")
                phases.append(addresses)
                self.graphs.only_if(start[flag], next_step)

        self.graphs.note(start[word], 0)
        self.graphs.repeat_while(start[flag], next_step)
        return phases
