"""`scipy.interpolate` and `scipy.cluster`, against SciPy and JAX."""

import jax.scipy.interpolate
import numpy as np
import pytest
import scipy.cluster.vq
import scipy.interpolate
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
from jiffy.scipy.cluster.vq import vq
from jiffy.scipy.interpolate import RegularGridInterpolator
from jiffy.test_util import check_grads

rng = np.random.default_rng(0)
X, Y, VALUES = np.array([0, 1, 1.5, 4]), np.array([-1.0, 0, 2]), rng.normal(size=(4, 3, 2))
POINTS = np.r_[rng.uniform(-1.5, 4.5, (20, 2)), [[0, -1], [4, 2], [0.5, 1], [np.nan, 0]]]
CASES = {
    "plain": ((X, Y), VALUES[..., 0], POINTS),
    "descending, with an axis carried": ((X[::-1], Y), VALUES, POINTS.reshape(4, 6, 2)),
    "complex, at a tuple": ((X, Y), VALUES @ [1, 1j], (POINTS[:, :1], Y)),
    "one point": ((X, Y), VALUES, np.array([0.3, 0.4])),
    "lists of integers": (([1, 2, 4],), [3, 9, 1], [1.5, 3, 7]),
    "one node": ((X, Y[1:2]), VALUES[:, :1], np.array([[0.3, 0], [0.3, 1]])),
}


@pytest.mark.parametrize("fill_value", [np.nan, -7.0, None])
@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_interpolation_is_scipys(case, method, fill_value):
    *given, points = case
    want = scipy.interpolate.RegularGridInterpolator(*given, method, False, fill_value)(points)
    with jiffy.enable_x64(True), jiffy.numpy_rank_promotion("raise"):
        function = RegularGridInterpolator(*given, method, fill_value=fill_value)
        assert_allclose(function(points), want, 1e-13, 1e-13, strict=True)
        if fill_value == -7:
            assert_allclose(jiffy.jit(lambda f, x: f(x))(function, points), want, 1e-13, 1e-13, strict=True)


def test_interpolation_maps_and_has_jaxs_types():
    ours, theirs = (m.scipy.interpolate.RegularGridInterpolator((X, Y), VALUES) for m in (jiffy, jax))
    assert_allclose(jiffy.vmap(ours)(POINTS), np.asarray(jax.vmap(theirs)(POINTS)), 1e-5, 1e-6, strict=True)
    assert [x.shape for x in jiffy.tree.leaves(ours)] == [x.shape for x in jax.tree.leaves(theirs)]


def test_derivatives_by_nodes_values_and_points():
    def read(x, values, points):
        return RegularGridInterpolator((x, Y), values, fill_value=0)(points)

    with jiffy.enable_x64(True):
        check_grads(read, (X, VALUES, POINTS[:20]), 2, eps=1e-6)
    slopes = jiffy.grad(lambda *args: read(*args).sum(), (0, 1, 2))(X, VALUES, np.array([np.inf, 0]))
    assert not any(slope.any() for slope in slopes)


def test_codes_are_scipys_and_a_point_on_its_code_has_a_gradient():
    codes = np.float32(POINTS[:5])
    points = np.r_[np.float32(POINTS[5:20]), codes]
    (got, distances), (want, truth) = vq(points, codes), scipy.cluster.vq.vq(points, codes)
    assert_array_equal(got, want)
    assert_allclose(distances, truth, 1e-6)
    assert not jiffy.grad(lambda x: vq(x, codes)[1].sum())(codes).any()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: RegularGridInterpolator((Y, X), VALUES), "each leading axis"),
        (lambda: RegularGridInterpolator((X, Y), VALUES, "cubic"), "not 'cubic'"),
        (lambda: RegularGridInterpolator((X, Y), VALUES)(np.ones(3)), "3 coordinates"),
        (lambda: vq(POINTS, X), "one width"),
        (lambda: vq(X, X[:0]), "at least one code"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
