"""The compiler's output, as data: buffers, and the steps that fill them. Back ends turn it into code."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple, final

import numpy as np

from jiffy._engine.base import DType, Shape
from jiffy._engine.base.source import Source, describe
from jiffy._engine.core import Params, Primitive, ShapedArray
from jiffy._engine.kernel.expr import Expr, Fold, Indexed, RoutineCall, walk
from jiffy._engine.kernel.index import IndexLike

_OPERATION_COSTS = {"div": 4, "rem": 8, "sqrt": 5, "const": 0, "result": 0, "bitcast": 0}


def operation_cost(expr: Expr) -> int:
    """In instructions, roughly."""
    return expr.routine.cost if type(expr) is RoutineCall else _OPERATION_COSTS.get(expr.op, 1)


BufferKind = Literal["input", "constant", "output", "temporary", "scratch", "registers"]


class Buffer:
    """`count` words of `dtype`, flat.

    `kind` is "input", "constant" or "output", with `position` among those; "temporary"; "scratch", which one thread
    uses within one kernel; or "registers", when every read is served by the write just before it. A temporary or
    scratch buffer is at byte `offset`. Buffers that share memory have one `home`, and only its placement counts.
    """

    __slots__ = ("dtype", "count", "kind", "position", "offset", "home", "number", "private_depth", "swaps", "aval")

    def __init__(
        self, dtype: DType, count: int, number: int, kind: BufferKind = "temporary", position: int = 0
    ) -> None:
        self.dtype, self.count, self.number, self.kind, self.position = dtype, count, number, kind, position
        self.offset: int | None = None
        self.home = self
        self.aval: ShapedArray | None = None  # The array that it holds, unless it is one of the compiler's own.
        self.private_depth = 0  # A scratch buffer holds one step of this many outer loops, and ignores their counters.
        self.swaps = False  # Whether it trades memory with another buffer at run time.

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    def __repr__(self) -> str:
        home = self.home
        return f"{home.kind}{home.position if home.kind in ('input', 'constant', 'output') else home.number}"


Access = tuple[Buffer, IndexLike]


class Load(Indexed):
    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, at: IndexLike) -> None:
        super().__init__(at, buffer.dtype)
        self.op, self.buffer = "load", buffer

    @property
    def access(self) -> Access:
        return self.buffer, self.at


def loads_in(exprs: Sequence[Expr]) -> list[Load]:
    return [expr for expr in walk(exprs) if type(expr) is Load]


class Store(NamedTuple):
    buffer: Buffer
    at: IndexLike
    value: Expr
    load: Load | None = None  # The expression that reads this word back, if it may be given the value directly.


class Nest:
    """Stores under a stack of loops, whose lengths by depth are `loops`. A fold's loops come after those."""

    def __init__(
        self, loops: Sequence[int], stores: list[Store], sources: set[Source | None], ordered: int = 0
    ) -> None:
        self.loops, self.stores, self.sources = tuple(loops), stores, sources
        self.ordered = ordered  # Bit d is set if the loop at depth d must run in order.
        self.exprs = walk([part for store in stores for part in (store.value, store.at)])
        self.loads = [expr for expr in self.exprs if type(expr) is Load]
        self.folds = [expr for expr in self.exprs if type(expr) is Fold]
        self.in_order = True  # Whether it goes through its region in row-major order.
        self.fills = False  # Whether that region is a whole buffer.
        self.repeatable = True  # Whether it never reads what it writes.
        self.overwrites = False  # Whether it writes over another buffer that its kernel reads.
        self.early_loads: Sequence[Load] = ()  # Of that, for the nests after it in the same loop.

    @property
    def may_repeat(self) -> bool:
        """Whether running a step twice is harmless."""
        return self.repeatable and not self.overwrites

    @property
    def lengths(self) -> Shape:
        """Of its own loops and then its folds'."""
        return self.loops + (self.folds[0].lengths if self.folds else ())

    @property
    def accesses(self) -> list[Access]:
        return [load.access for load in self.loads] + [(store.buffer, store.at) for store in self.stores]

    def indices(self) -> Iterator[IndexLike]:
        yield from (store.at for store in self.stores)
        yield from (load.at for load in self.loads)
        yield from (expr.at for expr in self.exprs if type(expr) is Indexed)


class For:
    """A loop within a kernel. A `width` says that it has been sized to be exactly one vector operation wide."""

    def __init__(self, depth: int, length: int, body: list[For | Nest], width: int | None = None) -> None:
        self.depth, self.length, self.body, self.width = depth, length, body, width


def nests_in(body: Sequence[For | Nest]) -> Iterator[Nest]:
    for item in body:
        if isinstance(item, Nest):
            yield item
        else:
            yield from nests_in(item.body)


class Kernel:
    """One loop with everything fused into it, or a run of scalar stores with no loop around them."""

    def __init__(self, body: list[For | Nest], runs: int) -> None:
        self.body, self.runs = body, runs
        self.reads: dict[Buffer, None] = {}
        self.writes: dict[Buffer, None] = {}
        self.scratch_bytes = 0
        self.why_apart = ""  # Why it is not part of an earlier kernel.

    @property
    def is_scalar(self) -> bool:
        return all(isinstance(item, Nest) and not item.folds for item in self.body)

    @property
    def sources(self) -> set[Source]:
        return {source for nest in nests_in(self.body) for source in nest.sources if source}


class Twin(Kernel):
    """An earlier kernel, run on other buffers. The body is the original's, and names the original's buffers."""

    def __init__(self, original: Kernel, renamed: dict[Buffer, Buffer], sources: set[Source | None]) -> None:
        super().__init__(original.body, original.runs)
        self.original, self.renamed, self.why_apart = original, renamed, original.why_apart
        self.reads = dict.fromkeys(renamed.get(buffer, buffer) for buffer in original.reads)
        self.writes = dict.fromkeys(renamed[buffer] for buffer in original.writes if buffer.kind != "scratch")
        self._sources = set(filter(None, sources))

    @property
    def sources(self) -> set[Source]:
        return self._sources


@final
class Copy:
    """With `swap`, the two buffers trade memory instead."""

    def __init__(self, target: Buffer, source: Buffer, runs: int) -> None:
        self.target, self.source, self.runs, self.swap = target, source, runs, False


@final
class Declare(NamedTuple):
    """The buffer's life starts here, with no contents."""

    buffer: Buffer


@final
class Call(NamedTuple):
    """An operation that is not a kernel: a library routine, or the primitive's `evaluate` on the host."""

    primitive: Primitive
    params: Params
    operands: list[tuple[Buffer, ShapedArray]]
    results: list[tuple[Buffer, ShapedArray]]
    source: Source | None


class Counter(NamedTuple):
    """The integer that a loop runs up to `limit`, which is None if it is not in memory."""

    value: Buffer
    limit: Buffer | int | None
    source: Source | None


class Tasks:
    """Says that a loop's steps are independent. Planning memory then finds out whether threads can share them."""

    def __init__(self, runs: int) -> None:
        self.runs = runs  # Of the whole loop, per call.
        self.can_share = False
        self.private: set[Buffer] = set()  # Each thread has its own of these, in an arena of `arena_bytes`.
        self.arena_bytes = 0


@final
class Loop(NamedTuple):
    """Repeat: run `test`; stop if `predicate` is zero; run `body`. `trips` is how often, if that is known.

    With `running`, the test is whether any of its flags is set, and the body leaves alone each lane whose flag is not.
    """

    test: list[Step]
    predicate: Buffer
    body: list[Step]
    trips: int | None
    running: Buffer | None
    counter: Counter | None
    tasks: Tasks | None = None


@final
class Branch(NamedTuple):
    chooser: Buffer
    branches: list[list[Step]]


Step = Kernel | Copy | Declare | Call | Loop | Branch


class Schedule:
    def __init__(
        self, steps: list[Step], inputs: list[Buffer], constants: list[np.ndarray], outputs: list[Buffer]
    ) -> None:
        self.steps, self.inputs, self.constants, self.outputs = steps, inputs, constants, outputs
        self.arena_bytes = 0
        self.has_read_large_constants = False
        self.overwritten: list[int] = []  # The positions of the donated inputs that are written to.


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if type(step) is Loop:
            yield from all_steps(step.test + step.body)
        elif type(step) is Branch:
            yield from all_steps(sum(step.branches, []))


def reads_and_writes(step: Step) -> tuple[Collection[Buffer], Collection[Buffer]]:
    """Of the step itself, not of the steps inside it. A buffer that is only partly written is also read."""
    if isinstance(step, Kernel):
        return step.reads, step.writes
    if type(step) is Copy:
        return (step.source,), (step.target,)
    if type(step) is Call:
        return [buffer for buffer, _ in step.operands], [buffer for buffer, _ in step.results]
    if type(step) is Declare:
        return (), (step.buffer,)
    return (step.predicate if type(step) is Loop else step.chooser,), ()


def _body_lines(body: Sequence[For | Nest]) -> Iterator[str]:
    for item in body:
        if isinstance(item, For):
            yield f"for i{item.depth} in range({item.length}):"
            yield from ("    " + line for line in _body_lines(item.body))
        else:
            folds = "".join(f", {fold.combiner} over {fold.lengths}" for fold in item.folds[:1])
            targets = ", ".join(f"{store.buffer}[{store.at}]" for store in item.stores[:4])
            yield f"{targets}{', ...' * (len(item.stores) > 4)} = {len(item.exprs)} expressions{folds}"


def step_lines(steps: Sequence[Step]) -> Iterator[str]:
    def indented(lines: Iterator[str]) -> Iterator[str]:
        return ("    " + line for line in lines)

    for step in steps:
        if isinstance(step, Kernel):
            yield f"kernel reading {list(step.reads)}, from {', '.join(sorted(set(map(describe, step.sources))))}:"
            repeated = f"an earlier kernel again, writing {list(step.writes)}"
            yield from indented(iter([repeated]) if type(step) is Twin else _body_lines(step.body))
        elif type(step) is Copy:
            yield f"swap {step.target} and {step.source}" if step.swap else f"copy {step.source} to {step.target}"
        elif type(step) is Call:
            yield "call {} from {} to {}".format(step.primitive.name, *reads_and_writes(step))
        elif type(step) is Loop:
            yield "loop of independent steps:" if step.tasks else "loop:"
            yield from indented(step_lines(step.test))
            yield f"    stop unless {step.predicate}"
            yield from indented(step_lines(step.body))
        elif type(step) is Branch:
            for n, branch in enumerate(step.branches):
                yield f"if {step.chooser} is {n}:"
                yield from indented(step_lines(branch))
