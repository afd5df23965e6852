"""The CPU's part in making a schedule."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from jiffy._engine.backends.cpu.codegen.tile_plans import TilePlan, plan_tiles
from jiffy._engine.backends.cpu.codegen.tiling import Tiling
from jiffy._engine.backends.cpu.codegen.vectorising import VectorPlan
from jiffy._engine.backends.cpu.expansions.choosing import expansion_of
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.compiler.graph.nodes import Operation
from jiffy._engine.compiler.loops.epilogues import epilogue_of
from jiffy._engine.compiler.loops.grouping import Grouper
from jiffy._engine.compiler.loops.lowering import Lowering
from jiffy._engine.compiler.loops.nests import write
from jiffy._engine.compiler.loops.schedule import Buffer, For, Kernel, Nest, Store, Twin
from jiffy._engine.core import Array, Params, Primitive, state
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.kernel.index import Position, ravel


class CpuLowering(Lowering):
    target: CpuTarget

    def __init__(self, target: CpuTarget) -> None:
        super().__init__(target)
        self.products: dict[Hashable, tuple[list[Kernel], list[Buffer]]] = {}

    def expand(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        if (method := expansion_of(primitive)) is None:
            return NotImplemented
        builder: Any = state.trace
        with builder.hoisting(args):  # It may be made of loops, which do not move by themselves.
            return method(self.target, *args, **params)

    def work(self, body: list[For | Nest], depth: int) -> float:
        return VectorPlan(Kernel(body, 1), self.target, depth).work

    def product(self, node: Operation, buffer: Buffer, steps: Grouper) -> None:
        """Tiling is slow, and a network repeats a few products many times, so each is tiled once."""
        elements, shape, dtype = self.elements, node.aval.shape, buffer.dtype

        @cache
        def plan() -> TilePlan:
            described = node.form.describe(*elements.operands(node), **node.params)
            return plan_tiles(described, shape, dtype.itemsize, self.target)

        root = epilogue_of(node, elements)
        root = None if root in self.results_of_donating else root
        if root is not None and plan().writes_vectors:
            node.stored, buffer = False, elements.buffers.setdefault(root, elements.new_buffer(root.aval))
        else:
            root = node
        key, operands = elements.signature(root)

        def finish(at: Position, total: Expr) -> list[Store]:
            elements.memo[node, at] = total
            value = total if root is node else elements.computed(root, at)
            return write(buffer, root.aval.dtype, ravel(at, shape), value)

        if key not in self.products or any(kernel.is_scalar for kernel in self.products[key][0]):
            bodies = Tiling(elements, plan(), dtype, self.target).bodies(shape, finish)
            self.products[key] = list(map(steps.add_kernel, bodies)), [buffer, *operands]
            return
        kernels, theirs = self.products[key]
        renamed = dict(zip(theirs, [buffer, *operands]))
        for kernel in kernels:
            for own in kernel.writes:
                if own not in renamed and own.kind != "scratch":
                    renamed[own] = Buffer(own.dtype, own.count, next(self.elements.numbers))
            steps.add_step(Twin(kernel, renamed, self.elements.sources))
