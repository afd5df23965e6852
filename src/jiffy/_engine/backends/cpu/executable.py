"""A compiled program, and the Python side of calling it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.backends.cpu.codegen.cpu_lowering import CpuLowering
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.lapack import recipes  # noqa: F401 (it registers its calls)
from jiffy._engine.backends.cpu.native import linking, memory, support
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.backends.interface import Executable
from jiffy._engine.base.dtypes import uint8
from jiffy._engine.base.unrolling import unrolled
from jiffy._engine.compiler.driver import compiling, dumper, make_schedule
from jiffy._engine.compiler.loops.schedule import step_lines
from jiffy._engine.core import ClosedJaxpr, ShapedArray
from jiffy._engine.core.concrete import ConcreteArray

# In estimated instructions per call.
WORTH_OPTIMISING = 5_000  # Below this a call is mostly dispatch, and the quickest code generator will do.
WORTH_OPTIMISING_A_LINE = 4  # With less for each line of IR, the better one takes over 100,000 calls to pay.
WORTH_RELEASING_THE_GIL = 20_000  # Below this, waiting to get it back would cost more than the call.
_NO_MEMORY = np.empty(0)


def _arena(shared_bytes: int, private_bytes: int) -> np.ndarray:
    nbytes = shared_bytes + (private_bytes and private_bytes * support.most_threads())
    return memory.allocate((nbytes,), uint8, nbytes)


def _allocator(aval: ShapedArray) -> Callable[[], np.ndarray]:
    nbytes = aval.size * aval.storage.itemsize
    if nbytes >= memory.POOLED_BYTES:
        return partial(memory.allocate, aval.shape, aval.storage, nbytes)
    return partial(np.empty, aval.shape, aval.storage)


def schedule_text(program: ClosedJaxpr, donated: Sequence[int] = ()) -> str:
    with compiling():
        return "\n".join(step_lines(make_schedule(program, CpuLowering(processor().target), donated).steps))


def llvm_text(program: ClosedJaxpr, donated: Sequence[int] = ()) -> str:
    with compiling():
        return ProgramWriter(
            make_schedule(program, CpuLowering(processor().target), donated), processor().target
        ).text()


class CpuExecutable(Executable):
    def __init__(
        self, program: ClosedJaxpr, name: str, donated: tuple[int, ...] = (), write: Any = ProgramWriter
    ) -> None:
        dump = dumper(name)
        with compiling():
            schedule = make_schedule(program, CpuLowering(processor().target), donated, dump)
            writer = write(schedule, processor().target)
            text = writer.text()
            dump("llvm.ll", lambda: text)
            enough = max(WORTH_OPTIMISING, WORTH_OPTIMISING_A_LINE * text.count("\n"))
            effort = 2 if writer.work >= enough or writer.has_unbounded_loops else 0
            imports = support.symbols() | (support.rare_symbols() if "@rare_" in text else {})
            self._library = linking.load(text, effort, ["program"], imports)
        if writer.uses_threads:
            support.start_pool()
        # The writer is in a cycle, and must not keep the constants after this executable has gone.
        self._held, writer.table = writer.table, []
        schedule.constants.clear()
        words = [x.ctypes.data if type(x) is np.ndarray else x if type(x) is int else id(x) for x in self._held]
        lengthy = writer.work >= WORTH_RELEASING_THE_GIL or writer.has_loops
        self._enter = support.as_builtin(np.array([self._library["program"], lengthy, *words], np.uint64))
        arena_bytes, private_bytes = writer.arena_bytes, writer.private_bytes
        self.temporary_bytes = arena_bytes + private_bytes * support.most_threads()

        # An output that took over a donated input still has its place in the call, with no memory.
        self._allocators = [
            _allocator(aval) if buffer.home is buffer else _NO_MEMORY.view
            for buffer, aval in zip(schedule.outputs, program.out_avals)
            if buffer.kind == "output"
        ]
        if not writer.arena_on_stack:
            self._allocators.append(partial(_arena, arena_bytes, private_bytes))
        self._call_each = unrolled("fs: [...]", "fs[{n}]()", len(self._allocators))
        self._places = [(b.home.kind, b.home.position, a.shape) for b, a in zip(schedule.outputs, program.out_avals)]
        self._is_plain = all(kind == "output" for kind, _, _ in self._places)
        self.overwrites, self._has_arena = schedule.overwritten, not writer.arena_on_stack

    def run(self, inputs: list[np.ndarray], donated: Iterable[ConcreteArray] = ()) -> list[np.ndarray]:
        fresh = self._call_each(self._allocators)
        for array in donated:
            array.delete()
        self._enter(*inputs, *fresh)
        if self._is_plain:
            return fresh[:-1] if self._has_arena else fresh
        arrays, results = {"output": fresh, "input": inputs, "constant": self._held}, []
        for kind, position, shape in self._places:
            x = arrays[kind][position]
            results.append(x if x.shape == shape else x.reshape(shape))
        return results
