"""Choosing how a kernel's loops are laid over a GPU's threads.

Each step of the outer loops, a row, goes to a team: one thread, a warp or a block. A team of several shares out the
loops and folds within its row, so that neighbouring threads touch neighbouring words.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from jiffy._engine.backends.cuda import environment
from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.compiler.loops.schedule import Buffer, For, Kernel, Load, Nest, Store, loads_in, nests_in
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.kernel.index import can_collapse, coefficient

SHORTEST_SHARED_ROW = 16
FEWEST_RACING_STEPS = 64  # A shorter scatter runs in order on one thread.


class Collision(NamedTuple):
    """A store that several steps may aim at one word. Where `guard` holds, `old` becomes `value`."""

    store: Store
    guard: Expr | None
    value: Expr
    old: Expr | None  # None if the value replaces the word, whatever it was.


def _collision(store: Store, targets: set[Buffer]) -> Collision | None:
    def reads(expr: Expr) -> list[Load]:
        return [load for load in loads_in([expr]) if load.buffer in targets]

    value, guard = store.value, None
    if any(load.access != (store.buffer, store.at) for load in reads(value)):
        return None
    if value.op == "select" and not reads(value.args[0]) and reads(value.args[2]) == [value.args[2]]:
        guard, value = value.args[:2]
    old = next(iter(reads(value)), None)
    return Collision(store, guard, value, old) if old is None or store.buffer.dtype.itemsize >= 4 else None


def collisions(kernel: Kernel) -> list[Collision]:
    """The stores of a scatter whose steps can all run at once, by atomic operations. Empty for any other kernel.

    Scatters combine by sum, product, minimum or maximum, so the order changes at most the rounding.
    """
    nest, *others = nests_in(kernel.body)
    if others or not nest.ordered or not FEWEST_RACING_STEPS <= math.prod(nest.loops) < 2**32:
        return []
    targets = {store.buffer for store in nest.stores}
    found = [collision for store in nest.stores if (collision := _collision(store, targets))]
    if any(each.old is not None and each.value.dtype.kind == "f" for each in found) and environment.is_deterministic():
        return []
    return found if len(found) == len(nest.stores) else []


def guards_of(kernel: Kernel) -> list[Expr]:
    """For a kernel that sums only to replace some of the words that are there: which each store replaces."""
    nest, *others = nests_in(kernel.body)
    if others or nest.ordered or not nest.folds or not nest.loops:
        return []
    for store in nest.stores:
        if store.value.op != "select" or getattr(store.value.args[2], "access", None) != (store.buffer, store.at):
            return []
    return [store.value.args[0] for store in nest.stores]


def perfect_chain(loop: For) -> list[For]:
    """The loop, and those inside it for as long as each is alone in its parent."""
    chain = [loop]
    while len(chain[-1].body) == 1 and isinstance(inner := chain[-1].body[0], For):
        chain.append(inner)
    return chain


def merged_lengths(nests: Sequence[Nest], first_depth: int, lengths: Sequence[int]) -> list[int]:
    """With each loop that only ever acts together with the next one merged into it, and left with length 1."""
    merged = list(lengths)
    for n in range(len(merged) - 1):
        if can_collapse((index for nest in nests for index in nest.indices()), first_depth + n, lengths[n + 1]):
            merged[n : n + 2] = 1, merged[n] * merged[n + 1]
    return merged


def steps_of(kernel: Kernel) -> int:
    return max(math.prod(nest.lengths) for nest in nests_in(kernel.body))


def _walks_along_rows(nest: Nest) -> bool:
    depth = len(nest.lengths) - 1
    places = [at for _, at in nest.accesses]
    steps = [(coefficient(at, depth), coefficient(at, len(nest.loops) - 1) if nest.loops else 0) for at in places]
    return any(along == 1 for along, _ in steps) or not any(across == 1 for _, across in steps)


def takes_a_thread_each(rows: int, length: int, threads: int | None) -> bool:
    return length < SHORTEST_SHARED_ROW or (threads is not None and 4 * rows >= threads and length < 4 * GPU.warp)


class TeamPlan:
    """`grid` are the loops whose steps are the rows. Given `threads`, one block of that many does it all."""

    def __init__(self, kernel: Kernel, threads: int | None = None) -> None:
        self.kernel, self.nests = kernel, list(nests_in(kernel.body))
        self.collisions = collisions(kernel) if threads is None else []
        first = kernel.body[0]
        chain = perfect_chain(first) if len(kernel.body) == 1 and isinstance(first, For) else []
        ordered = 0 if self.collisions else self.nests[0].ordered
        self.grid = [loop for loop in chain if not ordered >> loop.depth & 1]
        self.lengths = [loop.length for loop in self.grid]
        if not self.nests[0].ordered:
            self.lengths = merged_lengths(self.nests, 0, self.lengths)
        self.rows = math.prod(self.lengths)
        self.row_steps = steps_of(kernel) // self.rows
        self.team = 1 if ordered or threads == 1 else self._team(threads)
        loaded = {load.buffer for nest in self.nests for load in nest.loads}
        self.handed_on = loaded & {store.buffer for nest in self.nests for store in nest.stores}

    def _team(self, threads: int | None) -> int:
        scratch, length = self.kernel.scratch_bytes, self.row_steps
        if scratch <= GPU.thread_scratch_bytes:
            if takes_a_thread_each(self.rows, length, threads):
                return 1
            if self.rows >= GPU.enough_rows and not any(map(_walks_along_rows, self.nests)):
                return 1
        rows_are_long = length >= 16 * GPU.block or (
            length >= 2 * GPU.block and self.rows * GPU.warp < (threads or 128 * GPU.block)
        )
        return threads or GPU.block if rows_are_long or scratch > GPU.warp_scratch_bytes else GPU.warp
