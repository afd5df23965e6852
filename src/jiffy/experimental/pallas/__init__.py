"""Pallas: kernels that are written a block at a time, on Refs. They are compiled, and threads share their grids."""

from jiffy._engine.core.slices import Slice, ds
from jiffy._naming import publish_all as _publish_all
from jiffy.experimental.pallas._call import pallas_call
from jiffy.experimental.pallas._costs import CostEstimate, estimate_cost
from jiffy.experimental.pallas._hardware import refusing as _refusing
from jiffy.experimental.pallas._inside import (
    debug_check,
    debug_print,
    empty,
    empty_like,
    empty_ref_like,
    enable_debug_checks,
    loop,
    num_programs,
    program_id,
    run_scoped,
    run_state,
    when,
    with_scoped,
)
from jiffy.experimental.pallas._masks import load, store, swap
from jiffy.experimental.pallas._numbers import (
    align_to,
    broadcast_to,
    cdiv,
    dot,
    multiple_of,
    next_power_of_2,
    reciprocal,
    strides_from_shape,
)
from jiffy.experimental.pallas._primitive import pallas_call_p
from jiffy.experimental.pallas._specs import (
    BlockDim,
    Blocked,
    BlockSpec,
    Buffered,
    CompilerParams,
    Element,
    GridSpec,
    MemoryRef,
    MemorySpace,
    RevisitMode,
    Squeezed,
    no_block_spec,
    squeezed,
)

ANY, HOST, dslice = MemorySpace.ANY, MemorySpace.HOST, ds

__all__ = [
    "ANY", "HOST", "BlockDim", "BlockSpec", "Blocked", "Buffered", "CompilerParams", "CostEstimate", "Element",
    "GridSpec", "MemoryRef", "MemorySpace", "RevisitMode", "Slice", "Squeezed", "align_to", "broadcast_to", "cdiv",
    "debug_check", "debug_print", "dot", "ds", "dslice", "empty", "empty_like", "empty_ref_like", "enable_debug_checks",
    "estimate_cost", "load", "loop", "multiple_of", "next_power_of_2", "no_block_spec", "num_programs", "pallas_call",
    "pallas_call_p", "program_id", "reciprocal", "run_scoped", "run_state", "squeezed", "store", "strides_from_shape",
    "swap", "when", "with_scoped",
]  # fmt: skip

__getattr__ = _refusing(
    __name__,
    "BoundedSlice DeviceIdType Indirect core_map delay enable_poison_buffers get_global kernel "
    "lower_as_mlir pallas_export_experimental select_ref semaphore semaphore_read semaphore_signal semaphore_wait",
)

_publish_all(globals())
