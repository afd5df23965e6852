"""Run compiled code with an inaccessible page on either side of every input, constant, temporary and output.

A buffer rarely fills whole pages, so it is flush with one of its two guards, and the slack on its other side holds a
pattern that is checked after the call. A stray access therefore kills the process or fails an assertion.
"""

import ctypes
import mmap
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from jiffy._engine.backends.cpu import compiling, executable
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.base.config import disk_cache
from jiffy._engine.compiler.memory import buffers

PAGE, PATTERN = mmap.PAGESIZE, 0xA5


def whole_pages(nbytes):
    return -(-nbytes // PAGE) * PAGE


def lay_out(sizes, flush_with_end):
    """An offset for each size, and the bytes that they and their guards take."""
    offsets, top = [], PAGE
    for size in sizes:
        offsets.append(top + (whole_pages(size) - size) * flush_with_end)
        top += whole_pages(size) + PAGE
    return offsets, top


class Region:
    """Memory in which only the pages of the given (offset, size) spans can be touched."""

    def __init__(self, spans, total):
        self.bytes = np.frombuffer(mmap.mmap(-1, total), np.uint8)
        self.slack = []
        self._protect(0, total, 0)
        for offset, size in spans:
            first, last = offset - offset % PAGE, whole_pages(offset + size)
            self._protect(first, last - first, mmap.PROT_READ | mmap.PROT_WRITE)
            self.bytes[first:last] = PATTERN
            self.slack += [self.bytes[first:offset], self.bytes[offset + size : last]]

    def _protect(self, offset, size, access):
        address = ctypes.c_void_p(self.bytes.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), access) == 0

    def check(self):
        assert all((slack == PATTERN).all() for slack in self.slack), "Compiled code wrote outside a buffer."


@contextmanager
def guard_pages(flush_with_end):
    """Applies to the programs that are compiled inside it."""
    temporaries = []
    make_schedule, initialise = compiling.make_schedule, executable.CpuExecutable.__init__

    def guarded_copy(array, regions):
        (offset,), total = lay_out([array.nbytes], flush_with_end)
        regions.append(Region([(offset, array.nbytes)], total))
        copy = np.ndarray(array.shape, array.dtype, regions[-1].bytes, offset)
        copy[...] = array
        return copy

    def pack_apart(spans, target):
        offsets, total = lay_out([buffer.nbytes for buffer in spans], flush_with_end)
        for buffer, offset in zip(spans, offsets):
            buffer.offset = offset
        temporaries[:] = [(buffer.offset, buffer.nbytes) for buffer in spans], total
        return total

    def schedule_with_guarded_constants(*args):
        schedule = make_schedule(*args)
        schedule.constants[:] = [guarded_copy(constant, []) for constant in schedule.constants]
        return schedule

    def initialise_guarded(self, *args):
        initialise(self, *args)
        (spans, scratch_start), run = temporaries, self._enter
        scratch = scratch_start, self.temporary_bytes - scratch_start

        def run_guarded(*arrays):
            regions = [Region([*spans, scratch], whole_pages(sum(scratch)) + PAGE)]
            copies = [guarded_copy(array, regions) for array in arrays[:-1]]
            run(*copies, regions[0].bytes)
            for array, copy in zip(arrays, copies):
                if array.flags.writeable:
                    array[...] = copy
            for region in regions:
                region.check()

        self._enter = run_guarded

    with disk_cache(False), ExitStack() as stack:
        for owner, name, replacement in [
            (buffers, "_pack", pack_apart),
            (CpuTarget, "stack_arena_bytes", -1),
            (compiling, "make_schedule", schedule_with_guarded_constants),
            (executable.CpuExecutable, "__init__", initialise_guarded),
        ]:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield
