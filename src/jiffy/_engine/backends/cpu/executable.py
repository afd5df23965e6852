"""A compiled program, and the Python side of calling it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu import lapack, linking, memory, rare_maths, runtime  # noqa: F401 (lapack registers its calls)
from jiffy._engine.backends.cpu.host import processor
from jiffy._engine.backends.cpu.programs import ProgramWriter
from jiffy._engine.compiler.driver import compiling, dumper, make_schedule
from jiffy._engine.compiler.schedule import step_lines
from jiffy._engine.core.array import ConcreteArray
from jiffy._engine.core.avals import ShapedArray, shaped
from jiffy._engine.core.dtypes import uint8
from jiffy._engine.core.jaxpr import ClosedJaxpr

# In estimated instructions per call.
WORTH_OPTIMISING = 5_000  # Below this a call is mostly dispatch, and the quickest code generator will do.
WORTH_OPTIMISING_A_LINE = 4  # With less for each line of IR, the better one takes over 100,000 calls to pay.
WORTH_RELEASING_THE_GIL = 20_000  # Below this, waiting to get it back would cost more than the call.


def _allocator(aval: ShapedArray, aligned: bool = False) -> Callable[[], np.ndarray]:
    nbytes = aval.size * aval.storage.itemsize
    if nbytes >= memory.POOLED_BYTES or aligned:
        return partial(memory.allocate, aval.shape, aval.storage, nbytes)
    return partial(np.empty, aval.shape, aval.storage)


def schedule_text(program: ClosedJaxpr, donated: Sequence[int] = ()) -> str:
    with compiling():
        return "\n".join(step_lines(make_schedule(program, processor().target, donated).steps))


def llvm_text(program: ClosedJaxpr, donated: Sequence[int] = ()) -> str:
    with compiling():
        return ProgramWriter(make_schedule(program, processor().target, donated), processor().target).text()


class Executable:
    """`call` takes the arguments as NumPy arrays of exactly the program's types, and gives a list of arrays."""

    def __init__(
        self, program: ClosedJaxpr, name: str, donated: tuple[int, ...] = (), write: Any = ProgramWriter
    ) -> None:
        dump = dumper(name)
        with compiling():
            schedule = make_schedule(program, processor().target, donated, dump)
            writer = write(schedule, processor().target)
            text = writer.text()
            dump("llvm.ll", lambda: text)
            enough = max(WORTH_OPTIMISING, WORTH_OPTIMISING_A_LINE * text.count("\n"))
            effort = 2 if writer.work >= enough or writer.has_unbounded_loops else 0
            imports = runtime.symbols() | (rare_maths.symbols() if "@rare_" in text else {})
            self._library = linking.load(text, effort, ["program"], imports)
        if writer.uses_threads:
            runtime.start_pool()
        # The writer is in a cycle, and must not keep the constants after this executable has gone.
        self._held, writer.table = writer.table, []
        schedule.constants.clear()
        words = [x.ctypes.data if type(x) is np.ndarray else x if type(x) is int else id(x) for x in self._held]
        lengthy = writer.work >= WORTH_RELEASING_THE_GIL or writer.has_loops
        self._run = runtime.as_builtin(np.array([self._library["program"], lengthy, *words], np.uint64))
        self.temporary_bytes = writer.arena_bytes

        self._avals = program.out_avals
        outputs = list(zip(schedule.outputs, self._avals))
        # An output that took over a donated input still has its place in the call, with no memory.
        self._allocators = [
            _allocator(aval if buffer.home is buffer else shaped((0,), uint8))
            for buffer, aval in outputs
            if buffer.kind == "output"
        ]
        if not writer.arena_on_stack:
            self._allocators.append(_allocator(shaped((writer.arena_bytes,), uint8), aligned=True))
        self._places = [(buffer.home.kind, buffer.home.position) for buffer in schedule.outputs]
        self._donated = donated
        self._is_plain = all(kind == "output" for kind, _ in self._places)

    def call(self, values: list[np.ndarray], given_up: Sequence[ConcreteArray] = ()) -> list[Any]:
        """The `given_up` arrays are deleted once nothing can keep the code from starting."""
        fresh = [allocate() for allocate in self._allocators]
        for array in given_up:
            array.delete()
        self._run(*values, *fresh)
        if self._is_plain:
            return list(map(ConcreteArray, self._avals, fresh))
        arrays = {"output": fresh, "input": values, "constant": self._held}
        found = [arrays[kind][position] for kind, position in self._places]
        return [
            ConcreteArray(aval, x if x.shape == aval.shape else x.reshape(aval.shape))
            for aval, x in zip(self._avals, found)
        ]

    def call_donating(self, args: Sequence[Any]) -> list[Any]:
        """A donated argument whose memory is shared, even with another argument, is copied first."""
        once = {id(x) for x in args} if len({id(x) for x in args}) == len(args) else ()
        safe = {n for n in self._donated if id(args[n]) in once and memory.is_sole_owner(args[n])}
        copied = set(self._donated) - safe
        values = [x._value.copy() if n in copied else x._value for n, x in enumerate(args)]
        return self.call(values, [args[n] for n in self._donated])
