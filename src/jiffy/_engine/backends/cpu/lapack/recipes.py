"""Factorisations and solves as calls from compiled code straight to the LAPACK and BLAS that SciPy ships.

Each recipe makes the same call as the primitive's eager evaluation, so signs and pivots agree between the modes.
The Schur form and the reductions that lead to it have no recipe, and go through Python.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy._engine.backends.cpu.codegen.library_calls import native_calls
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.image import Address
from jiffy._engine.backends.cpu.lapack import blas_library
from jiffy._engine.backends.cpu.lapack.matrix_loops import SIGNATURE, Block, MatrixLoop
from jiffy._engine.backends.cpu.native import support
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.functions import THOROUGH
from jiffy._engine.base import dtypes, flagged
from jiffy._engine.compiler.loops.schedule import Call
from jiffy._engine.primitives.linalg import lu, qr, spectral, triangular
from jiffy._engine.primitives.linalg.family import (
    LARGEST_COUNT,
    MatrixPrimitive,
    calling_lapack,
    routine_name,
    workspace,
)

# In multiplications, roughly. OpenBLAS's threads spin after a call and slow jiffy's own, so they must earn their keep.
WORTH_OPENBLAS_THREADS = 1 << 27
SELDOM_THREADED = 1 << 14  # Below this, libraries factorise on the calling thread.
WORK_PER_SHARE, WORK_PER_CALL = 100_000, 3_000

Recipe = Callable[..., Any]


def launch_on_openblas_threads(operands: int, count: int, address: int) -> None:
    """By way of Python, for the precautions that those need. After the operands come the kernel and its scratch."""
    kernel, scratch = (ctypes.c_void_p * (operands + 2)).from_address(address)[-2:]
    calling_lapack(support.kernel_runner(), kernel, address, count, scratch)


def _prepare(recipe: Recipe, writer: ProgramWriter, call: Call, pointers: list[str]) -> bool:
    assert isinstance(call.primitive, MatrixPrimitive)
    batch, results, _ = call.primitive.signature(*[aval for _, aval in call.operands], **call.params)
    items = [aval.update(shape=aval.shape[len(batch) :]) for _, aval in call.operands] + results
    loop = MatrixLoop(items)
    if recipe(loop, *loop.blocks, **call.params) is NotImplemented or loop.largest_integer > LARGEST_COUNT:
        return False
    names = [routine_name(name, items[0].dtype) for name in loop.routines]
    if not all(map(blas_library.shared_routine, names)):
        return False
    count, work = math.prod(batch), _work(items, call)
    shares = (
        min(count, count * (work + WORK_PER_CALL) // WORK_PER_SHARE)
        if loop.scratch_bytes <= CpuTarget.scratch_bytes
        else 1
    )
    wants_threads = bool(names) and work >= WORTH_OPENBLAS_THREADS and shares < 2
    kinds = [blas_library.kind_of(name, wants_threads) for name in names]
    is_serial = all(kind.is_serial for kind in kinds)
    may_start_threads = not is_serial and work >= SELDOM_THREADED

    writer.module.declarations["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
    function = writer.imported(writer.module.function("matrices", SIGNATURE, loop.body(), THOROUGH))
    scratch = writer.workspace(loop.scratch_bytes)
    addresses = [
        Address(blas_library.routine, (name, wants_threads, kind, is_serial)) for name, kind in zip(names, kinds)
    ]
    pointers = pointers + list(map(writer.imported, addresses))
    if may_start_threads and blas_library.is_openblas():
        writer.pass_pointers([*pointers, function, scratch])
        writer.call_host(writer.imported(partial(launch_on_openblas_threads, len(pointers), count)))
        return True
    writer.pass_pointers(pointers)
    writer.module.declarations |= dict.fromkeys(f"declare void @jiffy_{verb}_lapack()" for verb in ("enter", "leave"))
    writer.scope.lines.append("call void @jiffy_enter_lapack()")
    writer.run_shares(function, "%buffers", count, 1 if may_start_threads else shares)  # Or the threads would multiply.
    writer.scope.lines.append("call void @jiffy_leave_lapack()")
    return True


def _work(items: list[Any], call: Call) -> int:
    """A factorisation goes over its matrix once per column, and a solve over its right-hand side."""
    first, last = items[0], items[len(call.operands) - 1]
    return (last if last.ndim == 2 else first).size * (min(first.shape) if first.ndim == 2 else 1)


def _recipe_for(primitive: MatrixPrimitive) -> Callable[[Recipe], Recipe]:
    def register(recipe: Recipe) -> Recipe:
        native_calls[primitive] = partial(_prepare, recipe)
        return recipe

    return register


def _work_array(loop: MatrixLoop, dtype: Any, size: int) -> tuple[Block, int]:
    return loop.scratch(dtype, size), size


def _if_complex(like: Block, make: Callable[[Any], Any]) -> Any:
    """The arguments for real workspace, which only complex routines take."""
    return make(dtypes.to_real(like.dtype)) if like.dtype.kind == "c" else ()


@_recipe_for(triangular.cholesky_p)
def _cholesky(loop: MatrixLoop, x: Block, factor: Block, symmetrize: bool) -> None:
    assert not symmetrize, "Expansion makes that a step of its own."
    n = x.shape[0]
    loop.call("potrf", "U", n, loop.copy(x, factor), n, loop.info)
    loop.fail_if_nan(factor, n - 1, n - 1)
    loop.nan_on_failure(factor)
    loop.clear_triangle(factor, lower=False)


@_recipe_for(triangular.triangular_solve_p)
def _triangular_solve(
    loop: MatrixLoop,
    a: Block,
    b: Block,
    x: Block,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> None:
    # Fortran sees every matrix transposed, so it is given the transposed equation.
    n, (height, width) = a.shape[0], loop.copy(b, x).shape
    triangle, diagonal = "U" if lower else "L", "U" if unit_diagonal else "N"
    if x.size == n and not conjugate_a:
        loop.call("trsv", triangle, "N" if transpose_a == left_side else "T", diagonal, n, a, n, x, 1)
        return
    side, operation = "R" if left_side else "L", "C" if conjugate_a else "T" if transpose_a else "N"
    loop.call("trsm", side, triangle, operation, diagonal, width, height, a.dtype.type(1), a, n, x, width)


@_recipe_for(triangular.tridiagonal_solve_p)
def _tridiagonal_solve(
    loop: MatrixLoop, dl: Block, d: Block, du: Block, b: Block, x: Block, perturb_singular: bool
) -> Any:
    if perturb_singular:
        return NotImplemented
    (n, width), columns = b.shape, loop.transpose(b)
    below = loop.copy(Block(loop.at(dl, 1), (n - 1,), dl.dtype))
    loop.call("gtsv", n, width, below, loop.copy(d), loop.copy(du), columns, n, loop.info)
    loop.nan_on_failure(loop.transpose(columns, x))


@_recipe_for(lu.getrf_p)
def _getrf(loop: MatrixLoop, x: Block, factors: Block, pivots: Block) -> None:
    (height, width), columns = x.shape, loop.transpose(x)
    loop.call("getrf", height, width, columns, height, pivots, loop.info)
    loop.transpose(columns, factors)
    loop.count_from_zero(pivots)


@_recipe_for(lu.swap_rows_p)
def _swap_rows(loop: MatrixLoop, pivots: Block, b: Block, x: Block, reverse: bool) -> None:
    height, width = loop.copy(b, x).shape
    with loop.each(0, pivots.size) as step:
        row = loop.emit(f"sub i64 {pivots.size - 1}, {step}") if reverse else step
        other = loop.emit(f"sext i32 {loop.load(pivots, row)} to i64")
        with (
            loop.when(loop.emit(f"icmp sgt i64 {other}, {row}")),
            loop.when(loop.emit(f"icmp slt i64 {other}, {height}")),
        ):
            with loop.each(0, width) as column:
                upper, lower = loop.load(x, row, column), loop.load(x, other, column)
                loop.store(lower, x, row, column)
                loop.store(upper, x, other, column)


@_recipe_for(qr.geqrf_p)
def _geqrf(loop: MatrixLoop, x: Block, reflectors: Block, taus: Block, *order: Block, pivoting: bool) -> None:
    (height, width), columns = x.shape, loop.transpose(x)
    work = _work_array(loop, x.dtype, workspace(width))
    if pivoting:
        loop.fill(order[0], 0)
        real_work = _if_complex(x, lambda real: [loop.scratch(real, 2 * width)])
        loop.call("geqp3", height, width, columns, height, order[0], taus, *work, *real_work, loop.info)
        loop.count_from_zero(order[0])
    else:
        loop.call("geqrf", height, width, columns, height, taus, *work, loop.info)
    loop.transpose(columns, reflectors)


@_recipe_for(qr.householder_product_p)
def _householder_product(loop: MatrixLoop, a: Block, taus: Block, q: Block) -> None:
    (height, width), columns = a.shape, loop.transpose(a)
    work = _work_array(loop, a.dtype, workspace(width))
    loop.call("orgqr", height, width, taus.size, columns, height, taus, *work, loop.info)
    loop.transpose(columns, q)


@_recipe_for(qr.ormqr_p)
def _ormqr(loop: MatrixLoop, a: Block, taus: Block, c: Block, product: Block, left: bool, transpose: bool) -> None:
    side, operation = "L" if left else "R", "N" if not transpose else "C" if a.dtype.kind == "c" else "T"
    reflectors, columns, work = loop.transpose(a), loop.transpose(c), _work_array(loop, a.dtype, workspace(*c.shape))
    sizes = *c.shape, taus.size
    loop.call("ormqr", side, operation, *sizes, reflectors, a.shape[0], taus, columns, c.shape[0], *work, loop.info)
    loop.transpose(columns, product)


@_recipe_for(spectral.eigh_p)
def _eigh(loop: MatrixLoop, x: Block, values: Block, *vectors: Block, lower: bool, compute_vectors: bool) -> None:
    n, columns = x.shape[0], loop.transpose(x)
    loop.clear_triangle(columns, lower)
    loop.fail_unless_finite(columns)
    size = spectral.eigh_workspace(n, compute_vectors)
    work = (*_work_array(loop, x.dtype, size), *_if_complex(x, lambda real: _work_array(loop, real, size)))
    work += _work_array(loop, dtypes.int32, 5 * n + 3)
    with loop.when(loop.succeeded()):
        loop.call(
            "syevd", "V" if compute_vectors else "N", "L" if lower else "U", n, columns, n, values, *work, loop.info
        )
    loop.nan_on_failure(values, *[loop.transpose(columns, result) for result in vectors])


def _unpack_conjugates(loop: MatrixLoop, heights: Block, packed: Block, vectors: Block) -> None:
    """A conjugate pair of a real matrix shares two columns: the real and the imaginary part of the first vector."""
    n, bits = packed.shape[0], 8 * packed.dtype.itemsize
    parts, sign = Block(vectors.pointer, (n, 2 * n), packed.dtype), -(1 << bits - 1)
    with loop.each(0, n) as column:
        height = loop.load(heights, column)
        is_paired = loop.emit(f"icmp ne i{bits} {loop.emit(f'and i{bits} {height}, {~sign}')}, 0")
        is_second = loop.emit(f"and i1 {is_paired}, {loop.emit(f'icmp slt i{bits} {height}, 0')}")
        real = loop.emit(f"sub i64 {column}, {loop.emit(f'zext i1 {is_second} to i64')}")
        imaginary = loop.emit(f"add i64 {real}, {loop.emit(f'zext i1 {is_paired} to i64')}")
        flip, place = loop.emit(f"and i{bits} {height}, {sign}"), loop.emit(f"shl i64 {column}, 1")
        with loop.each(0, n) as row:
            turned = loop.emit(f"xor i{bits} {loop.load(packed, imaginary, row)}, {flip}")
            loop.store(loop.load(packed, real, row), parts, row, place)
            second = loop.emit(f"select i1 {is_paired}, i{bits} {turned}, i{bits} 0")
            loop.store(second, parts, row, loop.emit(f"or i64 {place}, 1"))


@_recipe_for(spectral.eig_p)
def _eig(loop: MatrixLoop, x: Block, values: Block, *vectors: Block, left: bool, right: bool, **_: Any) -> None:
    n, columns, is_real = x.shape[0], loop.transpose(x), x.dtype.kind == "f"
    loop.fail_unless_finite(columns)
    parts, sides = loop.scratch(x.dtype, 2, n), [loop.scratch(x.dtype, *[n if on else 1] * 2) for on in (left, right)]
    heights = Block(loop.at(parts, 1), (n,), x.dtype)
    work = *_work_array(loop, x.dtype, 2 * workspace(n)), *_if_complex(x, lambda real: [loop.scratch(real, 2 * n)])
    results = *((parts, heights) if is_real else [values]), sides[0], sides[0].shape[0], sides[1], sides[1].shape[0]
    with loop.when(loop.succeeded()):
        loop.call("geev", "NV"[left], "NV"[right], n, columns, n, *results, *work, loop.info)
    with loop.when(loop.succeeded()):
        if is_real:
            loop.transpose(parts, Block(values.pointer, (n, 2), x.dtype))
        for packed, result in zip(flagged((left, right), sides), vectors):
            (partial(_unpack_conjugates, loop, heights) if is_real else loop.transpose)(packed, result)
    loop.nan_on_failure(values, *vectors)


@_recipe_for(spectral.svd_p)
def _svd(
    loop: MatrixLoop, x: Block, s: Block, *vectors: Block, full_matrices: bool, compute_uv: bool, driver: str
) -> Any:
    if driver != "gesdd":
        return NotImplemented
    (height, width), rank, columns = x.shape, s.size, loop.transpose(x)
    loop.fail_unless_finite(columns)
    u, vh = [loop.scratch(x.dtype, *result.shape[::-1]) for result in vectors] or [loop.scratch(x.dtype, 1, 1)] * 2
    work = _work_array(loop, x.dtype, spectral.svd_workspace(x.shape, x.dtype, full_matrices, compute_uv, driver))
    real_size = 7 * rank + compute_uv * rank * max(5 * rank, 2 * (height + width))
    more_work = (*_if_complex(x, lambda real: [loop.scratch(real, real_size)]), loop.scratch(dtypes.int32, 8 * rank))
    job = "N" if not compute_uv else "A" if full_matrices else "S"
    results = s, u, u.shape[1], vh, vh.shape[1]
    with loop.when(loop.succeeded()):
        loop.call("gesdd", job, height, width, columns, height, *results, *work, *more_work, loop.info)
    loop.nan_on_failure(s, *map(loop.transpose, (u, vh), vectors))
