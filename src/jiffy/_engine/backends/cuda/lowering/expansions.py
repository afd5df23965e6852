"""Other ways to write the operations whose form for the CPU would leave a GPU's threads idle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.lowering.products import lower_product, with_coalesced_invariants
from jiffy._engine.backends.cuda.lowering.sorts import can_sort, sorted_order
from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.nodes import Operation
from jiffy._engine.compiler.loops.grouping import Grouper
from jiffy._engine.compiler.loops.lowering import Lowering
from jiffy._engine.compiler.loops.schedule import Buffer
from jiffy._engine.core import Array, Params, Primitive
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.cumulative import LONGEST_PLAIN_SUM, Cumulative, in_blocks
from jiffy._engine.primitives.basic.reductions import Reduce
from jiffy._engine.primitives.indices import sorting
from jiffy._engine.primitives.products.dot import dot_general_p

SCAN_BLOCK, COLUMN_BLOCK = 32, 32


def expand(primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    if primitive is dot_general_p:
        return with_coalesced_invariants(*args, **params)
    if isinstance(primitive, Cumulative):
        (x,), axis = args, params["axis"]
        has_own_blocks = primitive.form is None or x.itemsize < 4 and dtypes.is_inexact(x.dtype) or is_opaque(x.dtype)
        has_own_blocks |= primitive.is_rounded_sum(x)
        if (
            x.size
            and x.shape[axis] > LONGEST_PLAIN_SUM
            and x.size // x.shape[axis] < GPU.enough_threads
            and not has_own_blocks
        ):
            return in_blocks(primitive, x, axis, params["reverse"], SCAN_BLOCK)
    elif isinstance(primitive, Reduce):
        (x,), axes = args, params["axes"]
        terms, is_columns = math.prod(x.shape[a] for a in axes), math.prod(x.shape[axes[-1] + 1 :]) > 1
        is_large = (
            x.size >= GPU.enough_threads * 4
            and x.size // terms < GPU.enough_threads
            and x.shape[axes[-1]] >= 4 * COLUMN_BLOCK
        )
        if is_columns and is_large and x.itemsize >= 4 and dtypes.kind(x.dtype) != "c":
            return primitive.in_blocks(x, axes, axes[-1], COLUMN_BLOCK)
    elif primitive is sorting.sort_p and can_sort(keys := args[: params["num_keys"]], axis := params["dimension"]):
        order = sorted_order(keys, axis, descending=False)
        return [sorting.take_along(x, order, axis) for x in args]
    elif primitive is sorting.top_k_p and params["k"] > 1 and can_sort(args, axis := params["axis"]):
        positions = views.slice_axis(sorted_order(args, axis, descending=True), axis, 0, params["k"])
        return [sorting.take_along(args[0], positions, axis), positions]
    return NotImplemented


class GpuLowering(Lowering):
    expand = staticmethod(expand)

    def product(self, node: Operation, buffer: Buffer, steps: Grouper) -> None:
        lower_product(self.elements, node, buffer, steps)
