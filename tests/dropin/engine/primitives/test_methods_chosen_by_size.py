"""Where a size chooses between two methods, the sizes on both sides give NumPy's answer, eagerly and compiled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal


def whole_numbers(*shape):
    """Floats whose sums are exact in any order."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def check(function, args, expected):
    for run in (function, jax.jit(function)):
        for found, wanted in zip(run(*map(jnp.asarray, args)), expected, strict=True):
            assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    "shape, axes",
    [((4096,), 0), ((4097,), 0), ((256, 3), 0), ((257, 3), 0), ((70, 63), (0, 1)), ((70, 2, 64), (0, 2))],
)
def test_reductions_in_blocks(shape, axes):
    x = whole_numbers(*shape)
    x.flat[-1] = 9
    check(lambda x: (x.sum(axes), x.max(axes), x.argmax(0)), [x], (x.sum(axes), x.max(axes), x.argmax(0)))


@pytest.mark.parametrize("length", [256, 257, 17 * 17, 16 * 257 + 1])
def test_running_sums_in_blocks(length):
    x = whole_numbers(length, 2)
    x[-20, 0], x[-3, 0], x[20, 1] = np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = x.cumsum(0), x[::-1].cumsum(0)[::-1]
    check(lambda x: (lax.cumsum(x), lax.cumsum(x, reverse=True)), [x], expected)


@pytest.mark.parametrize("shape", [(300, 8), (300, 9), (128,), (129,), (255,), (256,)])
def test_sorts_by_counting_and_by_packing(shape):
    x = np.random.default_rng(0).choice(np.float32([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan]), shape)
    order = np.argsort(x, stable=True)
    top = np.lexsort((-np.nan_to_num(x), ~np.isnan(x)))
    ordered = np.take_along_axis(x, order, -1)

    def sorts(x):
        return jnp.sort(x), jnp.signbit(jnp.sort(x)), jnp.argsort(x), lax.top_k(x, 1)[1], lax.top_k(x, 5)[1]

    check(sorts, [x], (ordered, np.signbit(ordered), order, top[..., :1], top[..., :5]))


@pytest.mark.parametrize("window", [32, 33])
def test_windows_as_slices_or_as_an_axis(window):
    x = whole_numbers(90)
    x[70] = np.nan
    windows = sliding_window_view(x, window)[::2]

    def pools(x):
        return [lax.reduce_window(x, *how, (window,), (2,), "VALID") for how in ((0.0, lax.add), (-np.inf, lax.max))]

    check(pools, [x], (windows.sum(1), windows.max(1)))


@pytest.mark.parametrize("taps, outputs", [(1024, 1024), (1024, 1025), (1025, 3), (4096, 1), (4097, 1)])
def test_convolutions_in_pieces(taps, outputs):
    x, kernel = whole_numbers(taps + outputs - 1), whole_numbers(taps)
    check(lambda x, kernel: [jnp.correlate(x, kernel)], [x, kernel], [np.correlate(x, kernel)])


@pytest.mark.parametrize("length", [50, 51])
def test_updates_of_half_an_array(length):
    x = whole_numbers(100)
    expected = np.concatenate([x[:7], 2 * x[:length], x[7 + length :]])
    check(lambda x: [lax.dynamic_update_slice(x, 2 * x[:length], (7,))], [x], [expected])


@pytest.mark.parametrize("size", [16 * 300, 16 * 300 + 1])
@pytest.mark.parametrize("name, ufunc", [("subtract", np.subtract), ("multiply", np.multiply), ("min", np.minimum)])
def test_combining_at_indices_in_a_whole_copy_or_a_table(name, ufunc, size):
    x, i = whole_numbers(size), np.arange(300) % 140 * 7
    expected, updates = x.copy(), whole_numbers(300)
    ufunc.at(expected, i, updates)

    def combined(x, i, updates):
        return [getattr(x.astype(t).at[i], name)(updates.astype(t)).astype(float) for t in ("float32", "float16")]

    check(combined, [x, i, updates], [expected] * 2)
