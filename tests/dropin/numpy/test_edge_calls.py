"""Calls at the edges of `jax.numpy` and `lax`: the valid ones work under any setting, and the invalid are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

close = np.testing.assert_allclose
b = np.float32([1, -2])


def test_applying_a_function_at_repeated_indices_in_64_bit_mode():
    with jax.enable_x64():
        close(jnp.arange(3.0).at[jnp.array([1, 2, 2])].apply(jnp.square), [0, 1, 16])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_ufunc_at_and_scatter_apply_in_64_bit_mode(dtype):
    with jax.enable_x64():
        x, indices = jnp.arange(3.0), jnp.array([1, 2, 2], dtype)
        close(jnp.negative.at(x, indices, inplace=False), [0, -1, 2])
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        squared = jax.jit(lambda i: lax.scatter_apply(x, i[:, None], jnp.square, numbers, update_shape=(3,)))
        close(squared(indices), [0, 1, 16])


def widening_gradient(product, dtype):
    return lambda: jax.grad(lambda x: product(x, x, preferred_element_type="float32"))(jnp.ones(2, dtype))


def float8_gradient():
    x, y = jnp.ones(2, "float8_e4m3fn"), jnp.full(2, 2, "float8_e4m3fn")
    return jax.grad(lambda x: jnp.matmul(x, y, preferred_element_type="float32"))(x)


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: lax.dot(jnp.ones(2, "bfloat16"), jnp.ones(2, "float32")), id="mixed dot"),
        pytest.param(lambda: lax.dot(jnp.ones(2, "int8"), jnp.ones(2), precision="BF16_BF16_F32"), id="with precision"),
        pytest.param(lambda: lax.dot(jnp.ones(2, "float8_e5m2"), jnp.ones(2, "bfloat16")), id="no common dtype"),
        pytest.param(widening_gradient(lax.dot, "bfloat16"), id="gradient of a widening dot"),
        pytest.param(float8_gradient, id="gradient of a float8 product"),
        pytest.param(widening_gradient(lambda x, y, **kw: jnp.einsum("i,i", x, y, **kw), "float16"), id="einsum"),
    ],
)
def test_strict_promotion_does_not_apply_inside_the_library(call):
    with jax.numpy_dtype_promotion("strict"):
        for run in (call, jax.jit(call)):
            close(np.float32(run()), 2)


def test_a_mixed_product_has_no_64_bit_type_in_32_bit_mode():
    assert lax.dot(jnp.ones(2, "int32"), jnp.ones(2, "uint32")).dtype == "int32"


@pytest.mark.parametrize("call", [lax.is_finite, jnp.isnan, lambda x: lax.lt(x, x), lambda x: lax.mulhi(1, 2)])
def test_a_function_of_python_numbers_is_weak(call):
    assert call(1.0).weak_type and jax.jit(call)(1.0).weak_type


def test_vectorize_without_a_signature_may_return_vectors():
    assert jnp.vectorize(lambda x: jnp.stack([x, -x]))(jnp.ones(3)).shape == (3, 2)


def test_float0_results_of_jit_can_be_compared():
    g = jax.jit(jax.grad(lambda n: 1.0, allow_int=True))(1)
    assert g == g


def test_float0_comparisons_broadcast():
    g = jax.jit(jax.grad(lambda n: 1.0, allow_int=True))(jnp.arange(2))
    assert (g != np.zeros((1, 1), jax.float0)).tolist() == [[False, False]]
    assert jnp.array_equal(g, g)


def test_an_empty_mask_selects_nothing():
    assert jnp.ones(3)[np.zeros(0, bool)].shape == (0,)


def test_an_empty_mask_fits_any_axis_but_its_other_axes_must_match():
    x = jnp.ones((2, 3))
    assert x[:, np.zeros(0, bool)].shape == (2, 0)
    close(x.at[np.zeros((0, 3), bool)].set(7), x)
    with pytest.raises(IndexError):
        x[np.zeros((0, 2), bool)]


def test_fft_of_nothing():
    assert jnp.fft.fft(jnp.zeros(0, "complex64")).shape == (0,)


@pytest.mark.parametrize("name, shape", [("ifft2", (0, 4)), ("rfft2", (0, 3)), ("irfft2", (0, 6))])
def test_other_transforms_of_nothing(name, shape):
    def transform(x):
        return getattr(jnp.fft, name)(x, norm="ortho")

    assert transform(jnp.zeros((0, 4))).shape == jax.jit(transform)(jnp.zeros((0, 4))).shape == shape


def test_take_along_axis_in_one_hot_mode():
    close(jnp.take_along_axis(jnp.array(b), jnp.array([1]), 0, mode="one_hot"), [-2])


def test_one_hot_mode_gives_zero_out_of_range_and_spreads_no_infinity():
    close(jnp.take_along_axis(jnp.array([1, jnp.inf]), jnp.array([-2, 5]), 0, mode="one_hot"), [1, 0])


def test_numpy_orders_complex_numbers_by_their_parts():
    assert jnp.greater(2 + 3j, 1 + 5j) and jnp.array(1 + 2j) <= 1 + 3j


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: lax.gt(2 + 3j, 1 + 5j), id="complex order"),
        pytest.param(lambda: lax.le(jnp.complex64(1), 2), id="complex order with a number"),
        pytest.param(lambda: lax.broadcast_shapes((-1,)), id="negative size"),
        pytest.param(lambda: jnp.broadcast_shapes((-1,), (1,)), id="negative size in numpy"),
        pytest.param(lambda: jnp.arange(1 + 2j, 5 + 3j), id="complex range"),
        pytest.param(lambda: jnp.arange(0, 5, 1j), id="complex step"),
        pytest.param(lambda: jnp.arange(3, dtype=bool), id="boolean range"),
        pytest.param(lambda: lax.reduce_window(b, 0.0, lax.add, (0,), (1,), "VALID"), id="empty window"),
        pytest.param(lambda: lax.reduce_window(b, 1.0, lax.mul, (0,), (1,), "VALID"), id="empty window of products"),
        pytest.param(lambda: lax.slice(b, (0,), (2,), (1, 1)), id="a stride too many"),
        pytest.param(lambda: lax.pad(b, b, [(0, 0, 0)]), id="padding with a vector"),
        pytest.param(lambda: jnp.pad(b[0], 1, "mirror"), id="unknown mode"),
        pytest.param(lambda: jnp.cumsum(b[0], axis=3), id="axis of a scalar"),
        pytest.param(lambda: b in jnp.eye(2), id="looking for a row"),
        pytest.param(lambda: jnp.fft.fft(b, 0), id="transform of no points"),
        pytest.param(lambda: jnp.piecewise(b, [b > 0], [lambda x: jnp.stack([x, x])]), id="vector piece"),
    ],
)
def test_refused(call):
    with pytest.raises((TypeError, ValueError)):
        call()


@pytest.mark.parametrize("run", [lambda f: f, jax.jit])
def test_complex_square_and_expm1_keep_their_exact_zeros(run):
    diagonal = (np.linspace(0.1, 9, 50) * (1 + 1j)).astype(np.complex64)
    np.testing.assert_array_equal(run(jnp.square)(diagonal).real, 0)
    np.testing.assert_allclose(run(jnp.square)(diagonal + 1), (diagonal + 1) ** 2, 1e-6)
    assert run(jnp.expm1)(np.complex64(1e23)) == complex(np.inf, 0)


def test_what_a_ufunc_says_of_itself_cannot_be_changed():
    with pytest.raises(AttributeError):
        jnp.add.identity = 1
    assert (jnp.add.identity, jnp.add.nin) == (0, 2)


def test_a_reshaped_numpy_array_stays_a_constant_under_jit():
    def ones():
        sizes = jnp.reshape(np.arange(4), (2, 2), order="F")
        return jnp.ones(sizes[1])

    assert jax.jit(ones)().shape == ones().shape == (1, 3)
    assert isinstance(jnp.reshape(np.arange(4), -1), jax.Array)
