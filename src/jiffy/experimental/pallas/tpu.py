"""What ordinary kernels take from Pallas's TPU back end. Semaphores, DMA and meshes of cores raise when used."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jiffy import numpy as jnp
from jiffy._engine.api.refs.ref import Ref
from jiffy._engine.base import here
from jiffy._engine.core import Array
from jiffy.experimental.pallas import _masks, _specs
from jiffy.experimental.pallas._hardware import refusing

__all__ = [
    "ARBITRARY", "CMEM", "CORE_PARALLEL", "HBM", "PARALLEL", "SMEM", "SUBCORE_PARALLEL", "VMEM", "CompilerParams",
    "GridDimensionSemantics", "MemorySpace", "PrefetchScalarGridSpec", "load", "roll", "store", "sync_copy",
    "with_memory_space_constraint",
]  # fmt: skip

__getattr__ = refusing(
    __name__,
    "BufferType BufferedRef BufferedRefBase ChipVersion CoreType InterpretParams LoweringException SEMAPHORE "
    "SemaphoreType SideEffectType Tiling TpuInfo VMEM_SHARED async_copy async_remote_copy bitcast core core_barrier "
    "create_tensorcore_mesh dma_semaphore einshape emit_pipeline emit_pipeline_with_allocations "
    "force_tpu_interpret_mode get_barrier_semaphore get_tpu_info get_tpu_info_for_chip is_tpu_device make_async_copy "
    "make_async_remote_copy matmul_acc_lhs matmul_pop matmul_push_rhs pack_elementwise prng_random_bits prng_seed "
    "reset_tpu_interpret_mode_state run_on_first_core sample_block set_tpu_interpret_mode stateful_bernoulli "
    "stateful_bits stateful_normal stateful_uniform stochastic_round to_pallas_key touch trace_value "
    "unpack_elementwise",
)


class MemorySpace(_specs.Memory):
    """A TPU's kinds of memory."""

    VMEM = "vmem"
    SMEM = "smem"
    CMEM = "cmem"
    HBM = "hbm"


class GridDimensionSemantics(enum.Enum):
    """Whether the steps along an axis of a grid may run in any order."""

    PARALLEL = "parallel"
    CORE_PARALLEL = "core_parallel"
    SUBCORE_PARALLEL = "subcore_parallel"
    ARBITRARY = "arbitrary"


VMEM, SMEM, CMEM, HBM = MemorySpace
PARALLEL, CORE_PARALLEL, SUBCORE_PARALLEL, ARBITRARY = GridDimensionSemantics


class PrefetchScalarGridSpec(_specs.GridSpec):
    """A `GridSpec` whose first arguments have no `BlockSpec`. The kernel gets them, and so does each index map."""

    def __init__(
        self,
        num_scalar_prefetch: int,
        grid: Any = (),
        in_specs: Any = _specs.no_block_spec,
        out_specs: Any = _specs.no_block_spec,
        scratch_shapes: Any = (),
    ) -> None:
        super().__init__(grid, in_specs, out_specs, scratch_shapes)
        self.num_scalar_prefetch = num_scalar_prefetch


@dataclass(frozen=True)
class CompilerParams(_specs.CompilerParams):
    """`dimension_semantics` calls an axis "parallel" to promise that its steps pass nothing on in scratch memory.

    The other options tune a TPU's compiler, and change nothing here.
    """

    dimension_semantics: Sequence[str | GridDimensionSemantics] | None = None
    allow_input_fusion: Sequence[bool] | None = None
    vmem_limit_bytes: int | None = None
    collective_id: int | None = None
    has_side_effects: bool = False
    flags: Mapping[str, Any] | None = None
    internal_scratch_in_bytes: int | None = None
    serialization_format: int = 1
    disable_bounds_checks: bool = False
    disable_semaphore_checks: bool = False
    skip_device_barrier: bool = False
    allow_collective_id_without_custom_barrier: bool = False
    shape_invariant_numerics: bool = True
    use_tc_tiling_on_sc: bool | None = None
    needs_layout_passes: bool = True
    fuse_transposed_lhs_in_matmul: bool = False


def load(ref: Ref, *, mask: Any = None) -> Array:
    """The contents of a Ref, or of the part of it where `mask` is set."""
    return _masks.masked_read(ref, None, mask)


def store(ref: Ref, val: Any, *, mask: Any = None) -> None:
    """Write to a Ref, only where `mask` is set."""
    _masks.masked_update(ref, None, val, mask)


def sync_copy(src_ref: Ref, dst_ref: Ref, *, add: bool = False) -> None:
    """Copy one Ref's contents to another, or add them to it."""
    if src_ref.shape != dst_ref.shape:
        raise ValueError(f"{here()}: sync_copy cannot copy the shape {src_ref.shape} to the shape {dst_ref.shape}.")
    (dst_ref.addupdate if add else dst_ref.set)(src_ref[...])


def roll(x: Array, shift: Any, axis: int, *, stride: int | None = None, stride_axis: int | None = None) -> Array:
    """As `jax.numpy.roll`."""
    if stride is not None or stride_axis is not None:
        raise NotImplementedError(f"{here()}: jiffy does not support a roll with a stride.")
    return jnp.roll(x, shift, axis)


def with_memory_space_constraint(x: Array, memory_space: Any) -> Array:
    """`x`, since a device here has one kind of memory."""
    return x
