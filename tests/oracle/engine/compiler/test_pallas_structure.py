"""Which axes of a Pallas grid threads share, and what a step copies."""

import sys
from functools import partial
from pathlib import Path

import pytest
from test_structure import Built, f32, i32

import jiffy
import jiffy.numpy as jnp
from jiffy._engine.compiler.loops.schedule import Loop
from jiffy.experimental import pallas as pl
from jiffy.experimental.pallas import tpu

sys.path.append(str(Path(__file__).parents[2] / "experimental"))
from pallas_kernels import Kernels  # noqa: E402

K = Kernels("jiffy")


def shared_steps(built):
    return [step.trips for step in built.steps if type(step) is Loop and step.tasks and step.tasks.can_share]


SHARED = {
    "softmax": (K.softmax, [f32(1024, 512)], 128),
    "ragged softmax": (K.softmax, [f32(1021, 512)], 128),
    "mapped softmax": (jiffy.vmap(K.softmax), [f32(3, 512, 512)], 3 * 64),
    "product": (partial(K.product, block=64), [f32(512, 512)] * 2, 64),
    "ragged product": (partial(K.product, block=64), [f32(500, 512), f32(512, 500)], 64),
    "product in scratch": (partial(K.product, block=64, in_scratch=True), [f32(512, 512)] * 2, 64),
    "its derivative": (lambda *xs: jiffy.jvp(partial(K.product, block=64), xs, xs), [f32(512, 512)] * 2, 64),
    "flash attention": (partial(K.flash_attention, block=64), [f32(4, 1024, 64)] * 3, 4 * 16),
}


@pytest.mark.parametrize(("function", "args", "steps"), SHARED.values(), ids=SHARED)
def test_threads_share_the_grid_and_no_whole_array_is_copied_or_padded(function, args, steps):
    built = Built(function, *args)
    assert shared_steps(built) == [steps] and built.most_shares > 1 and built.calls == []
    assert built.temporary_bytes == 0 and built.private_bytes <= 256 << 10
    assert all(kernel in built.in_loops for kernel in built.kernels)  # Nor is the output filled first.


def launch(kernel, index_map, **options):
    spec = pl.BlockSpec((8, 128), index_map)
    return lambda x: pl.pallas_call(kernel, x, grid=(4, 6), in_specs=[spec], out_specs=spec, **options)(x)


@pytest.mark.parametrize(
    ("index_map", "steps"),
    [
        (lambda i, j: (6 * i + j, 0), [24]),
        (lambda i, j: (j, 0), [6]),
        (lambda i, j: (i, j // 2), [4]),
        (lambda i, j: (i + j, 0), []),
        (lambda i, j: (i, j + 3), [4]),  # The strays all land on the last block.
        (lambda i, j: (jnp.array([3, 0, 2, 1])[i], j), [24]),
    ],
)
def test_only_steps_that_write_different_blocks_are_shared(index_map, steps):
    assert shared_steps(Built(launch(lambda x, o: o.set(x[...]), index_map), f32(192, 768))) == steps


@pytest.mark.parametrize(
    ("reset", "semantics", "steps"),
    [
        (lambda s: s.set(jnp.zeros(s.shape)), None, [24]),
        (lambda s: pl.when(pl.program_id(1) == 0)(lambda: s.set(jnp.zeros(s.shape))), None, [4]),
        (lambda s: pl.when(pl.program_id(0) == 0)(lambda: s.set(jnp.zeros(s.shape))), None, []),
        (lambda s: s.set(0.0, slice(4)) or s.set(0.0, slice(4, 8)), None, []),
        (lambda s: s.set(0.0, slice(4)) or s.set(0.0, slice(4, 8)), (tpu.PARALLEL, "arbitrary"), [4]),
    ],
)
def test_scratch_is_private_where_it_is_reset_or_promised(reset, semantics, steps):
    def kernel(x, o, s):
        reset(s)
        s[...] += x[...]
        o[...] = s[...]

    options = {"scratch_shapes": [tpu.VMEM((8, 128), jnp.float32)], "compiler_params": tpu.CompilerParams(semantics)}
    assert shared_steps(Built(launch(kernel, lambda i, j: (i, j), **options), f32(32, 768))) == steps


def test_whole_arrays_are_updated_in_place():
    built = Built(K.masked_double, f32(100_001))
    assert built.temporary_bytes <= 4096 and built.bytes_copied_per_step <= 256


def test_a_donated_alias_is_updated_in_place():
    def store(rows, new, cache):
        there = pl.BlockSpec((None, 128), lambda i, rows: (rows[i], 0))
        spec = tpu.PrefetchScalarGridSpec(1, 4, [pl.BlockSpec((None, 128), lambda i, _: (i, 0)), there], there)
        write = pl.pallas_call(lambda _, x, old, o: o.set(x[...]), cache, grid_spec=spec, input_output_aliases={2: 0})
        return write(rows, new, cache)

    built = Built(store, i32(4), f32(4, 128), f32(1000, 128), donated=(2,))
    assert built.schedule.outputs[0].home is built.schedule.inputs[2] and built.temporary_bytes == 0
