"""From a traced program to code in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jiffy._engine.backends.cpu.codegen.cpu_lowering import CpuLowering
from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.image import Image, Loaded
from jiffy._engine.backends.cpu.lapack import recipes  # noqa: F401 (it registers its calls)
from jiffy._engine.backends.cpu.native.functions import Gathering
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.compiler.driver import compilation, dumper, make_schedule
from jiffy._engine.compiler.loops.schedule import Schedule, step_lines
from jiffy._engine.core import ClosedJaxpr

WORTH_RELEASING_THE_GIL = 20_000  # With fewer instructions, waiting to get it back would cost more than the call.


def _schedule(program: ClosedJaxpr, donated: Sequence[int], *dump: Callable[..., None]) -> Schedule:
    return make_schedule(program, CpuLowering(processor().target), donated, *dump)


@compilation
def schedule_text(program: ClosedJaxpr, donated: Sequence[int] = ()) -> str:
    return "\n".join(step_lines(_schedule(program, donated).steps))


@compilation
def llvm_text(program: ClosedJaxpr, donated: Sequence[int] = ()) -> str:
    module = ProgramModule(_schedule(program, donated), processor().target)
    ProgramWriter(module).define()
    return module.text()


@compilation
def compile_program(
    program: ClosedJaxpr,
    name: str,
    donated: Sequence[int] = (),
    write: Callable[[ProgramModule], ProgramWriter] = ProgramWriter,
) -> Loaded:
    dump = dumper(name)
    schedule = _schedule(program, donated, dump)
    module = ProgramModule(schedule, processor().target)
    gathering = Gathering(module.text_of)
    module.announce = gathering.add
    try:
        writer = write(module)
        function = writer.define()
        dump("llvm.ll", module.text)
        libraries = gathering.finish()
    finally:
        gathering.abandon()
        module.announce = None
    image = Image(
        function,
        module.table,
        writer.work >= WORTH_RELEASING_THE_GIL or writer.has_loops,
        writer.uses_threads,
        writer.arena_bytes,
        writer.private_bytes,
        writer.arena_on_stack,
        [(buffer.home.kind, buffer.home.position) for buffer in schedule.outputs],
        [(n, buffer.home is buffer) for n, buffer in enumerate(schedule.outputs) if buffer.kind == "output"],
        schedule.overwritten,
        schedule.has_read_large_constants,
    )
    module.table = []  # The writers are in cycles, and must not keep the constants after the program has gone.
    schedule.constants.clear()
    return Loaded(image, libraries, image.words(libraries))
