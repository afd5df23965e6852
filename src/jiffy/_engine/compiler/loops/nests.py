"""Turning one stored node, with everything inlined into it, into loops over expressions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.base import DType, dtypes
from jiffy._engine.base.source import Source
from jiffy._engine.base.subnormals import flushed
from jiffy._engine.compiler.graph.fusion import fits_registers, register_limit, vector_axis
from jiffy._engine.compiler.graph.nodes import SAME_WORDS, ArrayNode, Constant, Operation
from jiffy._engine.compiler.loops.loop_orders import region_nest
from jiffy._engine.compiler.loops.schedule import Buffer, BufferKind, Load, Nest, Store
from jiffy._engine.core import ShapedArray
from jiffy._engine.kernel import expr as ex, index as ix
from jiffy._engine.kernel.expr import Expr, Pair, Words
from jiffy._engine.kernel.forms import Pointwise, Put, View
from jiffy._engine.kernel.index import IndexLike, Position
from jiffy._engine.topology.target import Target

_SURELY_NORMAL = 2.0**-126  # In any register.


def word(buffer: Buffer, at: IndexLike) -> Load:
    return ex.unique(Load, buffer, at)


def read(buffer: Buffer, dtype: DType, at: IndexLike, load: Callable[[Buffer, Any], Expr] = word) -> Any:
    if dtypes.kind(dtype) == "c":
        return Pair(load(buffer, at * 2), load(buffer, at * 2 + 1))
    if dtypes.is_wide_key(dtype):
        return Words(load(buffer, at * dtype.words + n) for n in range(dtype.words))
    return ex.from_memory(load(buffer, at), dtype)


def write(buffer: Buffer, dtype: DType, at: IndexLike, value: Any, readable: bool = False) -> list[Store]:
    parts = value if type(value) in (Pair, Words) else [ex.to_memory(value, dtype)]
    words = [(at * len(parts) + n, part) for n, part in enumerate(parts)] if len(parts) > 1 else [(at, parts[0])]
    return [Store(buffer, place, stored, word(buffer, place) if readable else None) for place, stored in words]


def is_computed(node: ArrayNode) -> bool:
    """Whether a kernel that reads the node works it out, rather than loading it."""
    return type(node) is Operation and not node.stored and node.primitive is not SAME_WORDS


class Elements:
    """Gives the expression for any element of any node."""

    def __init__(self) -> None:
        self.buffers: dict[ArrayNode, Buffer] = {}
        self.constants: list[np.ndarray] = []
        self.numbers = itertools.count()
        self.memo: dict[tuple[ArrayNode, Position], Any] = {}
        self.sources: set[Source | None] = set()

    def new_buffer(self, aval: ShapedArray, kind: BufferKind = "temporary", position: int = 0) -> Buffer:
        words = aval.storage.itemsize // ex.memory_dtype(aval.dtype).itemsize
        buffer = Buffer(ex.memory_dtype(aval.dtype), aval.size * words, next(self.numbers), kind, position)
        buffer.aval = aval
        return buffer

    def buffer(self, node: ArrayNode) -> Buffer:
        node = node.base
        if type(node) is Constant and node not in self.buffers:
            self.buffers[node] = self.new_buffer(node.aval, "constant", len(self.constants))
            self.constants.append(node.value)
        return self.buffers[node]

    def begin(self) -> None:
        """Start on another stored node."""
        self.memo, self.sources = {}, set()

    def at(self, node: ArrayNode, index: Position) -> Any:
        found = self.memo.get((node, index))
        if found is None:
            found = self.computed(node, index) if is_computed(node) else self._loaded(node, index)  # type: ignore[arg-type]
            self.memo[node, index] = found
        return found

    def _loaded(self, node: ArrayNode, index: Position) -> Any:
        aval = node.aval
        at = ix.ravel(index, aval.shape)
        if type(node) is Constant and type(at) is int and aval.size <= Target.small_constant:
            # Python and LLVM fold constants without flushing, so subnormals are left for the processor to load.
            number = ex.scalar(node.value.flat[at], aval.dtype)
            is_float = type(number) is ex.Const and number.dtype.kind == "f"
            if (is_float and abs(number.value) >= _SURELY_NORMAL) or flushed(node.value) is node.value:
                if is_float:
                    number.is_given = True
                return number
        return ex.scalar(0, aval.dtype) if aval.dtype == dtypes.float0 else read(self.buffer(node), aval.dtype, at)

    def computed(self, node: Operation, index: Position) -> Any:
        self.sources.add(node.source)
        form = node.form
        if type(form) is not Pointwise:
            return form.element(index, *self.operands(node), **node.params)
        shape, values = node.aval.shape, []
        for arg in node.args:
            own = arg.aval.shape
            values.append(
                self.at(arg, index if own == shape else tuple([i if n > 1 else 0 for i, n in zip(index, own)]))
            )
        value = form.element(*values, **node.params)
        value = value if node.pick is None else value[node.pick]
        return ex.rounded(value, node.aval.dtype) if form.computes else value

    def operands(self, node: ArrayNode) -> list[NodeOperand]:
        return [NodeOperand(self, arg) for arg in node.args]

    def signature(self, root: ArrayNode) -> tuple[Hashable, list[Buffer]]:
        """A key that is equal for nodes that do the same work, and the buffers that this one does it on."""
        numbers: dict[ArrayNode, int] = {}
        buffers: dict[Buffer, int] = {}
        parts: list[Hashable] = [root.region.runs]

        def visit(node: ArrayNode) -> int:
            if node not in numbers:
                part: Hashable = node  # A small constant may become part of the code.
                if type(node) is Operation and (node is root or is_computed(node)):
                    self.sources.add(node.source)
                    part = node.primitive, tuple(node.params.items()), node.pick, tuple(map(visit, node.args))
                elif type(node) is not Constant or node.aval.size > Target.small_constant:
                    part = buffers.setdefault(self.buffer(node), len(buffers))
                numbers[node] = len(parts)
                parts.append((part, node.aval))
            return numbers[node]

        visit(root)
        return tuple(parts), list(buffers)


class NodeOperand:
    __slots__ = ("elements", "node", "shape", "dtype")

    def __init__(self, elements: Elements, node: ArrayNode) -> None:
        self.elements, self.node, self.shape, self.dtype = elements, node, node.aval.shape, node.aval.dtype

    def __getitem__(self, index: Position) -> Any:
        return self.elements.at(self.node, tuple(index))


def _tiling(node: ArrayNode) -> Target | None:
    return node.region.target if node.region.target.vector_bytes else None


def whole_nests(elements: Elements, node: ArrayNode, buffer: Buffer, element: Callable[[Position], Any]) -> list[Nest]:
    """Fill a buffer of the node's shape. Each stretch between its seams gets a loop with no test in it."""
    shape, dtype = node.aval.shape, node.aval.dtype
    axis = vector_axis(shape) if node.seams else 0

    def piece(start: int, stop: int) -> Nest:
        def body(index: Position) -> list[Store]:
            index = (*index[:axis], index[axis] + start, *index[axis + 1 :]) if start else index
            return write(buffer, dtype, ix.ravel(index, shape), element(index), readable=True)

        part = (*shape[:axis], stop - start, *shape[axis + 1 :]) if node.seams else shape
        return region_nest(part, body, elements.sources, fits_registers(node), tile_for=_tiling(node))

    edges = [0, *sorted(node.seams), shape[axis] if shape else 1]
    return list(itertools.starmap(piece, itertools.pairwise(edges)))


class WriterOutput:
    """Collects what a `Writer` does: the node that it starts from, if any, and its nests."""

    def __init__(self, elements: Elements, node: ArrayNode, buffer: Buffer) -> None:
        self.elements, self.node, self.buffer = elements, node, buffer
        self.shape, self.dtype = node.aval.shape, node.aval.dtype
        self.start: ArrayNode | None = None
        self.nests: list[Nest] = []
        self.elements_written = 0

    def __getitem__(self, index: Position) -> Any:
        return read(self.buffer, self.dtype, ix.ravel(index, self.shape))

    def start_from(self, operand: NodeOperand) -> None:
        base = operand.node.base
        if base.stored or type(base.form) is not View:
            self.start = base
        else:
            self.region(self.shape, lambda index: Put(index, operand[index]))

    def region(
        self, shape: Sequence[int], body: Callable[[Position], Put | list[Put]], ordered: Sequence[int] = ()
    ) -> None:
        size = math.prod(shape)
        if not size:
            return

        puts_per_step = 1

        def stores(index: Position) -> list[Store]:
            nonlocal puts_per_step
            puts = found if type(found := body(index)) is list else [found]
            puts_per_step = len(puts)
            return [store for put in puts for store in stores_of(put, index)]

        def stores_of(put: Any, index: Position) -> list[Store]:
            at, value = ix.ravel(put.at, self.shape), put.value
            if put.combine is not None:
                # Not shared and not hoisted, because the word changes from one step to the next.
                def current(buffer: Buffer, place: IndexLike) -> Expr:
                    load = Load(buffer, place)
                    load.loops |= ix.loops_of(index)
                    return load

                value = ex.rounded(put.combine(read(self.buffer, self.dtype, at, current), value), self.dtype)
            return write(self.buffer, self.dtype, at, value)

        unroll = size <= register_limit(self.node.region)
        nest = region_nest(shape, stores, self.elements.sources, unroll, ordered, _tiling(self.node))
        nest.repeatable = not any(load.buffer is self.buffer for load in nest.loads)
        nest.overwrites = puts_per_step > 1 and not nest.repeatable
        self.nests.append(nest)
        self.elements_written += size * puts_per_step

    @property
    def regions_are_disjoint(self) -> bool:
        simple = all(nest.repeatable and not nest.ordered for nest in self.nests)
        return simple and self.start is None and self.elements_written == self.node.aval.size
