"""Sums of many terms keep their digits, whichever operation adds them and whichever method its size selects."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

both_modes = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
THIRD = np.float32(0.3)


@both_modes
def test_weighted_bin_count_of_millions_of_values_is_accurate(run):
    bins = np.arange(6_000_000, dtype=np.int32) % 2
    weights = np.full(bins.size, 0.3, np.float32)
    count = run(lambda bins, weights: jnp.bincount(bins, weights, length=2))
    assert_allclose(count(bins, weights), np.bincount(bins, weights), rtol=1e-4, equal_nan=False)


TOTALS = {
    "histogram": lambda i, w: jnp.histogram(i, 2, (0, 2), w)[0][0],
    "segment_sum": lambda i, w: jax.ops.segment_sum(w, i, 3)[0],
    "into a larger array": lambda i, w: jnp.zeros(1_000_000).at[i].add(w)[0],
    "subtracting": lambda i, w: -jnp.zeros(1_000_000).at[i].subtract(w)[0],
    "complex": lambda i, w: jnp.zeros(2, "complex64").at[i].add(w * 1j)[0].imag,
    "clipped": lambda i, w: jnp.zeros(2).at[jnp.arange(i.size) + 5].add(w, mode="clip", unique_indices=True)[1],
    "gradient of a lookup": lambda i, w: jax.grad(lambda table: w @ table[i].sum(1))(jnp.ones((4, 2)))[0, 1],
    "mapped": lambda i, w: jax.vmap(lambda i: jnp.zeros(2).at[i].add(w))(jnp.stack([i, i]))[1, 0],
    "cumsum": lambda i, w: jnp.cumsum(w)[-1],
    "leading axis": lambda i, w: jnp.stack([w, w], 1).sum(0)[0],
    "mean": lambda i, w: jnp.stack([w, w], 1).mean(0)[0] * w.size,
    "window": lambda i, w: lax.reduce_window(w, 0.0, lax.add, (w.size,), (1,), [(1, 1)])[1],
    "dot": lambda i, w: w @ jnp.ones(w.size),
    "a vector times a matrix": lambda i, w: (jnp.ones(w.size) @ jnp.stack([w, w], 1))[0],
    "convolution": lambda i, w: jnp.correlate(jnp.ones(w.size + 1), w)[0],
}


@both_modes
@pytest.mark.parametrize("total", TOTALS.values(), ids=TOTALS)
def test_equal_terms_do_not_drift(total, run):
    count = 300_000
    assert_allclose(run(total)(jnp.zeros(count, int), jnp.full(count, THIRD)), count * float(THIRD), rtol=1e-5)


@both_modes
@pytest.mark.parametrize("size", [1, 100_000])
def test_counts_go_on_past_two_to_the_24(size, run):
    assert run(lambda x, i: x.at[i].add(1))(jnp.full(size, 2.0**24), jnp.zeros(1000, int))[0] == 2**24 + 1000


@pytest.mark.parametrize(
    "dtype, count, rows, width, crowd",
    [
        ("float32", 256, 5, 3, 200),
        ("float32", 257, 257, 3, 257),
        ("float32", 257, 258, 3, 257),
        ("float32", 400, 7000, 1, 100),
        ("float32", 1023, 9, 32, 0),
        ("float32", 1024, 9, 32, 0),
        ("bfloat16", 1024, 9, 128, 0),
        ("complex64", 400, 7000, 2, 300),
        ("bfloat16", 9, 144, 2, 5),
        ("bfloat16", 9, 145, 2, 5),
        ("bfloat16", 700, 9, 2, 5),
        ("float16", 400, 7000, 1, 300),
        ("float8_e4m3fn", 9, 700, 2, 5),
    ],
)
def test_each_method_of_adding_at_indices_agrees_with_numpy(dtype, count, rows, width, crowd):
    rng = np.random.default_rng(count)
    x, updates = (rng.integers(-3, 4, (n, width)).astype(jnp.dtype(dtype)) for n in (rows, count))
    i = rng.permutation(np.where(np.arange(count) < crowd, 2, rng.integers(0, rows + 2, count)))
    expected = x.astype(complex)
    np.add.at(expected, i[i < rows], updates[i < rows].astype(complex))
    expected = expected.real.astype(x.dtype).astype(complex)
    for add in (f := lambda x, i, u: x.at[i].add(u), jax.jit(f)):
        assert_array_equal(np.asarray(add(jnp.asarray(x), i, updates)).astype(complex), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_crowded_windows_that_overlap_in_part_are_all_added(mode, dtype):
    rng = np.random.default_rng(0)
    starts = rng.choice([-1, 3, 4, 6, 997, 998], (2, 600, 1))
    updates = rng.integers(-1, 2, (2, 2, 600, 3))
    expected = np.zeros((2, 60, 1000))
    for (example, n, _), start in np.ndenumerate(starts.clip(0, 997) if mode == "clip" else starts):
        if 0 <= start <= 997:
            expected[example, :2, start : start + 3] += updates[example, :, n]
    numbers = lax.ScatterDimensionNumbers((0, 2), (), (1,))
    add = jax.vmap(lambda i, u: lax.scatter_add(jnp.zeros((60, 1000), dtype), i, u.astype(dtype), numbers, mode=mode))
    for run in (add, jax.jit(add)):
        assert_array_equal(run(starts, updates).astype(float), expected)


@both_modes
def test_many_tied_maxima_in_float16_share_the_gradient(run):
    assert_allclose(run(jax.grad(jnp.max))(jnp.zeros(2**17, "float16")), 2.0**-17)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_small_updates_of_a_large_array_stay_in_place_and_take_no_memory_of_its_size(dtype):
    def steps(x, i):
        return lax.fori_loop(0, 50, lambda n, x: x.at[i * (n % 2)].add(1), x)

    x, i = jax.jit(lambda: jnp.zeros(3_000_000, dtype))(), jnp.arange(1000) * 2999
    compiled, address = jax.jit(steps, donate_argnums=0).lower(x, i).compile(), x.unsafe_buffer_pointer()
    assert compiled.memory_analysis().temp_size_in_bytes < 100_000
    assert (x := compiled(x, i)).unsafe_buffer_pointer() == address and x[2999] == 25
