"""Matrix products: large ones as calls to cuBLASLt or else to cuBLAS, and the rest as plain sums.

An operand that is not a strided matrix in memory is first written out as one. So are the windows of a convolution that
cuDNN has not taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.teams import takes_a_thread_each
from jiffy._engine.backends.cuda.libraries.jobs import (
    LARGEST_INT,
    ROUTINES,
    Declined,
    Gemm,
    Matrices,
    Planner,
    workspace,
)
from jiffy._engine.backends.cuda.lowering.epilogues import Stage, stages_after
from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.compiler.graph.nodes import ArrayNode, Operation
from jiffy._engine.compiler.loops.grouping import Grouper
from jiffy._engine.compiler.loops.loop_orders import region_nest
from jiffy._engine.compiler.loops.nests import Elements, is_computed, word
from jiffy._engine.compiler.loops.schedule import Buffer, Call, Store, loads_in
from jiffy._engine.core import Array, Primitive, ShapedArray, shaped, state
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.folds import fold
from jiffy._engine.kernel.forms import Product
from jiffy._engine.kernel.index import IndexLike, LoopCounter, Position, coefficient
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.products.dot import dot_general_p

SMALL_PRODUCT, SMALL_MATRICES = 1 << 16, 1 << 11  # Multiplications in all, and per matrix, that need no library.
LONGEST_PLAIN_SUM = 2048

gemm_p = Primitive("gemm")


class _Operand(NamedTuple):
    matrices: Matrices
    buffer: Callable[[], Buffer]  # Adds the kernel that writes it out, if it needs one.


def is_for_a_library(batch: int, m: int, n: int, k: int) -> bool:
    is_small = k <= LONGEST_PLAIN_SUM and (batch * m * n * k <= SMALL_PRODUCT or m * n * k <= SMALL_MATRICES)
    return not is_small and max(batch, m, n, k) <= LARGEST_INT


def _counters(shapes: Sequence[Shape]) -> list[Position]:
    return [ix.unravel(ix.loop(depth, math.prod(shape)), shape) for depth, shape in enumerate(shapes)]


def _as_matrices(at: IndexLike, shapes: Sequence[Shape]) -> Matrices | None:
    """What an index made from `_counters` walks over, if cuBLAS can."""
    if type(at) is not ix.Index or any(type(atom) is not LoopCounter or k < 0 for atom, k in at.terms):
        return None
    shape = tuple(map(math.prod, shapes))
    batch, rows, columns = (coefficient(at, depth) or 0 for depth in range(3))
    rows = rows if shape[1] > 1 else shape[2] if columns == 1 else 1
    columns = columns if shape[2] > 1 else shape[1] if rows == 1 else 1
    found = Matrices(at.offset, shape, (batch, rows, columns))
    is_strided = found.is_column_major or found.transposed().is_column_major
    return found if is_strided and max(rows, columns) <= LARGEST_INT else None


def _split(index: Position, shapes: Sequence[Shape]) -> list[Position]:
    rest = iter(index)
    return [tuple(next(rest) for _ in shape) for shape in shapes]


def _fill(elements: Elements, steps: Grouper, shapes: Sequence[Shape], store: Callable[..., Store]) -> None:
    nest = region_nest(sum(shapes, ()), lambda index: [store(*_split(index, shapes))], elements.sources, False)
    steps.add_nest(nest, fills=False, alone=True)


def _dense(shapes: Sequence[Shape]) -> Matrices:
    shape = tuple(map(math.prod, shapes))
    return Matrices(0, shape, tuple(ix.strides(shape)))


def _runs_along(element: Callable[..., Any], shapes: Sequence[Shape], part: int) -> bool:
    """Whether the last axis of one of the three shapes steps through memory word by word."""
    index: list[list[Any]] = [[0] * len(shape) for shape in shapes]
    if not shapes[part]:
        return False
    index[part][-1] = ix.loop(0, shapes[part][-1])
    return any(coefficient(load.at, 0) == 1 for load in loads_in([element(*map(tuple, index))]))


def _operand(
    elements: Elements, steps: Grouper, element: Callable[..., Any], shapes: Sequence[Shape], dtype: DType
) -> _Operand:
    value = element(*_counters(shapes))
    loads = loads_in([value])
    is_stored = len(loads) == 1 and loads[0].dtype == ex.memory_dtype(dtype)
    if is_stored and ex.from_memory(loads[0], dtype) is value and (found := _as_matrices(loads[0].at, shapes)):
        return _Operand(found, lambda: loads[0].buffer)
    if _runs_along(element, shapes, 1) and not _runs_along(element, shapes, 2):
        flipped = shapes[0], shapes[2], shapes[1]
        pack = partial(_packed, elements, steps, lambda b, j, i: element(b, i, j), flipped, dtype)
        return _Operand(_dense(flipped).transposed(), pack)
    return _Operand(_dense(shapes), partial(_packed, elements, steps, element, shapes, dtype))


def _packed(elements: Elements, steps: Grouper, element: Any, shapes: Sequence[Shape], dtype: DType) -> Buffer:
    whole = sum(shapes, ())
    buffer = elements.new_buffer(shaped(whole, dtype))

    def store(*parts: Position) -> Store:
        return Store(buffer, ix.ravel(sum(parts, ()), whole), ex.to_memory(element(*parts), dtype))

    _fill(elements, steps, shapes, store)
    return buffer


def with_coalesced_invariants(x: Array, y: Array, dimension_numbers: Any, **params: Any) -> Any:
    """A small product in a loop, with any constant matrix transposed ahead of it if its threads would otherwise
    stride through that. A warp's strided read takes a cycle for each thread, and a coalesced one a cycle in all.
    """
    builder: Any = state.trace
    (x_summed, y_summed), batches = dimension_numbers
    if any(batches) or len(x_summed) != 1 or not x.size or not y.size:
        return NotImplemented
    length = x.shape[x_summed[0]]
    counts = x.size // length, y.size // length
    if not GPU.block <= math.prod(counts) * length <= GPU.most_steps_in_loops:
        return NotImplemented
    operands, summed, across = [x, y], [x_summed, y_summed], takes_a_thread_each(math.prod(counts), length, GPU.block)
    for side in [counts[1] > 1] if across else (0, 1):  # Neighbouring threads differ along the result's last axis.
        is_invariant = builder.node(operands[side]).region.runs < builder.region.runs
        if is_invariant and operands[side].ndim == 2 and counts[side] > 1 and summed[side] == (int(across),):
            operands[side], summed[side] = views.transpose(operands[side], (1, 0)), (1 - across,)
    if summed == [x_summed, y_summed]:
        return NotImplemented
    return dot_general_p.bind(*operands, dimension_numbers=(tuple(summed), batches), **params)


class _Multiplier:
    """Adds the steps that fill `buffer` with a product."""

    def __init__(self, elements: Elements, node: Operation, buffer: Buffer, steps: Grouper) -> None:
        self.elements, self.node, self.buffer, self.steps = elements, node, buffer, steps
        self.product: Product = node.form.describe(*elements.operands(node), **node.params)
        self.shapes = self.product.batch, self.product.rows, self.product.columns
        found = _as_matrices(self._place(*_counters(self.shapes)), self.shapes)
        self.result = found if found and found.transposed().is_column_major else None
        # TF32 holds every narrow float exactly, so for those it loses nothing.
        were_narrow = all(map(dtypes.is_narrow_float, node.params.get("widened_from") or [node.args[0].aval.dtype]))
        self.tf32 = bool(node.params.get("tf32") or were_narrow)

    def _place(self, b: Position, r: Position, c: Position) -> IndexLike:
        return ix.ravel(self.product.place(b, r, c), self.node.aval.shape)

    def _store(self, element: Callable[[Position, Position, Position], Any]) -> None:
        def store(*at: Position) -> Store:
            return Store(self.buffer, self._place(*at), ex.to_memory(element(*at), self.node.aval.dtype))

        _fill(self.elements, self.steps, self.shapes, store)

    def _factors(self, dtype: DType) -> tuple[_Operand, _Operand]:
        p, operand = self.product, partial(_operand, self.elements, self.steps, dtype=dtype)
        return operand(p.left, (p.batch, p.rows, p.summed)), operand(p.right, (p.batch, p.summed, p.columns))

    def by_plain_sums(self) -> None:
        p = self.product
        self._store(lambda b, r, c: fold("add", p.summed, lambda k: (p.left(b, r, k), p.right(b, k, c)), b + r + c))

    def by_cublas(self) -> None:
        """It gets only float32 and float64."""
        dtype = dtypes.float64 if self.node.aval.dtype == dtypes.float64 else dtypes.float32
        factors, whole = self._factors(dtype), sum(self.shapes, ())
        is_direct, aval = self.result is not None and dtype == self.node.aval.dtype, shaped(whole, dtype)
        sums = self.buffer if is_direct else self.elements.new_buffer(aval)
        matrices = *(x.matrices for x in factors), self.result if is_direct else _dense(self.shapes)
        params = {"matrices": matrices, "dtype": dtype, "tf32": self.tf32 and dtype == dtypes.float32}
        self.steps.add_step(Call(gemm_p, params, _typed(factors, dtype), [(sums, aval)], self.node.source))
        if not is_direct:
            self._store(lambda b, r, c: word(sums, ix.ravel(b + r + c, whole)))

    def _stage_operand(self, node: ArrayNode) -> tuple[Buffer, ShapedArray]:
        elements = self.elements
        if not is_computed(node.base):
            return elements.buffer(node), node.aval
        return _packed(elements, self.steps, partial(elements.at, node), [node.aval.shape], node.aval.dtype), node.aval

    def by_cublaslt(self, planner: Planner, stages: Sequence[Stage]) -> None:
        """The buffer becomes the last stage's. Raises `Declined`, having changed nothing."""
        if self.result is None:
            raise Declined("the result is not a stack of matrices")
        node, elements, dtype = self.node, self.elements, self.node.args[0].aval.dtype
        a, b = factors = self._factors(dtype)
        types, kinds = (dtype, dtype, node.aval.dtype), tuple([stage.kind for stage in stages])
        job = Gemm((a.matrices, b.matrices, self.result), types, self.tf32 and dtype == dtypes.float32, kinds)
        room = workspace(planner, job)
        operands = _typed(factors, dtype) + [self._stage_operand(stage.operand) for stage in stages if stage.operand]
        results = [(self.buffer, node.aval), (elements.new_buffer(room), room)]
        self.steps.add_step(Call(ROUTINES[job.library], {"job": job}, operands, results, node.source))
        for before, stage in zip([node, *(stage.node for stage in stages)], stages):
            elements.buffers[stage.node] = elements.buffers.pop(before)
            before.stored, stage.node.stored = False, True


def _typed(factors: Sequence[_Operand], dtype: DType) -> list[tuple[Buffer, ShapedArray]]:
    return [(x.buffer(), shaped(x.matrices.shape, dtype)) for x in factors]


def lower_product(planner: Planner, elements: Elements, node: Operation, buffer: Buffer, steps: Grouper) -> None:
    elements.sources.add(node.source)
    multiplier = _Multiplier(elements, node, buffer, steps)
    p = multiplier.product
    sizes = map(math.prod, (p.batch, p.rows, p.columns, p.summed))
    if dtypes.kind(node.aval.dtype) != "f" or not is_for_a_library(*sizes):
        multiplier.by_plain_sums()
        return
    stages = [] if node.form.windows else stages_after(node, p.columns, elements)
    for count in range(len(stages), -1, -1):
        with suppress(Declined):
            multiplier.by_cublaslt(planner, stages[:count])
            return
    multiplier.by_cublas()
