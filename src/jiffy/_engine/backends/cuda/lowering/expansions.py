"""Other ways to write the operations whose form for the CPU would leave a GPU's threads idle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.libraries.jobs import Declined, Planner
from jiffy._engine.backends.cuda.lowering import attention, convolutions, linalg, tensor_cores
from jiffy._engine.backends.cuda.lowering.products import lower_product, with_coalesced_invariants
from jiffy._engine.backends.cuda.lowering.sorts import can_sort, sorted_order
from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.nodes import Operation, compiler_primitive
from jiffy._engine.compiler.graph.rewrites import NodeTracer
from jiffy._engine.compiler.loops.grouping import Grouper
from jiffy._engine.compiler.loops.lowering import Lowering
from jiffy._engine.compiler.loops.schedule import Buffer
from jiffy._engine.core import Array, Params, Primitive, state
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.kernel.forms import Operand, View
from jiffy._engine.kernel.index import Position
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.cumulative import LONGEST_PLAIN_SUM, Cumulative, in_blocks
from jiffy._engine.primitives.basic.reductions import Reduce
from jiffy._engine.primitives.indices import sorting
from jiffy._engine.primitives.products.convolution import conv_general_dilated_p
from jiffy._engine.primitives.products.dot import dot_general_p
from jiffy._engine.topology.target import Target

SCAN_BLOCK, COLUMN_BLOCK = 32, 32


def _product(planner: Planner, x: Array, y: Array, **params: Any) -> Any:
    narrow = tensor_cores.narrow_product(planner, x, y, **params)
    return with_coalesced_invariants(x, y, **params) if narrow is NotImplemented else narrow


def _rolled_element(index: Position, x: Operand, axis: int, start: int) -> Any:
    return x[(*index[:axis], (index[axis] + start) % x.shape[axis], *index[axis + 1 :])]


_roll_p = compiler_primitive("roll", lambda x, axis, start: x, View(_rolled_element))


def _as_roll(parts: Sequence[Array], dimension: int) -> Any:
    """The end of an array joined to its start is a view, which a stencil reads with no trip through memory."""
    nodes = [x.node for x in parts if type(x) is NodeTracer and x.node.primitive is views.slice_p]
    if not len(parts) == len(nodes) == 2 or nodes[0].args != nodes[1].args:
        return NotImplemented
    (whole,), start = nodes[0].args, parts[1].shape[dimension]
    shape, origin = whole.aval.shape, (0,) * whole.aval.ndim
    corner, end = ((*each[:dimension], start, *each[dimension + 1 :]) for each in (origin, shape))
    boxes = [(node.params["start_indices"], node.params["limit_indices"], node.params["strides"]) for node in nodes]
    if boxes != [(corner, shape, None), (origin, end, None)] or whole.aval.size < GPU.most_steps:
        return NotImplemented
    return _roll_p.bind(NodeTracer(state.trace, whole), axis=dimension, start=start)


# Each gives the results or NotImplemented, or raises `Declined`.
_BY_LIBRARIES: dict[Primitive, Any] = {
    dot_general_p: _product,
    conv_general_dilated_p: convolutions.convolved,
    **attention.RULES,
    **linalg.RULES,
}


def expand(planner: Planner, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    if primitive in _BY_LIBRARIES:
        with suppress(Declined):
            return _BY_LIBRARIES[primitive](planner, *args, **params)
    if primitive is el.convert_element_type:
        return tensor_cores.converted(args[0], **params)
    if primitive is views.concatenate_p:
        return _as_roll(args, **params)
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
    """The `planner` says which jobs NVIDIA's libraries take."""

    def __init__(self, target: Target, planner: Planner) -> None:
        super().__init__(target)
        self.planner, self.expand = planner, partial(expand, planner)

    def product(self, node: Operation, buffer: Buffer, steps: Grouper) -> None:
        lower_product(self.planner, self.elements, node, buffer, steps)
