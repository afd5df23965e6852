"""Arithmetic takes subnormal numbers for zero, eagerly as when compiled. Moving them keeps them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jiffy._engine.base import subnormals

TINY = float(np.finfo(np.float32).tiny)


@pytest.fixture(params=["by the processor", "by searching"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(subnormals, "has_mode", subnormals.has_mode and request.param == "by the processor")


def numpy_keeps_subnormals():
    return np.float32(1e-40) * np.float32(1) > 0


def test_eager_subnormals_do_not_defeat_a_guard(either_way):
    def guarded_log(z):
        p = jnp.exp(z)
        return jnp.where(p > 0, jnp.log(jnp.where(p > 0, p, 1)), 0)

    assert np.isfinite(jax.grad(guarded_log)(-95.0))


def many_operations(x, large):
    """`x` is a subnormal, its negative, zero and two of the least normal numbers."""
    small, at = x[:3], jnp.array([0, 0, 1])
    return {
        "arithmetic": (x * large, x / 2, x[4] - x[3], 1 / small, jnp.sqrt(small), jnp.sqrt(x[3]) * jnp.sqrt(x[3]) / 4),
        "comparisons": (x > 0, x == 0, x[:, None] < x, x.astype(bool), jnp.floor(x), jnp.ceil(x)),
        "functions": (jnp.log(small), small**0.01, jnp.arctan2(small, small[0]), jnp.sin(small), jnp.log1p(small)),
        "special functions": (lax.erf(small) * large, lax.lgamma(small), jnp.cbrt(small) > 0),
        "reductions": (jnp.tile(x[0], 40).sum(), small[1:].argmax(), jnp.tile(x[0], 40).cumsum()[1:], x[:2].any()),
        "windows": lax.reduce_window(jnp.tile(x[0], 40), np.array(0, x.dtype), lax.add, (20,), (20,), "VALID"),
        "products": (jnp.diag(x) @ jnp.full(5, large), jnp.convolve(x[:1], jnp.full(3, large))),
        "scatters": jnp.zeros(2, x.dtype).at[at].add(jnp.tile(x[0], 3)),
        "logarithms": (jnp.log2(small), jnp.log10(small)),
        "linear algebra": (
            jnp.linalg.norm(small),
            jnp.linalg.solve(jnp.eye(30, dtype=x.dtype) / 64, jnp.tile(x[0], 30)),
        ),
        "sorts": (jnp.argsort(x), lax.top_k(small[::-1], 2)[1], jnp.sort(x)),
    }


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_eager_operations_agree_with_compiled_ones(dtype, either_way):
    with jax.enable_x64(True):
        tiny = float(jnp.finfo(dtype).tiny)
        x = np.array([tiny / 8, -tiny / 8, 0, tiny, 1.5 * tiny]).astype(jnp.dtype(dtype))
        args = jnp.asarray(x), jnp.asarray(1 / tiny, dtype)
        eager, compiled = many_operations(*args), jax.jit(many_operations)(*args)
    for (path, found), expected in zip(jax.tree.leaves_with_path(eager), jax.tree.leaves(compiled)):
        assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=1e-2, err_msg=str(path))


def test_narrowing_and_complex_arithmetic_flush(either_way):
    with jax.enable_x64(True):
        assert jnp.array([1e-40, 1]).astype("float32").tolist() == [0, 1]
    z = jnp.asarray(np.complex64([1e-40 + 1j, 1e-20]))
    assert (z * z).tolist() == [-1, 0]


@pytest.mark.parametrize("size", [64, 65, 700])
def test_products_flush_on_one_thread_or_many(size, either_way):
    subnormal, small, large = (jnp.asarray(np.full((size, size), n, np.float32)) for n in (1e-40, 1e-21, 1e30))
    for product in (subnormal @ large, small @ small, subnormal @ large[0], large[0] @ subnormal, large @ subnormal[0]):
        assert not np.any(np.asarray(product))
    assert_allclose(subnormal.at[:, 0].set(1) @ large[0], 1e30, rtol=1e-6)


@pytest.mark.parametrize("shape", [(40,), (300,), (2, 300)])
def test_sorts_keep_subnormals_in_the_order_that_they_came(shape):
    x = np.random.default_rng(0).choice(np.float32([-1, -1e-40, 0, 1e-40, 2e-40, TINY]), shape)
    order = np.argsort(np.where(abs(x) < TINY, 0, x), stable=True)
    for sort in (f := lambda x: (jnp.sort(x), jnp.argsort(x)), jax.jit(f)):
        assert_array_equal(sort(x)[0], np.take_along_axis(x, order, -1))
        assert_array_equal(sort(x)[1], order)


def test_constants_are_folded_as_they_would_be_computed():
    def folded():
        x = jnp.asarray(np.float32([1e-40, 1e-20, 1.2e-38]))
        y = jnp.asarray(np.float32([1, 1e-20, 1.2e-38]))
        return x > 0, x * 1e30, jnp.ceil(x), x.astype(bool), x[0] > 0, y * y > 0, y / 3 > 0, x + x[2]

    for found, expected in zip(jax.jit(folded)(), folded()):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_parts_of_a_float_are_read_from_its_bits(dtype):
    tiny = np.finfo(dtype).tiny
    x = np.array([0, tiny / 8, -tiny / 5, tiny, tiny * 64, -tiny * 1024, 1, 3], dtype)
    for run in (f := lambda x: (*jnp.frexp(x), abs(jnp.spacing(x))), jax.jit(f)):
        for found, expected in zip(run(x), (*np.frexp(x), np.spacing(abs(x)))):
            assert_array_equal(found, expected)


MOVES = {
    "select": lambda x: jnp.where(x == 0, x, 1),
    "gather": lambda x: x[jnp.array([1, 0])],
    "concatenate": lambda x: jnp.concatenate([x, x]).reshape(2, -1).T,
    "set": lambda x: x.at[jnp.array([1])].set(x[0]),
    "beside an update": lambda x: x.at[jnp.array([1])].add(1),
    "beside many updates": lambda x: x.at[jnp.ones(300, int)].add(1),
    "the same dtype": lambda x: lax.stop_gradient(jnp.array(x, "float32")),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_moving_keeps_the_bits(move, either_way):
    x = jnp.asarray(np.full(2, 1e-40, np.float32))
    for run in (move, jax.jit(move)):
        assert np.asarray(run(x)).flat[0] == np.float32(1e-40)


def test_the_users_own_code_keeps_subnormals(monkeypatch):
    x = jnp.ones(3)
    assert jax.pure_callback(lambda _: numpy_keeps_subnormals(), jax.ShapeDtypeStruct((), bool), x * 2)
    assert numpy_keeps_subnormals()

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(lax.add_p, "evaluate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        x + x
    assert numpy_keeps_subnormals()
