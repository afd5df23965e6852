"""Running a loop on a block of independent examples at a time.

    while any(running): step(all)    ->    while any(running):                       a round, which Ctrl-C can end
                                               for each block:                       shared among threads
                                                   while any(running[block]) and few steps: step(block)

A block stays in the first cache and stops when its own examples have, and threads meet once a round.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.compiler.graph.blocks import block_count, corner_of, counted_loop, even_size
from jiffy._engine.compiler.graph.cuts import Cut, Part, Subgraph, corner_in, rebuild, shape_in
from jiffy._engine.compiler.graph.nodes import UNKNOWN_TRIPS, ArrayNode, Exit, LoopNode, Operation
from jiffy._engine.core import Array
from jiffy._engine.kernel.forms import Contraction, Pointwise, Reduction, View
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import scalar_like, zeros
from jiffy._engine.primitives.basic.reductions import reduce_or, reduce_sum
from jiffy._engine.primitives.basic.regions import loop_p
from jiffy._engine.primitives.calls.control import row, stacked, with_row
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice, dynamic_update_slice_p

# Work is in operations on single elements.
FEWEST_STEPS, LEAST_WORK = 8, 1 << 20
ROUND_WORK = 1 << 29  # Less than a tenth of a second on one core.
BLOCK_STEP_WORK = 4096  # What one step of a block should do to repay the calls of its kernels.
THREADED_STEP_WORK, MANY_BLOCKS = 1 << 24, 32  # Threads share so large a step better than a few blocks.
BLOCK_BYTES, FEWEST_LANES, FEWEST_PRODUCT_ROWS = 8 << 10, 32, 48  # Fewer lanes would be written out one by one.
MOST_PARTIAL_BYTES = 16 << 20
_PASSES_SUMS_ON = (el.add_any, views.transpose_p, views.reshape_p)


def _work(node: Operation) -> float:
    form = node.form
    if type(form) is Contraction:
        return math.sqrt(node.aval.size * node.args[0].aval.size * node.args[1].aval.size) / 2
    if type(form) is Reduction:
        return node.args[0].aval.size
    if getattr(form, "updates", False):
        return max(arg.aval.size for arg in node.args[1:])
    return node.aval.size * (form.cost if type(form) is Pointwise else type(form) is not View or form.irregular)


def _operations(loop: LoopNode) -> list[Operation] | None:
    """Those that a step needs, in order, unless it does anything else."""
    region = loop.regions[0]
    needed: set[Any] = set(region.results)
    for node in reversed(region.nodes):
        if type(node) is Operation:
            needed.update(node.args if node in needed else ())
        elif type(node) is not Exit and node not in loop.carries:
            return None
    return [node for node in region.nodes if type(node) is Operation and node in needed]


class _Blocks:
    """A loop, and an axis along which its steps are independent."""

    def __init__(self, wrap: Callable[..., Array], loop: LoopNode, subgraph: Subgraph, cut: Cut) -> None:
        self.wrap, self.loop, self.subgraph, self.cut = wrap, loop, subgraph, cut
        self.after: dict[ArrayNode, ArrayNode] = dict(zip(loop.carries, loop.regions[0].results))
        # Results that a scan stacks are written straight to their places.
        self.stacks = {
            carry: after
            for carry, after in self.after.items()
            if after.primitive is dynamic_update_slice_p and carry in cut.axes and after.args[1] in subgraph.splits
            if subgraph.readers[carry] == [(after, 0)] and not subgraph.readers[after]
            if loop.regions[0].results.count(after) == 1 and carry not in loop.regions[0].results
        }
        self.operations = [node for node in subgraph.splits if node not in self.stacks.values()]
        self.totals: set[ArrayNode] = set()

    def find_totals(self) -> bool:
        """Whether sums over the axis are only ever added to carries, of which each block can then have its own."""
        partial, readers, results = set[ArrayNode](self.cut.sums), self.subgraph.readers, self.loop.regions[0].results
        for node in self.operations:
            if not partial.isdisjoint(node.args):
                if node.primitive not in _PASSES_SUMS_ON:
                    return False
                partial.add(node)
                for arg in set(node.args) - partial:
                    if self.after.get(arg) is None or len(readers[arg]) > 1 or arg in results:
                        return False
                    self.totals.add(arg)
        for carry, after in self.after.items():
            chain = [after]
            while chain[-1].primitive is el.add_any and carry not in chain[-1].args:
                chain.append(max(chain[-1].args, key=lambda arg: arg.primitive is el.add_any))
            is_total = chain[-1].primitive is el.add_any and all(
                len(readers.get(x, ())) == (x is not after) for x in chain
            )
            if (after in partial) != (carry in self.totals) or (carry in self.totals and not is_total):
                return False
        return True

    def size(self, step_work: float) -> int | None:
        """How many examples make a block, if blocks are worth it."""
        cut, length = self.cut, self.cut.length
        nodes = [x for x in self.operations if x in cut.axes and _work(x) and not getattr(x.form, "updates", False)]
        if not nodes:
            return None
        is_across = any(math.prod(x.aval.shape[cut.axes[x] + 1 :]) < FEWEST_LANES for x in nodes)
        products = [x for x in cut.labels if type(x.form) is Contraction and any(a not in cut.axes for a in x.args)]
        unit = FEWEST_LANES if is_across else 1
        size = BLOCK_BYTES * length // max(x.aval.size * x.aval.dtype.itemsize for x in nodes)
        size = min(size, max(length // MANY_BLOCKS, 1)) if self.loop.running is None else min(size, 2 * FEWEST_LANES)
        size = max(size, math.ceil(BLOCK_STEP_WORK * length / step_work), FEWEST_PRODUCT_ROWS * bool(products), unit)
        # A few blocks should overlap little, and come in pairs.
        sizes = [even_size(length, near, 8 if is_across else 1) for near in (size, size * 3 // 2, size * 2)]
        size = min([max(each, unit) for each in sizes], key=lambda each: math.ceil(length / (2 * each)) * each)
        size = max(sizes[0], unit) if length >= 8 * sizes[0] else size
        count = math.ceil(length / size)
        repeated = count * sum(_work(x) for x in self.operations if x not in cut.labels)
        total_bytes = count * sum(x.aval.size * x.aval.dtype.itemsize for x in self.totals)
        if count < (MANY_BLOCKS if step_work > THREADED_STEP_WORK else 2) or total_bytes > MOST_PARTIAL_BYTES:
            return None
        return size if repeated + step_work * count * size / length < 1.3 * step_work else None

    def _test(self, state: dict[Any, Array]) -> Array:
        loop = self.loop
        return (
            el.lt(state[loop.carries[0]], loop.trips) if loop.running is None else reduce_or(state[loop.running], (0,))
        )

    def _steps(self, state: dict[Any, Array], part: Part, most: int) -> dict[Any, Array]:
        def step(done: Array, *carried: Array) -> Any:
            values = dict(zip(state, carried))

            def advance() -> list[Array]:
                stacks = {carry: values.pop(carry) for carry in self.stacks}
                rebuild(self.subgraph, self.operations, [part], values, self.wrap)
                for carry, update in self.stacks.items():
                    corner = [values[x] if x in values else self.wrap(x) for x in update.args[2:]]
                    corner[self.cut.axes[carry]] = corner_in(carry, [part])[self.cut.axes[carry]]
                    values[update] = dynamic_update_slice(stacks[carry], values[update.args[1]], corner)
                after = [self.after[carry] for carry in state]
                return [
                    el.add(done, 1),
                    *(values[x] if x in values else self._piece(x, self.wrap(x), part) for x in after),
                ]

            return el.and_(self._test(values), el.lt(done, most)), advance

        trips = min(most, self.loop.trips or most)  # Too low an estimate would put off the next look at Ctrl-C.
        return dict(
            zip(state, loop_p.bind(scalar_like(0, dtypes.int64), *state.values(), step=step, trips=trips, cut=True)[1:])
        )

    def _piece(self, node: ArrayNode, x: Array, part: Part) -> Array:
        return dynamic_slice(x, corner_in(node, [part]), shape_in(node, [part]))

    def _round(self, before: Sequence[Array], size: int, most: int) -> list[Array]:
        carries, length = self.loop.carries, self.cut.length
        count = block_count((length,), (size,))

        def block(number: Array, *wholes: Array) -> list[Array]:
            (start,) = corner_of(number, (length,), (size,))
            part = Part(self.cut, start, size, el.sub(el.mul(number, size), start) if length % size else None)
            state = {
                carry: whole
                if carry in self.stacks
                else zeros(x.aval)
                if carry in self.totals
                else self._piece(carry, x, part)
                for carry, x, whole in zip(carries, before, wholes)
            }
            return [
                x if carry in self.stacks
                else dynamic_update_slice(whole, x, corner_in(carry, [part])) if carry in self.cut.axes
                else with_row(whole, number, x)
                for (carry, x), whole in zip(self._steps(state, part, most).items(), wholes)
            ]  # fmt: skip

        empty = [
            x
            if carry in self.stacks
            else views.uninitialised_p.bind(aval=carry.aval if carry in self.cut.axes else stacked(carry.aval, count))
            for carry, x in zip(carries, before)
        ]
        return [
            y if carry in self.cut.axes else el.add(x, reduce_sum(y, (0,))) if carry in self.totals else row(y, 0)  # type: ignore[arg-type]
            for carry, x, y in zip(carries, before, counted_loop(count, empty, block, independent=True))
        ]

    def run(self, size: int, step_work: float) -> list[Array]:
        loop, most = self.loop, max(int(ROUND_WORK // step_work), FEWEST_STEPS)

        def step(*carried: Array) -> Any:
            return self._test(dict(zip(loop.carries, carried))), lambda: self._round(carried, size, most)

        return loop_p.bind(
            *map(self.wrap, loop.args), step=step, trips=loop.trips and math.ceil(loop.trips / most), cut=True
        )


def in_blocks_of_lanes(wrap: Callable[..., Array], loop: LoopNode) -> list[Array] | None:
    """The results of a scan or of a batched `while`, or None if it is best left whole."""
    trips = UNKNOWN_TRIPS if loop.running else loop.trips or 0
    largest = max([carry.aval.size for carry in loop.carries])
    if trips < FEWEST_STEPS or largest < 2 * FEWEST_LANES or (operations := _operations(loop)) is None:
        return None
    step_work = sum(map(_work, operations))
    if step_work * trips < LEAST_WORK or step_work < 2 * BLOCK_STEP_WORK:
        return None
    subgraph = Subgraph(operations, zip(loop.carries, loop.regions[0].results))
    seed = loop.running or max(loop.carries, key=lambda carry: (len(subgraph.readers[carry]) > 1, carry.aval.size))
    for axis in range(seed.aval.ndim):
        if seed.aval.shape[axis] > 1 and (cut := subgraph.follow((seed, axis))):
            blocks = _Blocks(wrap, loop, subgraph, cut)
            moved = sum(carry.aval.size for carry in loop.carries if carry not in blocks.stacks)
            if moved < step_work * FEWEST_STEPS / 2 and blocks.find_totals() and (size := blocks.size(step_work)):
                return blocks.run(size, step_work)
    return None
