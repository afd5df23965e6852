"""Factorisations and solves as calls from compiled code straight to the LAPACK and BLAS that SciPy ships.

Each recipe makes the same call as the primitive's eager evaluation, so signs and pivots agree between the modes.
The general eigenproblem and the reductions that lead to it have no recipe, and go through Python.
"""

from __future__ import annotations

import ctypes
import importlib
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from jiffy._engine.backends.cpu.host import SCRATCH_BYTES
from jiffy._engine.backends.cpu.library_calls import native_calls
from jiffy._engine.backends.cpu.matrix_loops import SIGNATURE, Block, MatrixLoop
from jiffy._engine.compiler.schedule import Call
from jiffy._engine.core import dtypes
from jiffy._engine.primitives.linalg import lu, qr, spectral, triangular
from jiffy._engine.primitives.linalg.family import MatrixPrimitive, routine_name, workspace

# In multiplications, roughly. OpenBLAS's threads spin after a call and slow jiffy's own, so they must earn their keep.
WORTH_OPENBLAS_THREADS = 1 << 27
WORK_PER_SHARE, WORK_PER_CALL = 100_000, 3_000
_LARGEST_COUNT = 2**31 - 1  # Fortran's integers.
_BLAS = ("trsm", "trsv")

Recipe = Callable[..., Any]


@cache
def _routine_address(name: str) -> int:
    module = importlib.import_module(f"scipy.linalg.cython_{'blas' if name[1:] in _BLAS else 'lapack'}")
    capsule = module.__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule))


@cache
def _thread_controls() -> tuple[int, ...]:
    """The addresses of the functions that get and set the thread count of SciPy's OpenBLAS, if that is what it uses."""
    found = importlib.import_module("threadpoolctl").ThreadpoolController().select(internal_api="openblas")
    for library in [ctypes.CDLL(each["filepath"]) for each in found.info()]:
        # NumPy's own copy has 64-bit integers, and other names.
        for prefix in ("scipy_openblas", "openblas"):
            if hasattr(library, f"{prefix}_set_num_threads"):
                functions = [getattr(library, f"{prefix}_{verb}_num_threads") for verb in ("get", "set")]
                return tuple([ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions])
    return ()


def _launch(writer: Any, function: str, pointers: list[str], count: int, shares: int, scratch: str) -> None:
    scope = writer.scope
    writer.most_operands = max(writer.most_operands, len(pointers))
    for position, pointer in enumerate(pointers):
        slot = writer.emit(scope, f"getelementptr ptr, ptr %buffers, i64 {position}")
        scope.lines.append(f"store ptr {pointer}, ptr {slot}")
    if shares < 2:
        scope.lines.append(f"call void {function}(ptr %buffers, i64 0, i64 {count}, ptr {scratch})")
        return
    writer.uses_threads = True
    writer.module.declarations["declare void @jiffy_parallel(ptr, ptr, i64, i64, ptr)"] = None
    scope.lines.append(
        f"call void @jiffy_parallel(ptr {function}, ptr %buffers, i64 {count}, i64 {shares}, ptr {scratch})"
    )


# A count of 1 is never written back: it may be another call's doing, which will itself restore the true count.
_SET_IF_SEVERAL = """entry:
%several = icmp sgt i32 %found, 1
br i1 %several, label %change, label %done
change:
call void %set(i32 %wanted)
br label %done
done:
ret void"""


def _on_one_thread(writer: Any, launch: Callable[[], None]) -> None:
    get, set_ = map(writer.imported, _thread_controls())
    change = writer.module.define("threads", "internal void {}(ptr %set, i32 %found, i32 %wanted)", _SET_IF_SEVERAL)
    found = writer.emit(writer.scope, f"call i32 {get}()")
    writer.scope.lines.append(f"call void {change}(ptr {set_}, i32 {found}, i32 1)")
    launch()
    writer.scope.lines.append(f"call void {change}(ptr {set_}, i32 {found}, i32 {found})")


def _prepare(recipe: Recipe, writer: Any, call: Call, pointers: list[str]) -> bool:
    assert isinstance(call.primitive, MatrixPrimitive)
    batch, results, _ = call.primitive.signature(*[aval for _, aval in call.operands], **call.params)
    items = [aval.update(shape=aval.shape[len(batch) :]) for _, aval in call.operands] + results
    loop = MatrixLoop(items)
    if recipe(loop, *loop.blocks, **call.params) is NotImplemented or loop.largest_integer > _LARGEST_COUNT:
        return False
    writer.module.declarations["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
    function = writer.module.define("matrices", SIGNATURE, loop.body())
    names = [routine_name(name, items[0].dtype) for name in loop.routines]
    pointers = pointers + [writer.imported(_routine_address(name)) for name in names]
    count, work = math.prod(batch), _work(items, call)
    shares = min(count, count * (work + WORK_PER_CALL) // WORK_PER_SHARE) if loop.scratch_bytes <= SCRATCH_BYTES else 1
    launch = partial(_launch, writer, function, pointers, count, shares, writer.workspace(loop.scratch_bytes))
    if names and (work < WORTH_OPENBLAS_THREADS or shares > 1) and _thread_controls():
        _on_one_thread(writer, launch)
    else:
        launch()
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
    loop.call(
        "ormqr",
        side,
        operation,
        *c.shape,
        taus.size,
        reflectors,
        a.shape[0],
        taus,
        columns,
        c.shape[0],
        *work,
        loop.info,
    )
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
    with loop.when(loop.succeeded()):
        loop.call(
            "gesdd",
            job,
            height,
            width,
            columns,
            height,
            s,
            u,
            u.shape[1],
            vh,
            vh.shape[1],
            *work,
            *more_work,
            loop.info,
        )
    loop.nan_on_failure(s, *map(loop.transpose, (u, vh), vectors))
