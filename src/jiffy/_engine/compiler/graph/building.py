"""From a traced program to a graph: calls are inlined, composites expanded, duplicates merged, invariants hoisted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.compiler.graph.nodes import (
    COPY,
    UNKNOWN_TRIPS,
    ArrayNode,
    BranchNode,
    Constant,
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
from jiffy._engine.compiler.graph.rewrites import NodeTracer, rewrite
from jiffy._engine.compiler.graph.sparse_sums import SparseSums
from jiffy._engine.compiler.graph.stacked_products import Factors, is_thin, take_out_products
from jiffy._engine.compiler.graph.updated_rows import scan_in_place
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, Params, Primitive, ShapedArray, as_array, shaped
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.tracing import Trace, evaluate_on_host, leaked, use_trace
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.kernel.forms import View
from jiffy._engine.primitives.basic.elementwise import add_any
from jiffy._engine.primitives.basic.regions import branch_p, loop_p
from jiffy._engine.primitives.basic.views import reshape_p, transpose_p, uninitialised_p
from jiffy._engine.primitives.calls.callbacks import pure_callback_p
from jiffy._engine.primitives.calls.control import (
    check_operands,
    checkpoint_p,
    custom_jvp_call_p,
    jit_p,
    optimization_barrier_p,
    scan_p,
    stacked,
    with_row,
)
from jiffy._engine.primitives.products.dot import dot_general_p
from jiffy._engine.topology.target import Target
from jiffy._engine.transforms.equality import same_parameters

_SAME_BYTES = View(lambda index, x: x[index])
# Calls are opened, so that what is in them is merged. The others are there to be kept apart.
_NEVER_MERGED = {jit_p, custom_jvp_call_p, checkpoint_p, optimization_barrier_p, uninitialised_p, pure_callback_p}
MOST_COMPARED = 8  # Of the earlier operations on the same operands, so that compile time stays linear.


def _bare(aval: ShapedArray) -> ShapedArray:
    """Code depends on nothing but the shape and the dtype."""
    return shaped(aval.shape, aval.dtype) if aval.weak_type or aval.is_marked else aval


def _is_permuted(node: ArrayNode) -> bool:
    return (node.args[0] if node.primitive is reshape_p else node).primitive is transpose_p


class GraphBuilder(Trace):
    __slots__ = ("top", "region", "known", "done", "held", "sparse_sums", "expand", "factors")

    def __init__(self, target: Target, expand: Callable[..., Any] | None) -> None:
        self.expand = expand
        self.top = self.region = Region(target)
        self.known: dict[Any, Any] = {}
        self.done: dict[Any, list[tuple[Region, Params, Any]]] = {}
        self.held: list[Any] = []  # Keeps alive the constants that are known by their id.
        self.factors: dict[ArrayNode, Factors] = {}  # Of the thin products in loops.
        self.sparse_sums = SparseSums(self)

    def node(self, value: Any) -> ArrayNode:
        if type(value) is NodeTracer:
            return value.node
        value = as_array(value)
        if not isinstance(value, ConcreteArray):
            raise leaked(value)
        aval = _bare(value.aval)
        key = (aval, value._value.tobytes()) if aval.size <= 16 else id(value)
        found = self.known.get(key)
        if found is None:
            self.held.append(value)
            found = self.known[key] = Constant(self.top, aval, value._value)
        return found

    def wrap(self, node: ArrayNode) -> Array:
        return NodeTracer(self, node)

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        result = None
        if self.top.target.vector_bytes and any([_is_permuted(arg.node) for arg in args if type(arg) is NodeTracer]):
            from jiffy._engine.compiler.graph.layouts import in_memory_order

            result = in_memory_order(self.wrap, self._process, primitive, tuple(map(self.node, args)), params)
        result = self._process(primitive, args, params) if result is None else result
        if primitive is dot_general_p and self.region.runs > 1 and is_thin(*args, params):  # type: ignore[call-arg]
            self.factors[self.node(result)] = Factors(*args, params, tuple(range(result.ndim)))  # type: ignore[call-arg]
        elif primitive is transpose_p and (factors := self.factors.get(getattr(args[0], "node", None))):  # type: ignore[arg-type]
            order = tuple([factors.order[axis] for axis in params["permutation"]])
            self.factors[self.node(result)] = factors._replace(order=order)
        return result

    def _process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is loop_p:
            return self._loop(args, **params)
        if primitive is branch_p:
            return self._branch(args[0], **params)
        if primitive.form is None and primitive not in _NEVER_MERGED:
            return self._once(primitive, args, params)
        return self._anew(primitive, args, params)

    def _once(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        """A loop, a sort or a factorisation that the program has already done on these operands is not done again."""
        if primitive.effects is not None and primitive.effects(*[x.aval for x in args], **params):
            return self._anew(primitive, args, params)
        earlier = self.done.setdefault((primitive, *map(self.node, args)), [])
        for region, own, results in earlier[-MOST_COMPARED:]:
            if region.is_open and region.depth <= self.region.depth and same_parameters(own, params):
                return list(results) if primitive.multiple_results else results
        results = self._anew(primitive, args, params)
        earlier.append((self.region, params, tuple(results) if primitive.multiple_results else results))
        return results

    def _anew(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is scan_p and (results := scan_in_place(*args, **params)) is not NotImplemented:
            return results
        if self.expand is not None and (expanded := self.expand(primitive, args, params)) is not NotImplemented:
            return expanded
        if primitive.expand is not None:
            expanded = primitive.expand(*args, **params)
            if expanded is not NotImplemented:
                return expanded
        nodes = tuple(map(self.node, args))
        if primitive is optimization_barrier_p:
            Fence(self.region)
            fenced = [Operation(self.region, x.aval, primitive, (x,), {}) for x in nodes]
            for node in fenced:
                node.form = _SAME_BYTES
            return list(map(self.wrap, fenced))
        aval = primitive.type_rule(*[node.aval for node in nodes], **params)
        form = primitive.form
        if getattr(form, "computes", False):
            types = [node.aval for node in nodes] + (aval if primitive.multiple_results else [aval])
            if any([is_opaque(typed.dtype) for typed in types]):
                from jiffy._engine.compiler.graph.small_numbers import by_wide_numbers

                if (result := by_wide_numbers(primitive, args, params, types[-1].dtype)) is not NotImplemented:
                    return result
                form = None
        if form is None:
            return self._host_call(primitive, nodes, params, aval)
        if primitive.multiple_results:
            return [self._pure(primitive, nodes, params, _bare(one), pick) for pick, one in enumerate(aval)]
        aval = _bare(aval)
        if not aval.size or primitive is uninitialised_p:
            return self.wrap(Operation(self.region, aval, uninitialised_p, (), {"aval": aval}))
        constants = [node for node in nodes if type(node) is Constant] if aval.size == 1 else None
        if constants is not None and len(constants) == len(nodes):
            self.top.has_read_large_constants |= any([node.aval.size > Target.small_constant for node in nodes])
            return evaluate_on_host(primitive, [ConcreteArray(node.aval, node.value) for node in constants], params)
        simpler = rewrite(self, primitive, nodes, params, aval)
        if simpler is None and primitive is add_any:
            simpler = self.sparse_sums.add(*nodes)
        return self._pure(primitive, nodes, params, aval) if simpler is None else simpler

    def _pure(
        self, primitive: Primitive, args: tuple[ArrayNode, ...], params: Params, aval: Any, pick: Any = None
    ) -> Array:
        key = (primitive, args, tuple(params.items()), pick)
        node = self.known.get(key)
        if node is None or not node.region.is_open:
            node = self.known[key] = Operation(self._outermost(args), aval, primitive, args, params)
            node.pick = pick
        return self.wrap(node)

    def _outermost(self, args: Sequence[ArrayNode]) -> Region:
        """Where an operation on these runs least often."""
        region = self.region.floor
        for arg in args:
            if arg.region.depth > region.depth:
                region = arg.region
        return region

    @contextmanager
    def hoisting(self, args: Sequence[Any]) -> Iterator[None]:
        """Build as far outside loops as these operands allow."""
        inside, self.region = self.region, self._outermost([arg.node for arg in args if type(arg) is NodeTracer])
        yield
        self.region = inside

    def in_memory(self, value: Any) -> ArrayNode:
        """A node whose bytes will exist. A view is written out where it is needed, so that it can be overwritten."""
        node = self.node(value)
        base = node.base
        if type(base.form) is View or (type(base) is Constant and base.aval.size == 1):
            return Operation(self.region, node.aval, COPY, (node,), {})
        return node

    def _results(self, owner: Node, avals: Sequence[ShapedArray]) -> list[Array]:
        results = [Result(self.region, _bare(aval), n) for n, aval in enumerate(avals)]
        for result in results:
            result.owner = owner
        return list(map(self.wrap, results))

    def _host_call(self, primitive: Primitive, args: tuple[ArrayNode, ...], params: Params, aval: Any) -> Any:
        if primitive.evaluate is None:
            raise NotImplementedError(f"The primitive {primitive.name!r} cannot be compiled: it has no lowering rule.")
        avals = list(aval) if primitive.multiple_results else [aval]
        # A user's function stays in its loop, which may be all that guards it.
        may_move = primitive.effects is None and primitive is not pure_callback_p
        with self.hoisting(list(map(self.wrap, args))) if may_move else nullcontext():
            operands = tuple([self.in_memory(self.wrap(arg)) for arg in args])
            results = self._results(HostCall(self.region, primitive, operands, params, avals), avals)
        return results if primitive.multiple_results else results[0]

    def _inside(self, region: Region, build: Callable[[], Sequence[Any]]) -> Region:
        outer, self.region = self.region, region
        region.results = list(map(self.in_memory, build()))
        region.is_open, self.region = False, outer
        return region

    def _loop(
        self,
        init: Sequence[Array],
        step: Callable[..., Any],
        trips: int | None,
        running: int | None = None,
        divides: bool = False,
        independent: bool = False,
        cut: bool = False,
    ) -> list[Array]:
        if trips == 1:
            return step(*init)[1]()
        starts, outer, moved = list(map(self.in_memory, init)), self.region, list[tuple[int, Factors]]()
        region = Region(self.top.target, self.region, UNKNOWN_TRIPS if trips is None else trips, divides)
        region.independent = independent
        carries = [Result(region, start.aval, n) for n, start in enumerate(starts)]

        def build() -> Sequence[Any]:
            keep_going, advance = step(*map(self.wrap, carries))
            Exit(region, (self.in_memory(keep_going),))
            results = advance()
            if trips is None or divides or cut or not any(node.region is region for node in self.factors):
                return results
            nodes = list(map(self.node, results))
            moved.extend(take_out_products(region, carries, nodes, self.factors, trips, self.wrap))
            for x in [x for _, factors in moved for x in factors[:2]]:
                aval = _bare(stacked(x.aval, trips))
                starts.append(Operation(outer, aval, uninitialised_p, (), {"aval": aval}))
                carries.append(Result(region, aval, len(carries)))
                nodes.append(self.node(with_row(self.wrap(carries[-1]), self.wrap(carries[0]), x)))
            return list(map(self.wrap, nodes))

        self._inside(region, build)
        check_operands("a loop's next step", [x.aval for x in region.results], [carry.aval for carry in carries])
        loop = LoopNode(self.region, tuple(starts), [region])
        loop.carries, loop.trips, loop.running = carries, trips, None if running is None else carries[running]
        for carry in carries:
            carry.owner = loop
        results = None
        if region.target.most_block_bytes and not (divides or cut or outer.level < outer.depth):
            from jiffy._engine.compiler.graph.lanes import in_blocks_of_lanes

            results = in_blocks_of_lanes(self.wrap, loop)
        results = results or self._results(loop, [carry.aval for carry in carries])
        stacks = iter(results[len(init) :])
        results = [x if after is carry else y for x, y, carry, after in zip(init, results, carries, region.results)]
        for position, factors in moved:
            results[position] = add_any(results[position], factors.of_stacks(next(stacks), next(stacks)))
        return results

    def _branch(self, index: Array, branches: Sequence[Callable[[], Any]], avals: Sequence[Any]) -> list[Array]:
        chooser = self.node(index)
        if type(chooser) is Constant:
            return branches[int(chooser.value)]()
        chooser = self.in_memory(index)
        regions = [self._inside(Region(self.top.target, self.region), branch) for branch in branches]
        for region in regions:
            check_operands("the end of a branch", [x.aval for x in region.results], avals)
        return self._results(BranchNode(self.region, (chooser,), regions), avals)


def build_graph(program: ClosedJaxpr, target: Target, expand: Callable[..., Any] | None) -> Region:
    builder = GraphBuilder(target, expand)
    if not all(type(aval) is ShapedArray for aval in program.in_avals):
        raise NotImplementedError(f"{here()}: only programs on arrays can be compiled, but got {program.in_avals}.")
    inputs = [builder.wrap(Input(builder.top, _bare(aval), n)) for n, aval in enumerate(program.in_avals)]
    with use_trace(builder):
        builder.top.results = list(map(builder.in_memory, call(program, *inputs)))
        if target.most_block_bytes and any(type(key) is tuple and key[0] is dot_general_p for key in builder.known):
            from jiffy._engine.compiler.graph.row_blocks import tile_huge_products

            builder.done.clear()  # It replaces nodes.
            tile_huge_products(builder)
    # Results get their memory by the program's types, which may be wrong if it was put together by hand.
    check_operands("the end of this program", [node.aval for node in builder.top.results], program.out_avals)
    builder.held.clear()  # The builder is in a cycle, and would keep them until the garbage collector ran.
    return builder.top
