"""From a graph whose stored nodes are chosen to a schedule."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any, cast

from jiffy._engine.backends.cpu.codegen.tiling import product_kernels
from jiffy._engine.compiler.graph.fusion import has_elements
from jiffy._engine.compiler.graph.nodes import CARRY, CONSTANT, EXIT, FENCE, INPUT, RESULT, Node, Region
from jiffy._engine.compiler.loops.grouping import Grouper, keep_values_local
from jiffy._engine.compiler.loops.nests import Elements, WriterOutput, whole_nest
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    Declare,
    Kernel,
    Loop,
    Schedule,
    Target,
    Twin,
)
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.kernel.forms import Contraction
from jiffy._engine.primitives.basic.regions import branch_p, loop_p


class _Lowering:
    def __init__(self, target: Target, in_avals: list[ShapedArray]) -> None:
        self.target, self.elements = target, Elements()
        self.inputs = [self.elements.new_buffer(aval, "input", n) for n, aval in enumerate(in_avals)]
        self.results: dict[tuple[Node, int], Buffer] = {}
        self.groups: list[Any] = []
        self.products: dict[Hashable, tuple[list[Kernel], list[Buffer]]] = {}

    def region(self, region: Region, targets: list[Buffer]) -> tuple[list[Any], Any]:
        """The steps that leave the region's results in `targets`, and for a loop the steps and buffer of its test."""
        elements, steps, test = self.elements, Grouper(region.runs, self.groups), None
        for node in region.nodes:
            primitive = node.primitive
            if node.form is not None:
                if node.stored:
                    self.stored(node, steps)
            elif primitive is INPUT:
                elements.buffers[node] = self.inputs[node.params["position"]]
            elif primitive is RESULT or primitive is CARRY:
                elements.buffers[node] = self.results[node.params.get("loop") or node.args[0], node.params["position"]]
            elif primitive is EXIT:
                test, steps = (steps.finish(), elements.buffer(node.args[0])), Grouper(region.runs, self.groups)
            elif primitive is FENCE:
                steps.add_step(None, fence=True)
            elif primitive is loop_p or primitive is branch_p:
                self.control(node, steps)
            elif primitive is not CONSTANT:
                operands = [(elements.buffer(arg), arg.aval) for arg in node.args]
                avals = cast("list[ShapedArray]", node.aval)  # A call has one for each of its results.
                results = [(self.result(node, n, aval), aval) for n, aval in enumerate(avals)]
                steps.add_step(Call(primitive, node.params["params"], operands, results, node.source))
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

    def control(self, node: Node, steps: Grouper) -> None:
        regions = node.params["regions"]
        buffers = [self.result(node, n, x.aval) for n, x in zip(node.params["kept"], regions[0].results)]
        if node.primitive is branch_p:
            branches = [self.region(region, buffers)[0] for region in regions]
            steps.add_step(Branch(self.elements.buffer(node.args[0]), branches), fence=True)
            return
        for buffer, start in zip(buffers, node.args):
            steps.add_step(Copy(buffer, self.elements.buffer(start), node.region.runs))
        body, (test, predicate) = self.region(regions[0], buffers)
        running = self.elements.buffers.get(node.params["running"])
        steps.add_step(Loop(test, predicate, body, node.params["trips"], running), fence=True)

    def stored(self, node: Node, steps: Grouper) -> None:
        elements = self.elements
        elements.begin()
        buffer = elements.buffers[node] = elements.new_buffer(node.aval)
        if not buffer.count:
            steps.add_step(Declare(buffer))
        elif type(node.form) is Contraction:
            if self.target.lower_product is None:
                self.product(node, buffer, steps)
            else:
                self.target.lower_product(elements, node, buffer, steps)
        elif has_elements(node):
            nest = whole_nest(elements, node, buffer, partial(elements.computed, node))
            steps.add_nest(nest, fills=True, alone=node.cut)
        else:
            output = WriterOutput(elements, node, buffer)
            elements.sources.add(node.source)
            node.form.write(output, *elements.operands(node), **node.params)
            start = elements.buffer(output.start) if output.start else None
            if not output.nests:
                steps.add_step(Copy(buffer, start, node.region.runs) if start else Declare(buffer))
            alone = not output.regions_are_disjoint
            for nest in output.nests:
                steps.add_nest(nest, fills=False, alone=alone, start=start)
                start = None

    def product(self, node: Node, buffer: Buffer, steps: Grouper) -> None:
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


def lower(top: Region, in_avals: list[ShapedArray], target: Target) -> Schedule:
    """An output that is just an input or a constant is listed as that buffer, and nothing is copied."""
    lowering = _Lowering(target, in_avals)
    elements, results = lowering.elements, top.results
    top.results = [x for x in results if x.base.primitive not in (INPUT, CONSTANT)]
    written = [elements.new_buffer(x.aval, "output", n) for n, x in enumerate(top.results)]
    steps, _ = lowering.region(top, written)
    keep_values_local(steps, lowering.groups, target)
    fresh = iter(written)
    outputs = [elements.buffer(x) if x.base.primitive in (INPUT, CONSTANT) else next(fresh) for x in results]
    return Schedule(steps, lowering.inputs, elements.constants, outputs)
