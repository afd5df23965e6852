"""Indexing by an array for each axis stores no table of coordinates, and gives eager mode's results."""

import numpy as np
import pytest
from test_structure import Built, f32, i32

import jiffy
import jiffy.numpy as jnp

INDICES = {
    "every axis": lambda i, j, k: (i, j, k),
    "rows": lambda i, j, k: (i, j),
    "the last two": lambda i, j, k: (slice(None), j, k),
    "apart": lambda i, j, k: (i, slice(None), k),
    "crossed": lambda i, j, k: (i[:, :1], j[:1], k),
    "counted rows": lambda i, j, k: (jnp.arange(9)[:, None], j),
    "counted columns": lambda i, j, k: (i, jnp.arange(12), k),
    "both counted": lambda i, j, k: (jnp.arange(9)[:, None], jnp.arange(12), k),
    "counted twice along one axis": lambda i, j, k: (jnp.arange(9)[:, None], jnp.arange(9)[:, None], k),
    "counted too far": lambda i, j, k: (jnp.arange(12), j, k),
    "counted backwards": lambda i, j, k: (jnp.arange(9)[:, None] - 9, j),
}


@pytest.mark.parametrize("mode", ["fill", "clip"])
@pytest.mark.parametrize("name", INDICES)
def test_reads_and_updates_with_indices_out_of_range(name, mode):
    rng, index = np.random.default_rng(0), INDICES[name]
    x, picks = rng.integers(-9, 9, (3, 9, 12, 5)).astype("f4"), rng.integers(-14, 14, (3, 3, 9, 12)).astype("i4")

    def everything(x, picks):
        at = x.at[index(*picks)]
        read = at.get(mode=mode, fill_value=77 if mode == "fill" else None)
        counts = jnp.arange(read.size, dtype="f4").reshape(read.shape)
        return read, at.set(counts, mode=mode), at.add(counts, mode=mode), at.max(counts - 50, mode=mode)

    for function, args in ((everything, (x[0], picks[0])), (jiffy.vmap(everything), (x, picks))):
        for compiled, eager in zip(jiffy.jit(function)(*args), function(*map(jnp.asarray, args))):
            np.testing.assert_array_equal(compiled, eager)


def test_a_lookup_by_three_coordinates_is_one_kernel():
    built = Built(lambda x, i, j: x[i, j, i + j], f32(50, 50, 50), i32(100_000), i32(100_000))
    assert len(built.kernels) == 1 and built.temporary_bytes == 0


def test_threads_share_the_rows_of_an_update_whose_first_index_counts():
    built = Built(lambda x, i: jnp.put_along_axis(x, i, 1.0, 1, inplace=False), f32(600, 500), i32(600, 500))
    assert {plan.shares > 1 for plan in built.plans} == {True} and built.temporary_bytes <= 4 * 600 * 500
