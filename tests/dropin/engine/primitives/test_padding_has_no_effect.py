"""An infinity or a NaN reaches only the results that it takes part in, and none by way of padding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from jax import lax
from numpy.testing import assert_array_equal

both_modes = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def test_convolution_does_not_multiply_its_padding():
    assert jnp.convolve(jnp.array([1.0, 2, 3]), jnp.array([1, jnp.inf]))[0] == 1


@both_modes
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_vectors_agree_with_numpy(name, run):
    x, modes = np.float32([1, -2, 0, np.inf, 3, 1, 2]), ("full", "same")
    function = run(lambda x, k: [getattr(jnp, name)(x, k, mode) for mode in modes])
    for kernel in np.float32([[1, 2, np.inf], [np.nan, 1, 2], [-np.inf, 1, np.inf], [1, 0, 2]]):
        for found, mode in zip(function(x, kernel), modes):
            assert_array_equal(found, getattr(np, name)(x, kernel, mode))


@both_modes
def test_images_agree_with_scipy(run):
    x, kernel = np.arange(1, 21, dtype=np.float32).reshape(4, 5), np.float32([[1, np.inf], [2, 3], [np.nan, 1]])
    expected = sum(np.pad(x * w, [(i, 2 - i), (j, 1 - j)]) for (i, j), w in np.ndenumerate(kernel))
    for convolve in (jax.scipy.signal.convolve, jax.scipy.signal.convolve2d):
        assert_array_equal(run(convolve)(x, kernel), expected)
    assert_array_equal(expected[0], scipy.signal.convolve(x[0], kernel[0], method="direct"))


def by_terms(x, kernel, cotangent, stride, padding, spacing, step, feature_groups, batch_groups):
    """A convolution in the default layout, and its two cotangents."""
    result, of_x, of_kernel = np.zeros_like(cotangent), np.zeros_like(x), np.zeros_like(kernel)
    for (example, output, point), (feature, tap) in [
        (a, b) for a in np.ndindex(result.shape) for b in np.ndindex(kernel.shape[1:])
    ]:
        place, hole = divmod(point * stride + tap * step - padding[0], spacing)
        group = output // (len(kernel) // feature_groups // batch_groups)
        if not hole and 0 <= place < x.shape[2]:
            row = example + group * len(result) * (batch_groups > 1)
            i = row, feature + group * kernel.shape[1] * (feature_groups > 1), place
            j, k = (output, feature, tap), (example, output, point)
            result[k] += x[i] * kernel[j]
            of_x[i] += cotangent[k] * kernel[j]
            of_kernel[j] += cotangent[k] * x[i]
    return result, of_x, of_kernel


GEOMETRIES = {
    "padded": ("float32", 1, (2, 1), 1, 1, 1, 1),
    "strided": ("float32", 2, (0, 0), 1, 1, 1, 1),
    "holes": ("bfloat16", 1, (0, 0), 2, 1, 1, 1),
    "feature groups": ("float32", 2, (3, -1), 3, 2, 2, 1),
    "batch groups": ("float32", 1, (1, 1), 1, 1, 1, 2),
    "complex": ("complex64", 1, (1, 1), 1, 1, 1, 1),
}


@both_modes
@pytest.mark.parametrize("case", GEOMETRIES.values(), ids=GEOMETRIES)
def test_convolutions_and_their_gradients_sum_only_real_terms(case, run):
    dtype, stride, padding, spacing, step, *groups = case

    def convolve(x, kernel):
        return lax.conv_general_dilated(x, kernel, (stride,), [padding], (spacing,), (step,), None, *groups)

    @run
    def with_cotangents(x, kernel, cotangent):
        result, pull_back = jax.vjp(convolve, x, kernel)
        return result, *pull_back(cotangent)

    rng, shapes = np.random.default_rng(0), [(2, 4, 7), (4, 4 // groups[0], 3)]
    shapes.append(convolve(*map(jnp.ones, shapes)).shape)
    for bad in np.inf, np.nan, 1:
        values = [rng.integers(-2, 3, shape).astype(complex if dtype == "complex64" else float) for shape in shapes]
        for value in values:
            value[0, 0, 0], value[1 % len(value), 1, -1] = bad, -bad
        found = with_cotangents(*[jnp.asarray(value, dtype) for value in values])
        for ours, expected in zip(found, by_terms(*values, *case[1:])):
            assert_array_equal(np.asarray(ours).astype(expected.dtype).view(float), expected.view(float))


def test_a_large_transposed_convolution_skips_its_holes_and_its_padding():
    def upsample(x, kernel):
        return lax.conv_transpose(x, kernel, (2,), "VALID")

    for length in 4000, 200:  # The longer is compiled as one convolution for each phase.
        x, kernel = jnp.ones((1, length, 32)), jnp.ones((3, 32, 32)).at[0, 0, 0].set(jnp.inf)
        expected = np.tile(np.float32([64, 32] * length + [32])[:, None], 32)
        expected[0], expected[2::2, 0] = 32, np.inf
        for run in (upsample, jax.jit(upsample)):
            assert_array_equal(run(x, kernel)[0], expected)


@both_modes
def test_a_local_weight_that_meets_only_padding_has_no_effect(run):
    weights = jnp.ones((1, 3, 4)).at[0, 0, 0].set(jnp.nan)
    local = run(lambda x, w: lax.conv_general_dilated_local(x, w, (1,), "SAME", (3,)))
    assert local(jnp.ones((1, 1, 4)), weights).tolist() == [[[2, 3, 3, 2]]]


@both_modes
def test_tangents_of_products_meet_no_made_up_zero(run):
    x = jnp.array([1, 2, jnp.inf])
    assert run(lambda x: jax.jvp(jnp.prod, (x,), (jnp.ones(3),))[1])(x) == np.inf
    scale = run(lambda x: jax.jvp(lambda u: x.at[1].multiply(u), (3.0,), (1.0,))[1])
    assert scale(x).tolist() == [0, 2, 0]
