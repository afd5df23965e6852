"""The CPU's part in making a schedule."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jiffy._engine.backends.cpu.codegen.tiling import product_kernels
from jiffy._engine.backends.cpu.expansions.fourier import expand_fft
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.compiler.graph.nodes import Operation
from jiffy._engine.compiler.loops.grouping import Grouper
from jiffy._engine.compiler.loops.lowering import Lowering
from jiffy._engine.compiler.loops.schedule import Buffer, Kernel, Twin
from jiffy._engine.core import Array, Params, Primitive
from jiffy._engine.primitives.products.fourier import fft_p

_EXPANSIONS: dict[Primitive, Callable[..., Any]] = {fft_p: expand_fft}


class CpuLowering(Lowering):
    target: CpuTarget

    def __init__(self, target: CpuTarget) -> None:
        super().__init__(target)
        self.products: dict[Hashable, tuple[list[Kernel], list[Buffer]]] = {}

    def expand(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        method = _EXPANSIONS.get(primitive)
        return method(self.target, *args, **params) if method else NotImplemented

    def product(self, node: Operation, buffer: Buffer, steps: Grouper) -> None:
        """Tiling is slow, and a network repeats a few products many times, so each is tiled once."""
        key, operands = self.elements.signature(node)
        if key not in self.products or any(kernel.is_scalar for kernel in self.products[key][0]):
            bodies = product_kernels(self.elements, node, buffer, self.target)
            self.products[key] = list(map(steps.add_kernel, bodies)), [buffer, *operands]
            return
        kernels, theirs = self.products[key]
        renamed = dict(zip(theirs, [buffer, *operands]))
        for kernel in kernels:
            for own in kernel.writes:
                if own not in renamed and own.kind != "scratch":
                    renamed[own] = Buffer(own.dtype, own.count, next(self.elements.numbers))
            steps.add_step(Twin(kernel, renamed, self.elements.sources))
