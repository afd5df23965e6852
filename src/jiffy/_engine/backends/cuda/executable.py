"""A program compiled for the GPU, and the host's side of running it.

Every action takes the list of the buffers' addresses. The pool hands out the same addresses call after call, so a
straight run of launches is recorded as a CUDA graph the second time that it meets the same ones, and replayed after.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.backends.cuda.codegen.gpu_program import Program
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.launches import Launch
from jiffy._engine.backends.cuda.codegen.resident import ARENA
from jiffy._engine.backends.cuda.libraries import routines
from jiffy._engine.backends.cuda.lowering.expansions import GpuLowering
from jiffy._engine.backends.cuda.lowering.products import gemm_p
from jiffy._engine.backends.interface import Executable, Memory
from jiffy._engine.base import BoundedCache
from jiffy._engine.compiler.driver import compilation, dumper, make_schedule
from jiffy._engine.compiler.loops.schedule import Branch, Buffer, Call, Copy, Loop
from jiffy._engine.core import ClosedJaxpr
from jiffy._engine.core.concrete import ConcreteArray

LARGEST_GRAPH = 1024  # Launches. A counted loop is written out up to this many.
LOOP_GRAPH = 64  # A longer loop is replayed in pieces of about this many.
GRAPHS_KEPT = 16  # For one run of launches.

Addresses = list[int]


class HostAction(NamedTuple):
    """`launches` is how many operations it queues, or None if it needs the host and so cannot be in a graph."""

    run: Callable[[Addresses], None]
    launches: int | None


def _in_turn(actions: Sequence[HostAction], times: int = 1) -> HostAction:
    runs, counts = [action.run for action in actions], [action.launches for action in actions]

    def run(addresses: Addresses) -> None:
        for _ in range(times):
            for each in runs:
                each(addresses)

    return HostAction(run, None if None in counts else times * sum(filter(None, counts)))


class _Replayed:
    def __init__(self, runtime: Any, run: Callable[[Addresses], None]) -> None:
        self.runtime, self.run = runtime, run
        self.graphs: BoundedCache[tuple[int, ...], Any] = BoundedCache(GRAPHS_KEPT)

    def __call__(self, addresses: Addresses) -> None:
        key = tuple(addresses)
        if key not in self.graphs:
            self.graphs.add(key, None)
            self.run(addresses)
            return
        if self.graphs[key] is None:
            after = list(addresses)  # Swaps change them.
            self.graphs[key] = self.runtime.capture(partial(self.run, after)), after
        replay, addresses[:] = self.graphs[key]
        replay()


@compilation
def program_and_schedule(program: ClosedJaxpr, name: str) -> tuple[Program, Any]:
    dump = dumper(name)
    schedule = make_schedule(program, GpuLowering(GPU), (), dump)
    built = Program(schedule)
    dump("llvm.ll", built.text)
    return built, schedule


def llvm_text(program: ClosedJaxpr) -> str:
    return program_and_schedule(program, "text")[0].text()


class CudaExecutable(Executable):
    def __init__(self, backend: Any, program: ClosedJaxpr, name: str) -> None:
        self._runtime = backend.runtime
        built, schedule = program_and_schedule(program, name)
        self.text, self.temporary_bytes = built.text(), built.arena_bytes
        self._functions: Any = self._runtime.load(self.text) if self.text else None
        self._constants = list(map(backend.upload, schedule.constants))
        self._sizes = [buffer.nbytes for buffer in schedule.outputs if buffer.kind == "output"]
        inputs, outputs = len(schedule.inputs), len(self._sizes)
        self._first = {"input": 0, "output": inputs, "constant": inputs + outputs}
        self._arena_slot = inputs + outputs + len(self._constants)
        self._offsets: dict[Buffer, int] = {}  # The temporaries that the host knows of, and their slots.
        self._results = list(map(self._slot, schedule.outputs))
        self._run = self._replayed(self._sequence(built.actions)).run
        self._temporaries = [home.offset for home in self._offsets]

    def _slot(self, buffer: Any) -> int:
        if buffer is ARENA:
            return self._arena_slot
        home = buffer.home
        if home.kind != "temporary":
            return self._first[home.kind] + home.position
        return self._offsets.setdefault(home, self._arena_slot + 1 + len(self._offsets))

    def _replayed(self, action: HostAction) -> HostAction:
        return HostAction(_Replayed(self._runtime, action.run), None) if (action.launches or 0) > 1 else action

    def _sequence(self, steps: Sequence[Any]) -> HostAction:
        actions = list(map(self._action, steps))
        if all(action.launches is not None for action in actions):
            return _in_turn(actions)
        parts: list[HostAction] = []
        straight: list[HostAction] = []
        for action in actions:
            if action.launches is None:
                parts, straight = [*parts, self._replayed(_in_turn(straight)), action], []
            else:
                straight.append(action)
        return _in_turn([*parts, self._replayed(_in_turn(straight))])

    def _action(self, step: Any) -> HostAction:
        if type(step) is Launch:
            launch, slots = (
                self._functions(step.function, step.blocks, step.threads),
                list(map(self._slot, step.operands)),
            )
            return HostAction(lambda addresses: launch([addresses[slot] for slot in slots]), 1)
        return {Copy: self._copy, Call: self._call, Loop: self._loop, Branch: self._branch}[type(step)](step)  # type: ignore[operator]

    def _copy(self, copy: Copy) -> HostAction:
        target, source, nbytes, runtime = (
            self._slot(copy.target),
            self._slot(copy.source),
            copy.target.nbytes,
            self._runtime,
        )

        def swap(addresses: Addresses) -> None:
            addresses[target], addresses[source] = addresses[source], addresses[target]

        if copy.swap:
            return HostAction(swap, 0)
        return HostAction(lambda addresses: runtime.copy(addresses[target], addresses[source], nbytes), 1)

    def _call(self, call: Call) -> HostAction:
        slots = [self._slot(buffer) for buffer, _ in (*call.operands, *call.results)]
        run = routines.prepare(self._runtime, call)
        return HostAction(
            lambda addresses: run([addresses[slot] for slot in slots]), 1 if call.primitive is gemm_p else None
        )

    def _reader(self, buffer: Buffer) -> Callable[[Addresses], int]:
        slot, dtype, runtime = self._slot(buffer), buffer.dtype, self._runtime
        return lambda addresses: runtime.download(np.empty((), dtype), addresses[slot]).item()

    def _loop(self, loop: Loop) -> HostAction:
        body = self._sequence(loop.body)
        if loop.trips is None:
            test, advance = (self._replayed(action).run for action in (self._sequence(loop.test), body))
            keeps_going = self._reader(loop.predicate)

            def run(addresses: Addresses) -> None:
                test(addresses)
                while keeps_going(addresses):
                    advance(addresses)
                    test(addresses)

            return HostAction(run, None)
        if body.launches is None or body.launches * loop.trips <= LARGEST_GRAPH:
            return _in_turn([body], loop.trips)
        together = 2 * max(1, LOOP_GRAPH // body.launches)  # Even, so that swapped buffers are back in place.
        pieces, rest = divmod(loop.trips, together)
        whole = _in_turn([self._replayed(_in_turn([body], together))], pieces)
        return _in_turn([whole, self._replayed(_in_turn([body], rest))])

    def _branch(self, branch: Branch) -> HostAction:
        chosen, runs = self._reader(branch.chooser), [self._replayed(self._sequence(b)).run for b in branch.branches]
        return HostAction(lambda addresses: runs[chosen(addresses)](addresses), None)

    def run(self, inputs: list[Memory], donated: Iterable[ConcreteArray] = ()) -> list[Memory]:
        runtime = self._runtime
        with runtime.lock:
            memories = [*inputs, *map(runtime.allocate, self._sizes), *self._constants]
            memories.append(runtime.allocate(self.temporary_bytes))
            for array in donated:
                array.delete()
            addresses = [memory.ptr for memory in memories]
            self._run(addresses + [addresses[-1] + offset for offset in self._temporaries])
        return [memories[slot] for slot in self._results]
