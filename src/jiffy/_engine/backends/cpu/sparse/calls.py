"""The primitives of `jiffy.experimental.sparse`, as native calls. Its `_primitives.py` says what their operands are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from jiffy._engine.backends.cpu.codegen.library_calls import native_calls
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.functions import THOROUGH
from jiffy._engine.backends.cpu.sparse import by_entries, by_rows
from jiffy._engine.backends.cpu.sparse.routines import SIGNATURE, Routine
from jiffy._engine.backends.cpu.sparse.tiles import Terms
from jiffy._engine.base import dtypes, round_up
from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped
from jiffy._engine.core.tracing import builtin_primitives
from jiffy._engine.llvm.expressions import type_of
from jiffy._engine.primitives.basic import elementwise as el, reductions, views

ENTRY_WORK = 8  # Instructions, roughly, for each vector of an entry's row.
ENTRIES_PER_ROW = 16  # In a chunk. With fewer, clearing and adding up the tables would show in the time.
SMALLEST_CHUNK = 1 << 14


class Job(NamedTuple):
    """A routine, and how to run it. Its words are the operands, the results and then `sizes`."""

    make: Callable[..., Routine]
    args: tuple[Any, ...]
    sizes: tuple[int, ...]
    steps: int
    work: int
    one_share_per_thread: bool = False


def _emit(writer: Any, call: Call, pointers: list[str]) -> bool:
    job: Job = call.params["job"]
    routine = job.make(*job.args)
    writer.module.declarations.update(routine.declarations)
    function = writer.imported(writer.module.function("sparse", SIGNATURE, routine.text(), THOROUGH))
    writer.pass_pointers(pointers + list(map(writer.imported, job.sizes)))
    run = writer.run_on_each_thread if job.one_share_per_thread else writer.run_shares
    run(function, "%buffers", job.steps, writer.target.shares(job.work, job.steps))
    return True


def _only_compiled(*args: Any, **params: Any) -> NoReturn:
    raise AssertionError("A sparse routine has no NumPy rule: `_emit` never declines.")


_routine_p = Primitive("sparse_routine")
_routine_p.multiple_results, _routine_p.evaluate = True, _only_compiled
_routine_p.def_abstract_eval(lambda *_, job, results: list(results))
native_calls[_routine_p] = _emit


def _run(job: Job, results: list[ShapedArray], *operands: Array) -> Array:
    """The first result. Any others are working memory."""
    return _routine_p.bind(*operands, job=job, results=tuple(results))[0]


def _strides(*operands: Array) -> list[int]:
    """From one item of the batch to the next. An operand with one item serves them all."""
    return [0 if x.shape[0] == 1 else x.size // x.shape[0] for x in operands]


def expand_entry_rows(target: CpuTarget, starts: Array, count: int) -> Any:
    (batch, length), blocks = starts.shape, math.ceil(count / by_rows.NUMBERING_BLOCK)
    if not batch * count:
        return NotImplemented
    work = batch * (count // 4 + ENTRY_WORK * length)
    job = Job(by_rows.numbering, (type_of(starts.dtype),), (length - 1, count, blocks), batch * blocks, work)
    return _run(job, [shaped((batch, count), starts.dtype)], starts)


def _real_product(target: CpuTarget, data: Array, x: Array, *structure: Array, rows: int, transposed: bool) -> Array:
    count, (_, limit, width) = data.shape[1], x.shape
    batch, lanes = max(array.shape[0] for array in (data, x, *structure)), target.vector_bytes // x.itemsize
    terms = Terms(type_of(x.dtype), type_of(structure[0].dtype), width, lanes)
    work = batch * (count + rows) * ENTRY_WORK * math.ceil(width / lanes)
    if len(structure) == 2 and not transposed:
        sizes = rows, limit, count, *_strides(data, x, *structure)
        job = Job(by_rows.gathering, (terms,), sizes, batch * rows, work)
        return _run(job, [shaped((batch, rows, width), x.dtype)], data, x, *structure)
    if len(structure) == 2:
        places = structure[0], builtin_primitives["sparse_entry_rows"].bind(structure[1], count=count)
        layout = 1, (0, 0)
    else:
        places, layout = (structure[0], structure[0]), (2, (1, 0) if transposed else (0, 1))
    # Only the shapes decide the chunks, and so the order of adding.
    chunks = max(1, min(count // max(ENTRIES_PER_ROW * rows, SMALLEST_CHUNK), target.enough_shares // batch))
    shape = batch, chunks, rows, width
    wide = shaped(shape, dtypes.float64 if x.dtype == dtypes.float32 else x.dtype)
    results = [shaped(shape, x.dtype), wide, shaped(shape[:3], dtypes.int32)] if terms.counts_runs else [wide]
    sizes = (
        rows,
        limit,
        count,
        chunks,
        round_up(math.ceil(count / chunks), by_entries.GROUP),
        *_strides(data, x, *places),
    )
    job = Job(by_entries.scattering, (terms, *layout), sizes, batch * chunks * rows, work, one_share_per_thread=True)
    tables = _run(job, results, data, x, *places)
    total = reductions.reduce_sum(tables, (1,)) if chunks > 1 else views.reshape(tables, (batch, rows, width))
    return el.convert(total, x.dtype)


def expand_sparse_product(target: CpuTarget, data: Array, x: Array, *structure: Array, **params: Any) -> Any:
    if not params["rows"] or not all(array.size for array in (data, x, *structure)):
        return NotImplemented
    if dtypes.kind(x.dtype) != "c":
        return _real_product(target, data, x, *structure, **params)
    width, parts = x.shape[2], views.concatenate([el.real(x), el.imag(x)], 2)
    (real_real, real_imag), (imag_real, imag_imag) = (
        [views.slice_axis(both, 2, start, start + width) for start in (0, width)]
        for both in (_real_product(target, part(data), parts, *structure, **params) for part in (el.real, el.imag))
    )
    return el.complex_(el.sub(real_real, imag_imag), el.add(real_imag, imag_real))
