"""A NaN or an infinity reaches only the resampled values that give it weight."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import image
from jax.scipy.ndimage import map_coordinates
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

METHODS = "nearest linear cubic cubic-pytorch lanczos3 lanczos5 area".split()
SIGNAL = np.sin(np.arange(40, dtype=np.float32))
SPOILED = SIGNAL.copy()
SPOILED[[2, 20, 21, 37]] = np.nan, np.inf, -np.inf, np.inf


def by_terms(weights, values):
    with np.errstate(invalid="ignore"):
        return np.where(weights != 0, weights * values, 0).sum(-1)


def test_resize_keeps_a_nan_local():
    assert jax.image.resize(jnp.ones(50).at[49].set(jnp.nan), (100,), "linear")[0] == 1


def assert_is_local(f, compiled):
    weights = np.asarray(jax.vmap(f, 1, 1)(jnp.eye(40)))
    expected = by_terms(weights, SPOILED)
    assert np.isfinite(expected).any() and not np.isfinite(expected).all()
    assert_allclose(f(SPOILED), expected, atol=1e-5)
    assert_allclose(jax.jvp(f, (SIGNAL,), (SPOILED,))[1], expected, atol=1e-5)
    cotangent = jnp.ones(len(weights)).at[1].set(jnp.nan)
    assert_allclose(jax.linear_transpose(f, SIGNAL)(cotangent)[0], by_terms(weights.T, cotangent), atol=1e-5)
    if compiled:
        assert_allclose(jax.jit(jax.vmap(f))(np.stack([SPOILED, SIGNAL])), [expected, weights @ SIGNAL], atol=1e-5)


@pytest.mark.parametrize("size, antialias", [(120, True), (25, True), (25, False)])
@pytest.mark.parametrize("method", METHODS)
def test_resize_is_local(method, size, antialias):
    assert_is_local(lambda x: image.resize(x, (size,), method, antialias), compiled=method == "cubic")


@pytest.mark.parametrize("scale", [0.7, 1.6])
@pytest.mark.parametrize("method", METHODS[1:])
def test_scale_and_translate_is_local(method, scale):
    def f(x):
        return image.scale_and_translate(x, (50,), (0,), jnp.array([scale]), jnp.array([1.3]), method)

    assert_is_local(f, compiled=method == "linear")


@pytest.mark.parametrize("mode", ["constant", "nearest", "wrap", "mirror", "reflect"])
def test_map_coordinates_is_local(mode):
    assert_is_local(lambda x: map_coordinates(x, [jnp.arange(-2, 42, 0.5)], 1, mode), compiled=mode == "wrap")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_area_resizing_of_an_image_keeps_a_nan_in_its_own_pixel(dtype):
    picture = jnp.ones((7, 5, 2), dtype).at[3, 1, 0].set(jnp.nan)
    found = image.resize(picture, (21, 15, 2), "area")
    assert found.dtype == dtype
    assert_array_equal(jnp.isnan(found), jnp.isnan(picture).repeat(3, 0).repeat(3, 1))


def test_the_slope_by_position_ignores_a_nan_that_the_result_does_not_read():
    def moved(shift, x):
        return image.scale_and_translate(x, (40,), (0,), jnp.ones(1), shift[None], "cubic")[8:14].sum()

    def sampled(shift, x):
        return map_coordinates(x, [jnp.arange(40.0) + shift], 1)[8:14].sum()

    for f in (moved, sampled):
        for derivative in (jax.grad, jax.jacfwd):
            assert_allclose(derivative(f)(0.3, SPOILED), derivative(f)(0.3, SIGNAL), rtol=1e-5)


def test_derivatives_by_image_scale_and_translation():
    def f(x, scale, shift):
        return image.scale_and_translate(x, (2, 5, 3), (1, 2), scale, shift, "lanczos3")

    with jax.enable_x64():
        arguments = np.sin(np.arange(24.0)).reshape(2, 3, 4), np.array([1.7, 0.8]), np.array([0.13, -0.21])
        check_grads(f, arguments, 2, eps=1e-6)


def test_a_coordinate_that_is_nan_gives_nan():
    assert jnp.isnan(map_coordinates(jnp.zeros(3), [jnp.nan], 1))
