"""Matrix products and convolutions: large ones as calls to cuBLAS, and the rest as plain sums.

An operand that is not a strided matrix in memory, such as the windows of a convolution, is first written out as one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.teams import takes_a_thread_each
from jiffy._engine.base import Shape, dtypes
from jiffy._engine.compiler.graph.nodes import ArrayNode
from jiffy._engine.compiler.loops.grouping import Grouper
from jiffy._engine.compiler.loops.loop_orders import coefficient, region_nest
from jiffy._engine.compiler.loops.nests import Elements, word
from jiffy._engine.compiler.loops.schedule import Buffer, Call, Load, Store, loads_in
from jiffy._engine.core import Array, Primitive, state
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.forms import Product
from jiffy._engine.kernel.index import IndexLike, LoopCounter, Position
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.products.dot import dot_general_p

SMALL_PRODUCT, SMALL_MATRICES = 1 << 16, 1 << 11  # Multiplications in all, and per matrix, that need no library.
LONGEST_PLAIN_SUM = 2048

gemm_p = Primitive("gemm")


class Matrices(NamedTuple):
    """Element (b, i, j) is word `offset + b * strides[0] + i * strides[1] + j * strides[2]`."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def transposed(self) -> Matrices:
        return Matrices(self.offset, *((x[0], x[2], x[1]) for x in (self.shape, self.strides)))

    @property
    def is_column_major(self) -> bool:
        return self.strides[1] == 1 and self.strides[2] >= self.shape[1]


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
    return found if found.is_column_major or found.transposed().is_column_major else None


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
    elements: Elements, steps: Grouper, element: Callable[..., Any], shapes: Sequence[Shape]
) -> tuple[Buffer, Matrices]:
    value = element(*_counters(shapes))
    if type(value) is Load and (found := _as_matrices(value.at, shapes)):
        return value.buffer, found
    if _runs_along(element, shapes, 1) and not _runs_along(element, shapes, 2):
        flipped = shapes[0], shapes[2], shapes[1]
        buffer, matrices = _packed(elements, steps, lambda b, j, i: element(b, i, j), flipped, value.dtype)
        return buffer, matrices.transposed()
    return _packed(elements, steps, element, shapes, value.dtype)


def _packed(
    elements: Elements, steps: Grouper, element: Any, shapes: Sequence[Shape], dtype: Any
) -> tuple[Buffer, Matrices]:
    whole = sum(shapes, ())
    buffer = Buffer(dtype, math.prod(whole), next(elements.numbers))
    _fill(elements, steps, shapes, lambda b, i, j: Store(buffer, ix.ravel(b + i + j, whole), element(b, i, j)))
    return buffer, _dense(shapes)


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


def lower_product(elements: Elements, node: ArrayNode, buffer: Buffer, steps: Grouper) -> None:
    p: Product = node.form.describe(*elements.operands(node), **node.params)
    elements.sources.add(node.source)
    shapes, (batch, m, n, k) = (p.batch, p.rows, p.columns), map(math.prod, (p.batch, p.rows, p.columns, p.summed))

    def place(b: Position, r: Position, c: Position) -> Any:
        return ix.ravel(p.place(b, r, c), node.aval.shape)

    def summed(b: Position, r: Position, c: Position) -> Store:
        total = ex.fold("add", p.summed, lambda term: (p.left(b, r, term), p.right(b, term, c)), b + r + c)
        return Store(buffer, place(b, r, c), total)

    is_small = k <= LONGEST_PLAIN_SUM and (batch * m * n * k <= SMALL_PRODUCT or m * n * k <= SMALL_MATRICES)
    if is_small or buffer.dtype.kind != "f" or max(batch, m, n, k) >= 2**31:
        _fill(elements, steps, shapes, summed)
        return
    left, a = _operand(elements, steps, p.left, (p.batch, p.rows, p.summed))
    right, b = _operand(elements, steps, p.right, (p.batch, p.summed, p.columns))
    c = _as_matrices(place(*_counters(shapes)), shapes)
    result = buffer if c else Buffer(buffer.dtype, buffer.count, next(elements.numbers))
    # TF32 holds every narrow float exactly, so for those it loses nothing.
    were_narrow = all(map(dtypes.is_narrow_float, node.params.get("widened_from") or [buffer.dtype]))
    tf32 = buffer.dtype == dtypes.float32 and (node.params.get("tf32") or were_narrow)
    params = {"matrices": (a, b, c or _dense(shapes)), "dtype": buffer.dtype, "tf32": bool(tf32)}
    steps.add_step(Call(gemm_p, params, [(left, node.aval), (right, node.aval)], [(result, node.aval)], node.source))
    if not c:
        whole = sum(shapes, ())
        _fill(
            elements,
            steps,
            shapes,
            lambda b, r, c: Store(buffer, place(b, r, c), word(result, ix.ravel(b + r + c, whole))),
        )
