"""An eager operation takes and keeps memory in proportion to its operands and its result."""

import gc
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import PEAK, child
from jax import lax
from numpy.testing import assert_array_equal


def test_eager_gradient_of_a_running_maximum_needs_no_copy_for_each_offset():
    pooled = "lambda v: lax.reduce_window(v, -jnp.inf, lax.max, (500,), (1,), 'VALID').sum()"
    child(PEAK + f"assert (used := peak_megabytes(lambda: jax.grad({pooled})(jnp.ones(100_000)))) < 200, used")


def test_a_small_piece_of_a_split_does_not_keep_the_whole():
    rows = "[jnp.split(jnp.full((1000, 2500), float(n)), [1])[0].block_until_ready() for n in range(40)]"
    child(PEAK + f"assert (used := peak_megabytes(lambda: {rows})) < 200, used")


def megabytes(compute):
    """What a function of a 1 MB array keeps, and the most that it takes."""
    compute(jnp.ones((500, 500)))
    gc.collect(0)
    tracemalloc.start()
    try:
        result = compute(jnp.ones((500, 500)))
        kept, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    del result
    return kept / 1e6, most / 1e6


def halved(x):
    for _ in range(6):
        x = lax.slice_in_dim(x, 0, (len(x) + 1) // 2)
    return x


SMALL_RESULTS = {
    "unstack": lambda x: jnp.unstack(x)[3],
    "array_split": lambda x: jnp.array_split(x, 100)[0],
    "a row": lambda x: next(iter(x)),
    "halves of halves": halved,
    "halves of halves by index": lambda x: x[:250][:125][:63][:32],
    "dynamic_slice": lambda x: lax.dynamic_slice(x, (1, 0), (2, 500)),
    "a gather with no coordinates": lambda x: lax.gather(
        x, jnp.zeros(0, int), lax.GatherDimensionNumbers((0, 1), (), ()), (1, 400)
    ),
    "top_k": lambda x: lax.top_k(x.ravel(), 3),
    "the last running sum": lambda x: x.cumsum(0)[-1],
    "the least": lambda x: jnp.sort(x, 0)[0],
    "diagonal": jnp.diagonal,
    "a strided window": lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 1), (500, 1), "VALID"),
    "an empty piece": lambda x: jnp.split(x, [0])[0],
}


@pytest.mark.parametrize("compute", SMALL_RESULTS.values(), ids=SMALL_RESULTS)
def test_a_small_result_does_not_keep_a_large_array(compute):
    assert megabytes(compute)[0] < 0.2


def test_the_gradient_of_a_wide_pool_over_an_image_takes_a_few_images():
    pool = jax.grad(lambda x: lax.reduce_window(x, jnp.inf, lax.min, (30, 30), (1, 1), "SAME").sum())
    assert megabytes(pool)[1] < 25


@pytest.mark.parametrize("extreme", ["max", "min"])
@pytest.mark.parametrize(
    "window, strides, dilation", [((4, 4), (2, 2), (1, 1)), ((1, 17), (2, 20), (1, 1)), ((7, 33), (1, 3), (2, 1))]
)
def test_a_pool_gives_its_gradient_to_the_first_extreme_or_nan(extreme, window, strides, dilation):
    x = np.random.default_rng(0).integers(0, 9, (16, 50)).astype(np.float32)
    x[3, 7] = x[3, 9] = np.nan

    def pool(x):
        start, combine = (-np.inf, lax.max) if extreme == "max" else (np.inf, lax.min)
        return lax.reduce_window(x, start, combine, window, strides, "VALID", None, dilation)

    expected, places = np.zeros(x.size), np.arange(x.size).reshape(x.shape)
    for corner in np.ndindex(pool(x).shape):
        box = tuple(slice(c * s, c * s + (w - 1) * d + 1, d) for c, s, w, d in zip(corner, strides, window, dilation))
        expected[places[box].flat[getattr(np, "arg" + extreme)(x[box])]] += 1
    for gradient in (f := jax.grad(lambda x: pool(x).sum()), jax.jit(f)):
        assert_array_equal(gradient(x).ravel(), expected)
