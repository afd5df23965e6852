"""Outside `jit`, large operations that cannot wait in a chain are compiled alone, and composite functions whole."""

from unittest import mock

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.ndimage
import jax.scipy.special
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jiffy._engine.backends.cpu.executable import CpuExecutable
from jiffy._engine.base import config

rng = np.random.default_rng(0)
X, PLACES = rng.normal(size=(512, 256)).astype("f4"), rng.integers(-260, 260, (512, 256)).astype("i4")

EXACT = {
    "lookup": lambda x, i: x[0][i],
    "argmax": lambda x, i: x.argmax(0),
    "counts": lambda x, i: jnp.zeros(256, int).at[i].add(i),
    "integer product": lambda x, i: i[:200].T @ i[:200],
}
ROUNDED = {
    "product": lambda x, i: x @ x[:8].T,
    "sums by place": lambda x, i: x[0].at[i].add(x),
    "convolution": lambda x, i: lax.conv(x[None], x[:2, :4].reshape(2, 1, 4).repeat(len(x), 1), (1,), "SAME"),
    "pool": lambda x, i: lax.reduce_window(x, 0.0, lax.add, (3, 3), (2, 2), "SAME"),
    "running sum": lambda x, i: lax.cumsum(x, 1),
    "transform": lambda x, i: jnp.fft.rfft(x),
    "special function": lambda x, i: jax.scipy.special.ndtr(x),
    "stack of matrices": lambda x, i: jnp.linalg.svd(x[:, :9].reshape(-1, 3, 3), compute_uv=False),
    "std": lambda x, i: jnp.std(x, axis=(0,), ddof=1, where=i > -100),
    "norm": lambda x, i: jnp.linalg.norm(x=x, ord=1.5, axis=1, keepdims=True),
    "softmax": lambda x, i: jax.nn.softmax(x, 0),
    "gradient": lambda x, i: jnp.gradient(x, 0.5, 2),
    "take_along_axis": lambda x, i: jnp.take_along_axis(x, i, 1, fill_value=7),
    "interp": lambda x, i: jnp.interp(x, np.linspace(-1, 1, 9), x[0, :9], left="extrapolate", right=3),
    "map_coordinates": lambda x, i: jax.scipy.ndimage.map_coordinates(x, [x + 3, x * x], 1, cval=2.0),
    "resize": lambda x, i: jax.image.resize(x, (40, 30), "linear"),
    "expm": lambda x, i: jax.scipy.linalg.expm(x[:128, :128] / 20),
}


@pytest.fixture
def runs():
    with mock.patch.object(CpuExecutable, "run", autospec=True, side_effect=CpuExecutable.run) as run:
        yield run


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_every_call_has_the_same_bits_and_they_agree_with_numpy(name, runs):
    jax.clear_caches()
    function, args = (EXACT | ROUNDED)[name], (jnp.asarray(X), jnp.asarray(PLACES))
    with config.defer(False):
        expected = np.asarray(function(*args))
    runs.reset_mock()
    first = np.asarray(function(*args))
    assert runs.called == (name in ROUNDED)
    for _ in range(4):
        assert_array_equal(function(*args), first)
    assert runs.called and first.dtype == expected.dtype
    assert_allclose(first, expected, 0, 0 if name in EXACT else 2e-5 * abs(expected).max())


@pytest.mark.parametrize("name", [name for name in EXACT | ROUNDED if name != "expm"])
def test_small_operands_compile_nothing(name, runs):
    for _ in range(5):
        jax.block_until_ready((EXACT | ROUNDED)[name](jnp.asarray(X[:16, :64]), jnp.asarray(PLACES[:16, :64])))
    assert not runs.called


def test_a_number_that_changes_is_an_operand_and_compiles_nothing_more():
    jnp.trapezoid(X, dx=1.0)
    with jax.no_tracing():
        for step in (0.5, 0.25):
            assert_allclose(jnp.trapezoid(X, dx=step), np.trapezoid(X, dx=step), atol=1e-4)


def test_arguments_that_jit_would_refuse_still_work_and_bad_ones_say_why():
    assert_allclose(jnp.var(X, axis=[0, 1]), X.var(), 1e-5)
    assert_allclose(jnp.var(X, np.int64(0), ddof=jnp.asarray(1)), X.var(0, ddof=1), 1e-5)
    with pytest.raises(ValueError, match="out of bounds"):
        jnp.var(X, 2)


def test_derivatives_and_batches_go_through_them():
    def both():
        stacked = jax.vmap(lambda x: jax.nn.logsumexp(x, 1))(jnp.stack([X, -X]))
        return jax.grad(lambda x: (jax.nn.softmax(x) * X).sum() + jnp.std(x))(X), stacked

    with config.defer(False):
        expected = both()
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), both(), expected)
