"""A program compiled for one card, and calls of it: alone, or in step with other cards' parts of the same program."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.backends.cuda.actions import Action, Addresses, Composer, Pauses, launching
from jiffy._engine.backends.cuda.codegen.gpu_program import Program
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.launches import Launch
from jiffy._engine.backends.cuda.codegen.resident import ARENA
from jiffy._engine.backends.cuda.libraries import nccl, routines
from jiffy._engine.backends.cuda.libraries.jobs import WITH_NO_CARD, Planner
from jiffy._engine.backends.cuda.libraries.planning import libraries_of
from jiffy._engine.backends.cuda.lowering.expansions import GpuLowering
from jiffy._engine.backends.cuda.timing import Clock
from jiffy._engine.backends.interface import Executable, Memory
from jiffy._engine.base.dtypes import int32
from jiffy._engine.compiler.driver import compilation, dumper, make_schedule
from jiffy._engine.compiler.loops.reports import StepReport
from jiffy._engine.compiler.loops.schedule import Branch, Buffer, Call, Copy, Loop
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.core.concrete import ConcreteArray
from jiffy._engine.primitives.across_devices.exchanges import Exchange
from jiffy._engine.primitives.across_devices.side_by_side import side_by_side_p
from jiffy._engine.primitives.calls.callbacks import CALLBACKS

_FINISHED = object()


@compilation
def program_and_schedule(
    program: ClosedJaxpr, name: str, donated: Sequence[int] = (), planner: Planner = WITH_NO_CARD
) -> tuple[Program, Any]:
    dump = dumper(name)
    schedule = make_schedule(program, GpuLowering(GPU, planner), donated, dump)
    built = Program(schedule)
    dump("llvm.ll", built.text)
    return built, schedule


def llvm_text(program: ClosedJaxpr) -> str:
    return program_and_schedule(program, "text")[0].text()


class _Linker:
    """Turns a program's steps into actions, and gives each buffer that they name a slot in the list of addresses.

    The slots are the inputs', the outputs', the constants' and the arena's, and then those of `temporaries`.
    """

    def __init__(self, runtime: Any, built: Program, counts: Sequence[int], clock: Clock | None) -> None:
        self.runtime, self.clock = runtime, clock
        self.launcher: Any = runtime.load(text) if (text := built.text()) else None
        self.first, self.arena = {"input": 0, "output": counts[0], "constant": sum(counts[:2])}, sum(counts)
        self.temporaries: dict[Buffer, int] = {}
        self.composer = Composer(runtime, lambda: self.slot(built.workspace(int32, 1)))

    def slot(self, buffer: Any) -> int:
        if buffer is ARENA:
            return self.arena
        home = buffer.home
        if home.kind != "temporary":
            return self.first[home.kind] + home.position
        return self.temporaries.setdefault(home, self.arena + 1 + len(self.temporaries))

    def sequence(self, steps: Sequence[Any]) -> Action:
        return self.composer.sequence(list(map(self._action, steps)))

    def _action(self, step: Any) -> Action:
        if type(step) is Branch:
            return self.composer.branch(self.slot(step.chooser), list(map(self.sequence, step.branches)))
        if type(step) is Loop and step.trips is not None:
            return self.composer.counted_loop(self.sequence(step.body), step.trips)
        if type(step) is Loop:
            test, body = (list(map(self._action, steps)) for steps in (step.test, step.body))
            return self.composer.while_loop(test, self.slot(step.predicate), body)
        action = self._launch(step) if type(step) is Launch else self._copy(step) if type(step) is Copy else None
        action = action or self._call(step)
        return self.clock.timed(step, action) if self.clock and not action.largest_swap else action

    def _launch(self, step: Launch) -> Action:
        launch, slots = self.launcher(step.function, step.blocks, step.threads), list(map(self.slot, step.operands))
        return launching(lambda addresses: launch([addresses[slot] for slot in slots]))

    def _copy(self, step: Copy) -> Action:
        target, source = self.slot(step.target), self.slot(step.source)
        nbytes, runtime = step.target.nbytes, self.runtime

        def copy(addresses: Addresses) -> None:
            runtime.copy(addresses[target], addresses[source], nbytes)

        def swap(addresses: Addresses) -> None:
            addresses[target], addresses[source] = addresses[source], addresses[target]

        def record(addresses: Addresses, copies_for_swaps: bool) -> None:
            (copy if copies_for_swaps else swap)(addresses)

        return Action(swap, record, largest_swap=nbytes) if step.swap else launching(copy)

    def _call(self, call: Call) -> Action:
        slots = [self.slot(buffer) for buffer, _ in (*call.operands, *call.results)]
        if isinstance(call.primitive, Exchange) and call.params["line"].cards:
            share = partial(nccl.Share, self.runtime, nccl.Route.of(call))
            return Action(lambda addresses: iter([share([addresses[slot] for slot in slots])]))
        routine = routines.prepare(self.runtime, call)

        def run(addresses: Addresses) -> None:
            routine([addresses[slot] for slot in slots])

        def without_the_lock(addresses: Addresses) -> Pauses:
            yield partial(run, addresses)

        if call.primitive in (*CALLBACKS, side_by_side_p):  # The user's code may wait for a thread that needs the card.
            return Action(without_the_lock)
        return launching(run) if routines.can_be_recorded(call) else Action(run)


class CudaExecutable(Executable):
    def __init__(
        self, backend: Any, program: ClosedJaxpr, name: str, donated: Sequence[int] = (), clock: Clock | None = None
    ) -> None:
        self._runtime, self._clock = backend.runtime, clock
        built, schedule = program_and_schedule(program, name, donated, libraries_of(self._runtime))
        self._constants = list(map(backend.upload, schedule.constants))
        # An output that has a donated input's memory needs none of its own.
        self._sizes = [b.nbytes * (b.home is b) for b in schedule.outputs if b.kind == "output"]
        inputs, outputs = len(schedule.inputs), len(self._sizes)
        linker = _Linker(self._runtime, built, (inputs, outputs, len(self._constants)), clock)
        with self._runtime.lock:
            self._run = linker.composer.replayed(linker.sequence(built.actions)).run
        self.overwrites, self.temporary_bytes = schedule.overwritten, built.arena_bytes
        self._written = [*self.overwrites, *range(inputs, inputs + outputs)]
        self._results = list(map(linker.slot, schedule.outputs))
        self._offsets = [home.offset for home in linker.temporaries]

    def _memories(self, inputs: Sequence[Memory]) -> list[Memory]:
        allocate = self._runtime.allocate
        return [*inputs, *map(allocate, self._sizes), *self._constants, allocate(self.temporary_bytes)]

    def _call(self, memories: list[Memory]) -> Pauses:
        """Advance it under the card's lock."""
        addresses = [memory.ptr for memory in memories]
        if self._clock:
            self._clock.begin_call()
        yield from self._run(addresses + [addresses[-1] + offset for offset in self._offsets]) or ()
        ready = self._runtime.mark()
        for slot in self._written:
            memories[slot].ready = ready

    def run(self, inputs: list[Memory], donated: Iterable[ConcreteArray] = ()) -> list[Memory]:
        lock = self._runtime.lock
        with lock:
            memories = self._memories(inputs)
            for array in donated:
                array.delete()
            pause: Any = next(call := self._call(memories), _FINISHED)
        while pause is not _FINISHED:
            if pause is not None:
                pause()
            with lock:
                pause = next(call, _FINISHED)
        return [memories[slot] for slot in self._results]

    @staticmethod
    def run_together(
        parts: Sequence[Any], inputs: Sequence[Sequence[Memory]], donated: Iterable[ConcreteArray] = ()
    ) -> list[list[Memory]]:
        """One thread takes the cards in turn, and starts an exchange only when all of its members have reached it.

        So no card ever waits in NCCL for one whose work has not been queued, or has failed.
        """
        memories = []
        for part, own in zip(parts, inputs):
            with part._runtime.lock:
                memories.append(part._memories(own))
        for array in donated:
            array.delete()
        ready = deque((part._runtime.lock, part._call(own)) for part, own in zip(parts, memories))
        waiting: dict[tuple[int, ...], list[Any]] = {}
        while ready:
            lock, call = turn = ready.popleft()
            with lock:
                pause: Any = next(call, _FINISHED)
            if type(pause) is nccl.Share:
                cards = pause.route.line.cards
                waiting.setdefault(cards, []).append((pause, turn))
                if len(waiting[cards]) == len(cards):
                    shares, turns = zip(*waiting.pop(cards))
                    nccl.exchange(shares)
                    ready += turns
            elif pause is not _FINISHED:
                if pause is not None:
                    pause()
                ready.append(turn)
        if waiting:
            raise nccl.out_of_step(next(iter(waiting)))
        return [[own[slot] for slot in part._results] for part, own in zip(parts, memories)]

    def latest_call(self) -> list[StepReport]:
        assert self._clock
        return self._clock.latest_call()
