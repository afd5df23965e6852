"""From a graph whose stored nodes are chosen to a schedule."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy._engine.compiler.graph.fusion import has_elements
from jiffy._engine.compiler.graph.nodes import (
    Constant,
    Control,
    Exit,
    Fence,
    HostCall,
    Input,
    LoopNode,
    Node,
    Operation,
    Region,
    Result,
)
from jiffy._engine.compiler.loops.grouping import Group, Grouper, keep_values_local
from jiffy._engine.compiler.loops.nests import Elements, WriterOutput, whole_nests
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    Counter,
    Declare,
    Loop,
    Schedule,
    Step,
    Tasks,
)
from jiffy._engine.core import ShapedArray
from jiffy._engine.kernel.forms import Contraction
from jiffy._engine.primitives.basic.elementwise import lt
from jiffy._engine.topology.target import Target


class Lowering(ABC):
    """Serves for one program. A back end says how it does products, and may write any operation in its own way.

    `expand(primitive, operands, params)` is asked before a primitive's own `expand`, and may return NotImplemented.
    `work(body, depth)` estimates the instructions of a kernel, none of whose loops above `depth` may be a vector.
    """

    expand: Callable[..., Any] | None = None
    work: Callable[..., float] | None = None

    def __init__(self, target: Target) -> None:
        self.target, self.elements = target, Elements()
        self.results: dict[tuple[Node, int], Buffer] = {}
        self.groups: list[Group] = []

    @abstractmethod
    def product(self, node: Operation, buffer: Buffer, steps: Grouper) -> None:
        """Add the steps that fill the buffer with a `Contraction`, or else that give its only reader a buffer."""

    def schedule(self, top: Region, in_avals: list[ShapedArray], donates: bool) -> Schedule:
        """An output that is just an input or a constant is listed as that buffer, and nothing is copied."""
        elements, results = self.elements, top.results
        # These may take over an operand, which tiles cannot do because they overlap.
        self.results_of_donating = {x.base for x in results} if donates else set()
        self.inputs = [elements.new_buffer(aval, "input", n) for n, aval in enumerate(in_avals)]
        top.results = [x for x in results if type(x.base) not in (Input, Constant)]
        written = [elements.new_buffer(x.aval, "output", n) for n, x in enumerate(top.results)]
        steps, _ = self.region(top, written)
        keep_values_local(steps, self.groups, self.target)
        fresh = iter(written)
        outputs = [elements.buffer(x) if type(x.base) in (Input, Constant) else next(fresh) for x in results]
        return Schedule(steps, self.inputs, elements.constants, outputs)

    def region(self, region: Region, targets: list[Buffer]) -> tuple[list[Step], Any]:
        """The steps that leave the region's results in `targets`, and for a loop the steps and buffer of its test."""
        elements, steps, test = self.elements, Grouper(region, self.groups, self.work), None
        for node in region.nodes:
            if type(node) is Operation:
                if node.stored and node not in elements.buffers:
                    self.stored(node, steps)
            elif type(node) is Input:
                elements.buffers[node] = self.inputs[node.position]
            elif type(node) is Result:
                elements.buffers[node] = self.results[node.owner, node.position]
            elif type(node) is Exit:
                test, steps = (steps.finish(), elements.buffer(node.args[0])), Grouper(region, self.groups, self.work)
            elif type(node) is Fence:
                steps.add_step(None, fence=True)
            elif isinstance(node, Control):
                self.control(node, steps)
            elif type(node) is HostCall:
                operands = [(elements.buffer(arg), arg.aval) for arg in node.args]
                results = [(self.result(node, n, aval), aval) for n, aval in enumerate(node.avals)]
                steps.add_step(Call(node.primitive, node.params, operands, results, node.source))
        # The assignments happen all at once, so a value that is about to be overwritten is set aside first.
        moves = [(target, elements.buffer(x)) for target, x in zip(targets, region.results)]
        moves, overwritten = [(target, source) for target, source in moves if target is not source], set(targets)
        for n, (target, source) in enumerate(moves):
            if source in overwritten:
                moves[n] = target, Buffer(source.dtype, source.count, next(elements.numbers))
                steps.add_step(Copy(moves[n][1], source, region.runs))
        return steps.finish() + [Copy(target, source, region.runs) for target, source in moves], test

    def result(self, node: Node, position: int, aval: ShapedArray) -> Buffer:
        buffer = self.results[node, position] = self.elements.new_buffer(aval)
        return buffer

    def control(self, node: Control, steps: Grouper) -> None:
        regions = node.regions
        buffers = [self.result(node, n, x.aval) for n, x in zip(node.kept, regions[0].results)]
        if type(node) is not LoopNode:
            branches = [self.region(region, buffers)[0] for region in regions]
            steps.add_step(Branch(self.elements.buffer(node.args[0]), branches), fence=True)
            return
        for buffer, start in zip(buffers, node.args):
            steps.add_step(Copy(buffer, self.elements.buffer(start), node.region.runs))
        body, (test, predicate) = self.region(regions[0], buffers)
        running = self.elements.buffers.get(node.running) if node.running else None
        tasks = Tasks(node.region.runs) if regions[0].independent else None
        steps.add_step(Loop(test, predicate, body, node.trips, running, self._counter(node), tasks), fence=True)

    def _counter(self, loop: LoopNode) -> Counter | None:
        test = next(node.args[0] for node in loop.regions[0].nodes if type(node) is Exit)
        if test.primitive is not lt or test.args[0] not in loop.carries or test.args[0].aval.dtype.kind != "i":
            return None
        (value, limit), buffers = test.args, self.elements.buffers
        if limit.region is loop.regions[0] and type(limit) is not Constant:
            return None
        return Counter(
            buffers[value], limit.value.item() if type(limit) is Constant else buffers.get(limit), loop.source
        )

    def stored(self, node: Operation, steps: Grouper) -> None:
        elements = self.elements
        elements.begin()
        buffer = elements.buffers[node] = elements.new_buffer(node.aval)
        if not buffer.count:
            steps.add_step(Declare(buffer))
        elif type(node.form) is Contraction:
            self.product(node, buffer, steps)
        elif has_elements(node):
            nests = whole_nests(elements, node, buffer, partial(elements.computed, node))
            for nest in nests:
                steps.add_nest(nest, fills=len(nests) == 1 and nest.in_order, alone=node.cut or not nest.in_order)
        else:
            output = WriterOutput(elements, node, buffer)
            elements.sources.add(node.source)
            node.form.write(output, *elements.operands(node), **node.params)
            start = elements.buffer(output.start) if output.start else None
            if not output.nests:
                steps.add_step(Copy(buffer, start, node.region.runs) if start else Declare(buffer))
            alone = not output.regions_are_disjoint
            for nest in output.nests:
                steps.add_nest(nest, fills=False, alone=alone or not nest.in_order, start=start)
                start = None
