"""Inputs of the kinds that break naive formulas, bad input, and files."""

import io

import numpy as np
import pytest
import scipy.signal
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy.scipy import ndimage, signal

BIG = np.finfo(np.float32).max
X = np.arange(6, dtype=np.float32)


def test_quantiles_of_extreme_values_neither_overflow_nor_turn_into_nan():
    assert jnp.median(jnp.array([BIG, BIG])) == BIG
    assert jnp.quantile(jnp.array([-BIG, BIG]), 0.5) == 0
    assert_array_equal(jnp.quantile(jnp.array([1, 2, np.inf]), jnp.array([0, 0.5, 0.75, 1])), [1, 2, np.inf, np.inf])


def test_percentile_that_falls_on_an_element_is_that_element():
    ranks = np.arange(101)
    for method in ("lower", "higher", "linear"):
        assert_array_equal(jnp.percentile(ranks, ranks, method=method), ranks)


def test_quantile_of_a_long_float16_array_finds_its_rank_in_float32():
    data = (np.arange(70_000) >= 35_001).astype(np.float16)
    assert jnp.quantile(data, np.float16(0.5)) == 0


def test_narrow_floats_accumulate_without_saturating():
    ones, zeros = np.ones(5000, np.float16), np.zeros(5000, np.int8)
    assert jnp.histogram(ones, 1)[0][0] == 5000
    assert jnp.bincount(zeros, ones)[0] == 5000
    assert jiffy.ops.segment_sum(ones, zeros)[0] == 5000
    assert jnp.cov(np.tile(np.float16([-20, 20]), 2500), bias=True) == 400


def test_narrow_indices_reach_past_their_own_range():
    index = np.int8([100])
    assert_array_equal(jnp.unravel_index(index, (300, 300)), [[0], [100]])
    assert_array_equal(jnp.ravel_multi_index((index, index), (300, 300)), [30_100])
    assert jnp.put(jnp.zeros(300), -index, 1, mode="wrap", inplace=False)[200] == 1
    assert jnp.insert(jnp.zeros(300), jnp.concatenate([-index, index]), 1)[201] == 1
    assert jnp.bincount(np.int8([127]), length=300)[127] == 1
    assert jnp.searchsorted(np.int8([1, 2]), 300) == 2


def test_unravel_index_in_a_shape_with_more_elements_than_int32_counts():
    assert_array_equal(jnp.unravel_index(2**31 - 1, (10**5, 10**5)), divmod(2**31 - 1, 10**5))


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_accuracy_does_not_depend_on_scale(scale):
    x, y = X * np.float32(scale), X**2
    assert_allclose(jnp.corrcoef(x, y), np.corrcoef(X, y), rtol=1e-5)
    assert_allclose(jnp.interp(2.5 * scale, x, y), 6.5, rtol=1e-5)
    assert_allclose(jnp.polyfit(x, 3 * X + 1, 1), [3 / scale, 1], rtol=1e-4)
    assert_allclose(jnp.gradient(y, x, edge_order=2)[1:], 2 * X[1:] / scale, rtol=1e-4)


def test_interp_between_points_whose_gap_is_subnormal():
    xp = np.float32([2e-38, 2.1e-38, 1])
    assert_array_equal(jnp.interp(xp[0], xp, np.float32([5, 5, 7])), 5)


def test_covariance_with_a_large_common_offset():
    x = np.float32(2**23) + np.float32([0, 1, 1, 3, 2, 0, 1])
    assert_allclose(jnp.cov(x), np.cov(x.astype(float)), rtol=1e-6)


def test_unwrap_does_not_drift():
    phase = np.arange(20_000) * 2.5
    assert_allclose(jnp.unwrap((phase % (2 * np.pi)).astype(np.float32)), phase, rtol=3e-7)


def test_bessel_function_near_zero_and_near_overflow():
    assert jiffy.grad(jnp.i0)(0.0) == 0
    assert_allclose(jiffy.grad(jnp.i0)(1e-6), 5e-7, rtol=1e-5)
    assert_allclose(jiffy.grad(jiffy.grad(jnp.i0))(0.0), 0.5, rtol=1e-6)
    assert_allclose(jnp.i0(jnp.array([91.0, np.inf])), [scipy.special.i0(91.0), np.inf], rtol=1e-5)
    assert_allclose(jnp.kaiser(9, 200.0), np.kaiser(9, 200.0), rtol=1e-4, atol=1e-30)


def test_unused_branches_leave_no_nan_in_gradients():
    root = lambda x: jnp.piecewise(x, [x > 0], [jnp.sqrt, jnp.negative]).sum()  # noqa: E731
    assert_array_equal(jiffy.grad(root)(jnp.array([-1.0, 0.0, 4.0])), [-1, -1, 0.25])
    assert_array_equal(jiffy.grad(lambda fp: jnp.interp(np.inf, X, fp))(X), X == 5)
    assert_array_equal(jiffy.grad(jnp.nanmedian)(jnp.array([1.0, np.nan, 3.0])), [0.5, 0, 0.5])


def test_nan_outside_an_image_does_not_reach_its_last_pixel():
    assert_array_equal(ndimage.map_coordinates(X, [jnp.array([5.0, 5.5])], 1, cval=np.nan), [5, np.nan])


def test_istft_inverts_stft():
    x = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    assert_allclose(signal.istft(signal.stft(x, nperseg=16)[2])[1], x, atol=1e-5)


def test_signal_with_no_samples_has_an_empty_spectrum():
    assert [x.shape for x in signal.welch(jnp.zeros((2, 0)))] == [(0,), (2, 0)]
    assert [x.shape for x in signal.stft(jnp.zeros((2, 0)))] == [(0,), (0,), (2, 0, 0)]


def test_minus_one_as_padding_wraps_around_in_an_unsigned_array():
    assert_array_equal(jnp.pad(np.uint8([3]), (0, 1), constant_values=-1), [3, 255])
    assert_array_equal(jnp.unique(np.uint8([3]), size=2, fill_value=-1), [3, 255])


def test_vectorize_maps_over_a_pytree_of_results():
    assert_array_equal(jnp.vectorize(lambda x: [x, {"negated": -x}])(X)[1]["negated"], -X)


def test_short_or_complex_signals_warn_as_scipy_does():
    with pytest.warns(UserWarning, match="shorter"):
        density = signal.welch(X)[1]
    assert_allclose(density, scipy.signal.welch(X, nperseg=6)[1], atol=1e-5)
    with pytest.warns(UserWarning, match="complex"):
        assert signal.welch(X * 1j, nperseg=4)[1].shape == (4,)


def test_traced_polyval_does_not_grow_with_the_degree():
    sizes = {len(jiffy.make_jaxpr(jnp.polyval)(np.ones(n), X).eqns) for n in (40, 40 + 16 * 23)}
    assert len(sizes) == 1


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex64", "bfloat16"])
def test_save_then_load(tmp_path, dtype):
    x = jnp.arange(6).reshape(2, 3).astype(dtype)
    jnp.save(tmp_path / "x.npy", x)
    loaded = jnp.load(tmp_path / "x.npy")
    assert isinstance(loaded, jiffy.Array) and loaded.dtype == x.dtype and jnp.array_equal(loaded, x)


def test_savez_then_load():
    file = io.BytesIO()
    jnp.savez(file, jnp.ones(2), steps=jnp.arange(3))
    file.seek(0)
    assert {name: value.tolist() for name, value in jnp.load(file).items()} == {"arr_0": [1, 1], "steps": [0, 1, 2]}


@pytest.mark.parametrize("save", [jnp.save, jnp.savez])
def test_failing_to_save_a_tracer_leaves_the_old_file(tmp_path, save):
    save(tmp_path / "x", X)
    (path,) = tmp_path.iterdir()
    before = path.read_bytes()
    with pytest.raises(jiffy.errors.TracerArrayConversionError):
        jiffy.eval_shape(lambda x: save(path, x), X)
    assert path.read_bytes() == before


@pytest.mark.parametrize("function", [jnp.nonzero, jnp.unique, jnp.argwhere, lambda x: jnp.union1d(x, x)])
def test_shape_that_depends_on_traced_data_points_to_size(function):
    with pytest.raises(jiffy.errors.ConcretizationTypeError, match="size="):
        jiffy.eval_shape(function, X)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: jnp.sort([2, 1]), TypeError, "asarray"),
        (lambda: jnp.sort(X, kind="stable"), TypeError, "stable="),
        (lambda: jnp.argsort(jnp.zeros(300), dtype="int8"), ValueError, "300 elements"),
        (lambda: jnp.partition(X, 6), ValueError, "kth"),
        (lambda: jnp.searchsorted(X, 1, side="up"), ValueError, "side"),
        (lambda: jnp.nonzero(X, size=-1), ValueError, "negative"),
        (lambda: jnp.unique(X[:0], size=2), ValueError, "fill_value"),
        (lambda: jnp.quantile(X, 0.5, weights=X), ValueError, "inverted_cdf"),
        (lambda: jnp.quantile(X, None), TypeError, "NoneType"),
        (lambda: jnp.histogram(X, "auto"), NotImplementedError, "number of bins"),
        (lambda: jnp.histogram(X, range=(2, 1)), ValueError, "in order"),
        (lambda: jnp.bincount(X), TypeError, "integers"),
        (lambda: jnp.pad(X, -1), ValueError, "negative"),
        (lambda: jnp.pad(X, 1.5), TypeError, "integers"),
        (lambda: jnp.pad(X, (1, 2, 3)), ValueError, "pair"),
        (lambda: jnp.pad(X, 1, "edge", constant_values=1), ValueError, "constant_values"),
        (lambda: jnp.pad(X[:0], 1, "wrap"), ValueError, "empty"),
        (lambda: jnp.put(X, 0, 1), ValueError, "inplace=False"),
        (lambda: jnp.choose(2, [X, X]), ValueError, "outside"),
        (lambda: jnp.compress(jnp.ones(7), X), ValueError, "past the end"),
        (lambda: jnp.ravel_multi_index((2, 0), (2, 2)), ValueError, "outside"),
        (lambda: jnp.block([[X], X]), ValueError, "equally deep"),
        (lambda: jnp.vectorize(jnp.dot, signature="(n),(n)->()")(X, X[1:]), ValueError, "inconsistent"),
        (lambda: jnp.vectorize(jnp.sum, signature="n->"), ValueError, "signature"),
        (lambda: jnp.fft.rfft(X * 1j), ValueError, "complex"),
        (lambda: jnp.fft.fft(X, norm="unit"), ValueError, "norm"),
        (lambda: jiffy.scipy.fft.dct(X, type=4), NotImplementedError, "types 2 and 3"),
        (lambda: ndimage.map_coordinates(X, [X], 3), NotImplementedError, "orders 0 and 1"),
        (lambda: signal.istft(jnp.ones((5, 4)), noverlap=0), ValueError, "no weight"),
        (lambda: jiffy.image.resize(X, (2, 2), "linear"), ValueError, "each axis"),
        (lambda: jiffy.ops.segment_sum(X, jnp.arange(4)), ValueError, "6 rows"),
    ],
)
def test_bad_input_is_refused_at_the_users_line(call, error, words):
    with pytest.raises(error, match=words) as raised:
        call()
    assert "test_extras_hard_inputs.py:" in str(raised.value)
