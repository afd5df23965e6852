"""A loop under `vmap` as one kernel, in which each thread runs the whole loop for its own example, or lane."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from jiffy._engine.backends.cuda.codegen.gpu_target import GPU
from jiffy._engine.backends.cuda.codegen.launches import Launch
from jiffy._engine.backends.cuda.codegen.resident import ResidentWriter, homes_of
from jiffy._engine.backends.cuda.codegen.teams import steps_of
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Buffer,
    Call,
    Copy,
    For,
    Kernel,
    Loop,
    all_steps,
    nests_in,
    reads_and_writes,
)
from jiffy._engine.kernel import index as ix
from jiffy._engine.kernel.index import Index, IndexAtom, IndexLike, LoopCounter, coefficient
from jiffy._engine.llvm.expressions import Scope, type_of
from jiffy._engine.llvm.modules import Module

FEWEST_LANES, LANES_PER_BLOCK = 129, 64  # With so many lanes, every array of them is too large to be a uniform one.
MOST_UNIFORM_STEPS, MOST_STEPS_PER_LANE, LANES_PER_STEP = 64, 256, 8


class Lanes(NamedTuple):
    """`strides` has each array of lanes that the loop writes, with the words from one lane to the next.

    Whatever else it writes is uniform: small and the same for all lanes, so that each thread can have its own.
    """

    loop: Loop
    size: int
    strides: dict[Buffer, int]


def _without_tests_across_lanes(steps: list[Any]) -> list[Any]:
    def changed(step: Any) -> Any:
        if type(step) is Branch:
            return step._replace(branches=list(map(_without_tests_across_lanes, step.branches)))
        if type(step) is not Loop:
            return step
        body = _without_tests_across_lanes(step.body)
        return step._replace(test=[], predicate=step.running, body=body) if step.running else step._replace(body=body)

    return list(map(changed, steps))


def _is_lane(atom: IndexAtom) -> bool:
    return type(atom) is LoopCounter and atom.depth == 0


def _own_stride(at: IndexLike, lanes: int) -> int | None:
    """The stride, if the index stays within its own lane's words of an array shaped (any, lanes, stride)."""
    stride = coefficient(at, 0)
    if type(at) is not Index or not stride or stride < 0:
        return None
    whole = stride * lanes
    low, high = ix.bounds(
        ix.from_terms({a: k for a, k in at.terms if k % whole and not _is_lane(a)}, at.offset % whole)
    )
    return stride if 0 <= low and high < stride else None


def as_lanes(loop: Loop) -> Lanes | None:
    """The loop, if no lane ever touches what another writes."""
    (loop,) = _without_tests_across_lanes([loop])
    steps = list(all_steps([loop]))
    kernels = [step for step in steps if isinstance(step, Kernel)]
    size = max((top.length for kernel in kernels if isinstance(top := kernel.body[0], For)), default=0)
    if size < FEWEST_LANES or Call in map(type, steps) or len(homes_of([loop])) > GPU.most_buffers:
        return None
    written = {buffer.home for step in steps for buffer in reads_and_writes(step)[1]}
    uniform = {home for home in written if home.nbytes <= GPU.register_bytes and home.kind == "temporary"}
    found: list[tuple[Buffer, int | None]] = []
    for step in steps:
        reads, writes = ({buffer.home for buffer in side} for side in reads_and_writes(step))
        if type(step) is Loop and step.running:
            found.append((step.running.home, 1 if step.running.count == size else None))
        elif writes <= uniform:
            if reads & written - uniform or (isinstance(step, Kernel) and steps_of(step) > MOST_UNIFORM_STEPS):
                return None
        elif type(step) is Copy:
            found += [(home, None if home.count % size else home.count // size) for home in (reads | writes) & written]
        else:
            assert isinstance(step, Kernel)
            top, nests = step.body[0], list(nests_in(step.body))
            if not isinstance(top, For) or top.length != size or writes & uniform or nests[0].ordered & 1:
                return None
            if steps_of(step) > size * max(MOST_STEPS_PER_LANE, size // LANES_PER_STEP):
                return None
            for nest in nests:
                found += [(b.home, _own_stride(at, size)) for b, at in nest.accesses if b.home in written - uniform]
    strides = {home: stride for home, stride in found if stride}
    if any(strides.get(home) != stride or not stride for home, stride in found):
        return None
    return None if any(k.scratch_bytes > GPU.thread_scratch_bytes for k in kernels) else Lanes(loop, size, strides)


class LaneWriter(ResidentWriter):
    def __init__(self, module: Module, lanes: Lanes, needed_outside: Container[Buffer], movable: Any) -> None:
        self.lanes = lanes
        super().__init__(module, [lanes.loop], needed_outside, movable)
        # Threads are at different points of the loop, so no two arrays can take turns at the same memory.
        self.apart = self.spilled + [home for home in lanes.strides if home.kind == "temporary" and home not in movable]
        # A uniform result waits elsewhere for the kernel to end, since some threads have yet to read its first value.
        self.held_back = {h: Buffer(h.dtype, h.count, -1) for h in self.spilled if h not in lanes.strides}

    def _thread_count(self) -> int:
        return 1

    def _keep_temporaries(self) -> None:
        for home in dict.fromkeys(b.home for step in all_steps(self.steps) for b in reads_and_writes(step)[1]):
            stride = self.lanes.strides.get(home)
            if stride is None:
                self.kept[home] = self.local(home.nbytes)
            elif stride * self.lanes.size == home.count and stride * home.dtype.itemsize <= GPU.lane_register_bytes:
                if home.kind == "temporary" and home not in self.movable:
                    self.kept[home] = self.local(stride * home.dtype.itemsize)

    def launch(self) -> Launch:
        block = self.intrinsic(self.scope, "nvvm.read.ptx.sreg.ctaid.x", "i32", [])
        lane = self.here(f"add i32 {self.here(f'mul i32 {block}, {LANES_PER_BLOCK}')}, {self.thread}")
        self.own_lane, self.thread = self.here(f"zext i32 {lane} to i64"), "0"
        with self.only_if(self.here(f"icmp ult i32 {lane}, {self.lanes.size}")):
            for home in self.spilled:
                self._move(self.kept[home], self._own_part(self._in_memory(home), home), home)
            self._steps(self.steps)
            for home in self.spilled:
                self._move(self._own_part(self._in_memory(self.held_back.get(home, home)), home), self.kept[home], home)
        return self._finished(-(-self.lanes.size // LANES_PER_BLOCK), LANES_PER_BLOCK)

    def _own_part(self, start: str, like: Buffer) -> str:
        stride = self.lanes.strides.get(like, 0)
        return self.here(f"getelementptr [{stride} x {type_of(like.dtype)}], ptr {start}, i64 {self.own_lane}")

    def _move(self, target: str, source: str, like: Buffer) -> None:
        self._copy(target, source, Buffer(like.dtype, self.lanes.strides.get(like, like.count), -1))

    def _copy_step(self, copy: Copy) -> None:
        like = copy.target.home
        ends = (
            self._address(b) if b.home in self.kept else self._own_part(self._address(b), like)
            for b in (copy.target, copy.source)
        )
        self._move(next(ends), next(ends), like)

    def _pointer(self, buffer: Buffer, terms: Any, offset: int, scope: Scope) -> str:
        if buffer.home in self.kept and buffer.home in self.lanes.strides:
            terms = tuple([term for term in terms if not _is_lane(term[0])])
        return super()._pointer(buffer, terms, offset, scope)

    def _kernel(self, kernel: Kernel) -> None:
        top = kernel.body[0]
        if not any(buffer.home in self.lanes.strides for buffer in kernel.writes):
            super()._kernel(kernel)
            return
        assert isinstance(top, For)
        self.scratch, self.counters[0] = self.local(kernel.scratch_bytes), self.own_lane
        self._body([top], 1, {top})

    def _read_by_all(self, buffer: Buffer) -> str:
        start = self._address(buffer)
        start = start if buffer.home in self.kept else self._own_part(start, buffer.home)
        return self.here(f"load {type_of(buffer.dtype)}, ptr {start}")
