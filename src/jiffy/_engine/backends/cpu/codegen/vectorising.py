"""Choosing, for each kernel, which loops run as vectors, how wide, and which are shared among threads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jiffy._engine.backends.cpu.codegen.transposing import together
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.compiler.loops.schedule import For, Kernel, Nest, nests_in, operation_cost
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.kernel.index import can_collapse, coefficient

WORTH_UNROLLING = 20_000  # Work, per call of the program, from which several vectors in flight repay their code.
LOGIC_COST = 20  # With no mask registers, LLVM packs and unpacks the conditions of several vectors to combine them.
ENOUGH_STEPS = 128  # Outer loops are flattened until threads have this many steps to share.


class _Costs:
    """What one nest costs with each of its loops as the vector axis."""

    def __init__(self, nest: Nest, lengths: Sequence[int], lanes: int, target: CpuTarget) -> None:
        self.lengths, self.lanes, self.folds, self.target = lengths, lanes, len(nest.folds), target
        self.operations: Counter[int] = Counter()  # By the loops that they change with.
        for expr in nest.exprs:
            self.operations[expr.loops] += operation_cost(expr)
        self.operations[(1 << len(nest.loops)) - 1] += len(nest.stores)
        self.loads = [load.access for load in nest.loads if load.buffer.kind != "registers"]
        self.stores = [(store.buffer, store.at) for store in nest.stores if store.buffer.kind != "registers"]
        self.depth = len(nest.loops)
        self.outer = math.prod(lengths[: len(nest.loops)])

    def _runs(self, loops: int) -> int:
        return math.prod(self.lengths[: loops.bit_length()])

    def scattered(self, depth: int) -> list[Any]:
        return [at for _, at in self.loads + self.stores if coefficient(at, depth) not in (0, 1)]

    def at(self, depth: int | None) -> float:
        if depth is None:
            return sum(count * self._runs(loops) for loops, count in self.operations.items()) + math.prod(self.lengths)
        length = self.lengths[depth]
        share = math.ceil(length / self.lanes) / length
        total = sum(
            n * self._runs(loops) * (share if loops >> depth & 1 else 1) for loops, n in self.operations.items()
        )
        if length < self.lanes and length.bit_count() > 1:  # Such a vector is loaded and stored in pieces.
            total += sum(
                3 * share * self._runs(ix.loops_of([at]))
                for _, at in self.loads + self.stores
                if coefficient(at, depth)
            )
        for accesses, shuffles in ((self.loads, True), (self.stores, False)):
            scattered = [access for access in accesses if coefficient(access[1], depth) not in (0, 1)]
            in_runs = {access for run, _, _ in together(scattered, depth, min(length, self.lanes)) for access in run}
            for access in scattered:
                stride, loops = coefficient(access[1], depth), ix.loops_of(access[1:])
                if access in in_runs and not loops >> self.depth:
                    each = self.target.transposed_cost * share
                elif shuffles and stride is not None and -1 <= stride <= self.target.shuffled_stride:
                    each = min(self.target.lane_by_lane_cost, 3 * abs(stride) * share)
                else:
                    each = self.target.lane_by_lane_cost
                total += self._runs(loops) * each
        return total + math.prod(self.lengths) * share


class VectorPlan:
    """`widths` has the vector width of each chosen loop, and of the innermost fold loop of each chosen nest.

    A loop that has been merged into the next one has length 1. `shared` are the outer loops that threads divide.
    """

    def __init__(self, kernel: Kernel, target: CpuTarget, first_vector_depth: int = 0) -> None:
        self.kernel, self.target = kernel, target
        self.nests = list(nests_in(kernel.body))
        self.lengths: dict[For, int] = {}
        self.fold_lengths: dict[Nest, list[int]] = {}
        self.widths: dict[For | Nest, int] = {}
        self.costs: dict[Nest, _Costs] = {}
        sizes = Counter(e.dtype.itemsize for nest in self.nests for e in nest.exprs if e.op != "index" and e.args)
        self.lanes = target.vector_bytes // (8 if sizes[8] * 2 > sizes.total() or self._stores_wide(sizes) else 4)
        scratch = [store.buffer for nest in self.nests for store in nest.stores if store.buffer.kind == "scratch"]
        self.first_vector_depth = max([buffer.private_depth for buffer in scratch], default=first_vector_depth)
        self._collapse(kernel.body, [])
        self.work, chosen = self._best(kernel.body)
        for item in chosen:
            self.widths[item] = self._width(item)
        self.shared = self._shared_loops() if self.work >= self.target.worth_sharing else []
        self.steps = math.prod(map(self.steps_of, self.shared))
        self.shares = target.shares(self.work, self.steps)

    def _stores_wide(self, sizes: Counter[int]) -> bool:
        return not sizes and self.nests[0].stores[0].buffer.dtype.itemsize == 8

    def _collapse(self, body: Sequence[For | Nest], lengths: list[int]) -> None:
        for item in body:
            if isinstance(item, Nest):
                folded = list(item.folds[0].lengths) if item.folds else []
                depth = len(lengths)
                for n in range(len(folded) - 1):
                    if item.folds[0].depth == depth and can_collapse(
                        item.indices(), depth + n, item.folds[0].lengths[n + 1]
                    ):
                        folded[n : n + 2] = 1, folded[n] * folded[n + 1]
                self.fold_lengths[item] = folded
                self.costs[item] = _Costs(item, lengths + folded, self.lanes, self.target)
                continue
            length, inner = self.lengths.setdefault(item, item.length), item.body[0]
            if (
                len(item.body) == 1
                and isinstance(inner, For)
                and inner.width is None
                and item.depth >= self.first_vector_depth
            ):
                nests = list(nests_in(inner.body))
                indices = (index for nest in nests for index in nest.indices())
                if not any(nest.ordered >> item.depth for nest in nests) and can_collapse(
                    indices, item.depth, inner.length
                ):
                    self.lengths[item], self.lengths[inner] = 1, length * inner.length
            self._collapse(item.body, [*lengths, self.lengths[item]])

    def _best(self, body: Sequence[For | Nest]) -> tuple[float, list[For | Nest]]:
        total = 0.0
        chosen: list[For | Nest] = []
        for item in body:
            if isinstance(item, Nest):
                costs = self.costs[item]
                options: list[tuple[float, list[Any]]] = [(costs.at(None), [])]
                if item.folds and self.fold_lengths[item][-1] >= 4:
                    options.append(
                        (
                            costs.at(len(costs.lengths) - 1) + costs.outer * costs.folds * self.target.horizontal_cost,
                            [item],
                        )
                    )
            else:
                nests, options = list(nests_in(item.body)), [] if item.width else [self._best(item.body)]
                free = item.depth >= self.first_vector_depth and not any(n.ordered >> item.depth & 1 for n in nests)
                if item.width or (free and self.lengths[item] > 1 and not self._holds_tile(item)):
                    options.append((sum(self.costs[nest].at(item.depth) for nest in nests), [item]))
            cost, items = min(options, key=lambda option: option[0])
            total, chosen = total + cost, chosen + items
        return total, chosen

    def _holds_tile(self, loop: For) -> bool:
        return any(isinstance(item, For) and (item.width or self._holds_tile(item)) for item in loop.body)

    def _width(self, item: For | Nest) -> int:
        """Several vectors at once hide the latency of dependent instructions. LLVM splits a wide one into them."""
        if isinstance(item, For) and item.width:
            return item.width
        is_fold = isinstance(item, Nest)
        nests = [item] if isinstance(item, Nest) else list(nests_in(item.body))
        length = self.fold_lengths[item][-1] if isinstance(item, Nest) else self.lengths[item]
        depth = len(self.costs[item].lengths) - 1 if isinstance(item, Nest) else item.depth
        if length <= self.lanes:
            return 1 << length.bit_length() - 1 if is_fold else length
        exprs = {expr for nest in nests for expr in nest.exprs}
        folds = max(len(nest.folds) for nest in nests)
        scattered = any(at.loops >> (depth + 1) or not folds for n in nests for at in self.costs[n].scattered(depth))
        size = sum(map(operation_cost, exprs))
        # The width of a fold fixes its order of addition, so it depends only on the fold's shape and strides.
        if isinstance(item, Nest) and self.costs[item].scattered(depth):
            most = 1
        elif is_fold:
            most = 4 if length >= 16 * self.lanes else 2 if length >= 4 * self.lanes else 1
        elif scattered or self.work * self.kernel.runs < WORTH_UNROLLING:
            most = 1
        elif self.target.vector_registers < 32 and LOGIC_COST * sum(map(_is_logic, exprs)) > size:
            most = 1
        elif folds:
            most = max(1, (8 if size <= 8 else 4) // folds)
        else:
            most = 8 if _is_one_long_chain(exprs) else 4 if size <= 12 else 2
        # LLVM takes a vector apart at the end of each block unless it is a power of two of registers.
        counts = [count for count in (1, 2, 4, 8) if count <= min(most, length // self.lanes)]
        return self.lanes * min(counts, key=lambda n: math.ceil(length / (n * self.lanes)) * (n + most / 2))

    def steps_of(self, loop: For) -> int:
        return math.ceil(self.lengths[loop] / self.widths.get(loop, 1))

    @cached_property
    def size(self) -> int:
        """About how many instructions its code has."""
        vectors = max(self.widths.values(), default=1) // self.lanes or 1
        return vectors * sum(sum(costs.operations.values()) for costs in self.costs.values())

    def _shared_loops(self) -> list[For]:
        shared: list[For] = []
        enough = min(ENOUGH_STEPS, 2 * self.work // self.target.smallest_share)
        body, repeatable = self.kernel.body, all(nest.may_repeat for nest in self.nests)
        while len(body) == 1 and isinstance(loop := body[0], For) and math.prod(map(self.steps_of, shared)) < enough:
            if any(nest.ordered >> loop.depth & 1 for nest in self.nests):
                break
            shared.append(loop)
            if self.lengths[loop] % self.widths.get(loop, 1) and not repeatable:
                break  # Only the last shared loop can have code of its own for a ragged end.
            body = loop.body
        while shared and self.steps_of(shared[-1]) == 1:
            shared.pop()
        return shared


def _is_logic(expr: Expr) -> bool:
    return (
        expr.dtype == bool
        and expr.op in ("and", "or", "xor", "select")
        and all(arg.loops == expr.loops for arg in expr.args)
    )


def _is_one_long_chain(exprs: set[Expr]) -> bool:
    """Whether the work is many plain operations on few values, which leaves registers for more vectors."""
    plain = sum(expr.op in ("add", "sub", "mul", "fma", "muladd") for expr in exprs)
    return plain >= 24 and len(exprs) - plain <= 4
