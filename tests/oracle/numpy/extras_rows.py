"""The table: calls of the lazily loaded NumPy functions, `fft`, `image`, `ops` and SciPy's signal modules."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def complexes(*shape):
    return (floats(*shape) + 1j * floats(*shape)).astype(np.complex64)


def ints(*values):
    return np.array(values, np.int32)


def reals(*values):
    return np.array(values, np.float32)


@dataclass
class Row:
    module: str
    name: str
    call: Callable  # Takes the function, then the arrays.
    arrays: tuple
    like_jax: bool  # JAX gives the expected values, as NumPy and SciPy lack the function or an option.
    traceable: bool
    smooth: bool
    expected: Callable | None

    @property
    def id(self):
        return f"{self.module}.{self.name}".removeprefix("numpy.")


ROWS: list[Row] = []


def table(module):
    def row(names, *args, like_jax=False, traceable=True, smooth=True, call=None, expected=None, **options):
        """Arguments that are arrays get traced, mapped and differentiated. All others are static."""

        def plain_call(function, *arrays):
            given = iter(arrays)
            return function(*(next(given) if isinstance(arg, np.ndarray) else arg for arg in args), **options)

        arrays = tuple(arg for arg in args if isinstance(arg, np.ndarray))
        for name in names.split():
            ROWS.append(Row(module, name, call or plain_call, arrays, like_jax, traceable, smooth, expected))

    return row


def written(function, array, *args, **options):
    """The result of one of NumPy's functions that work in place."""
    array = array.copy()
    function(array, *args, **options)
    return array


V, W, SHORT = floats(7), floats(7), floats(4)
M, N, CUBE = floats(4, 5), floats(4, 5), floats(3, 4, 5)
C, CM = complexes(6), complexes(4, 5)
ASCENDING = reals(-1.5, -0.7, -0.1, 0.4, 0.9, 1.7, 2.2)
REPEATS, OTHERS = ints(3, 1, 4, 1, 5, 9, 2, 6, 5, 3), ints(5, 8, 3, 3, 0)
SPECIAL = reals(2, -np.nan, np.inf, -0.0, np.nan, 0, -np.inf, 2, -1)
HOLES = np.where(rng.random((4, 5)) < 0.3, np.nan, M).astype(np.float32)
HOLES[2] = np.nan
COMPLEX_NANS = np.array([complex(1, np.nan), 2, complex(np.nan, 0), 1j, 2, complex(0, np.nan), -1], np.complex64)
SPARSE = ints([0, 2, 0], [1, 0, 0], [0, 3, 4])
ROWS_TWICE = ints([1, 2], [0, 5], [1, 2], [1, 0])
MASK = np.array([1, 0, 1, 1, 0, 0, 1], bool)

row = table("numpy")

row("sort argsort", M)
row("sort argsort", CUBE, axis=1)
row("sort argsort", M, axis=None)
row("sort argsort", SPECIAL, stable=True, smooth=False)
row("sort argsort", COMPLEX_NANS, stable=True, smooth=False)
row("sort argsort", REPEATS, descending=True, like_jax=True)
row("argsort", V, dtype=np.uint8, like_jax=True)
row("sort_complex", C)
row("lexsort", ints([3, 1, 2, 1], [0, 1, 0, 1]))
row("lexsort", M, N.round(), call=lambda f, a, b: f((a, b), axis=0))
row("partition", M, 2, expected=np.sort)
row("argpartition", M, -1, axis=0, expected=lambda a: np.argsort(a, 0))

for side in ("left", "right"):
    row("searchsorted", ASCENDING, M, side)
    row("searchsorted", np.sort(COMPLEX_NANS), COMPLEX_NANS, side)
    for method in ("scan", "scan_unrolled", "sort", "compare_all"):
        expected = lambda a, v, side=side: np.searchsorted(a, v, side)  # noqa: E731
        row("searchsorted", np.sort(SPECIAL), SPECIAL, side, method=method, expected=expected)
row("searchsorted", V, W, "left", np.argsort(V).astype(np.int32))
row("searchsorted", np.array([-128, 0, 127], np.int8), ints(-300, -128, 127, 300))
row("searchsorted", np.array([0, 5, 2**32 - 1], np.uint32), ints(-1, 5, 2**31 - 1), "right")
row("digitize", SPECIAL, reals(-1, 0, 2))
row("digitize", SPECIAL, reals(2, 0, -1), right=True)
row("nonzero flatnonzero argwhere", SPARSE, traceable=False)
row("nonzero flatnonzero argwhere", SPARSE, size=6, fill_value=-1, like_jax=True)
row("nonzero", SPARSE, size=5, fill_value=(7, 8), like_jax=True)
row("argwhere", SPARSE, size=2, like_jax=True)

row("unique", REPEATS.reshape(2, 5), True, True, True, traceable=False)
row("unique", SPECIAL, True, True, True, traceable=False, smooth=False)
row("unique", ROWS_TWICE, True, True, True, 0, traceable=False)
row("unique", REPEATS, True, True, True, size=9, like_jax=True)
row("unique", REPEATS, True, True, True, size=3, like_jax=True)
row("unique", ROWS_TWICE.T, axis=1, size=4, fill_value=-1, like_jax=True)
row("unique", np.tile(ROWS_TWICE, 6), axis=0, size=3, expected=lambda a: np.unique(a, axis=0))
row("unique", V, size=7, expected=np.unique)
row(
    "unique_all unique_counts unique_inverse unique_values",
    reals(2, np.nan, 1, np.nan, 2),
    size=5,
    like_jax=True,
    smooth=False,
)
row("isin", REPEATS.reshape(2, 5), OTHERS)
row("isin", np.array([2**32 - 1, 3], np.uint32), ints(-1, 3), invert=True)
for method in ("binary_search", "sort", "compare_all"):
    row("isin", SPECIAL, SPECIAL[:5], method=method, expected=np.isin)
row("union1d intersect1d setdiff1d setxor1d", REPEATS, OTHERS, traceable=False)
row("union1d intersect1d setdiff1d setxor1d", REPEATS, OTHERS, size=10, like_jax=True)
row("intersect1d", REPEATS, OTHERS, return_indices=True, traceable=False)
row("intersect1d", REPEATS, OTHERS, return_indices=True, size=4, fill_value=-1, like_jax=True)
row("setdiff1d", ints(9, 5, 1), OTHERS, assume_unique=True, traceable=False)

row("median nanmedian", M)
row("median nanmedian", CUBE, axis=(2, 0), keepdims=True)
row("median nanmedian", HOLES, axis=1, smooth=False)
row("quantile nanquantile", CUBE, reals(0.1, 0.45, 0.8), axis=1, keepdims=True)
row("percentile nanpercentile", M, 30)
for method in ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf"):
    row("quantile", V, reals(0, 0.3, 0.5, 0.9, 1), method=method, smooth=False)
    row("nanpercentile", HOLES, reals(0, 40, 100), axis=1, method=method, smooth=False)
for array, weights, axis in ((M, np.abs(N).round(), 0), (HOLES, np.abs(N), 1)):
    call = lambda f, a, q, w, axis=axis: f(a, q, axis, method="inverted_cdf", weights=w)  # noqa: E731
    row("quantile nanquantile", array, reals(0, 0.4, 0.9), weights, call=call, smooth=False)

row("quantile", M, ints(1, 0, 5, 2), call=lambda f, a, w: f(a, 0.6, 0, method="inverted_cdf", weights=w))

row("bincount", REPEATS, minlength=12, traceable=False)
row("bincount", ints(3, -1, 0, 9, 3, 1, 1), V, length=5, like_jax=True)
row("histogram histogram_bin_edges", M, 4, smooth=False)
row("histogram histogram_bin_edges", reals(2, 2), 3, smooth=False)
row("histogram", SPECIAL, reals(-1, 0, 0.5, 2), smooth=False)
row("histogram", M, 3, (-1, 2), call=lambda f, a: f(a, 3, (-1, 2), density=True))
row("histogram", M, N, call=lambda f, a, w: f(a, 3, (-1, 2), weights=w))
row("histogram2d", V, W, (2, 3), smooth=False)
row("histogram2d", V, W, ASCENDING, density=True, smooth=False)
row("histogramdd", M.T[:, :3], V[:5], call=lambda f, a, w: f(a, 2, [(-1, 1), None, (-3, 3)], weights=w), smooth=False)

row("cov corrcoef", M)
row("cov corrcoef", V, W)
row("cov corrcoef", CM, rowvar=False)
row("cov", M, bias=True)
row("cov", M, ints(1, 2, 0, 3, 1), np.abs(V[:5]), call=lambda f, m, n, w: f(m, ddof=2, fweights=n, aweights=w))

row("polyadd polysub polymul", V, SHORT)
row("polyval", SHORT, M)
row("polyval", floats(20), V / 3)
row("polyder", V, 2)
row("polyder polyint", SHORT)
row("polyint", V, 3, reals(1, 2, 3))
row("polydiv", V, reals(2, 1, -1), like_jax=True)
row("polydiv", reals(1, 3, 5), reals(1, 1), trim_leading_zeros=True, traceable=False, smooth=False, expected=np.polydiv)
row(
    "polymul",
    reals(0, 1, 2),
    reals(0, 0, 3),
    trim_leading_zeros=True,
    traceable=False,
    smooth=False,
    expected=np.polymul,
)
row("poly", SHORT)
row("poly", M[:, :4], smooth=False)
row("roots", reals(0, 1, -6, 11, -6, 0), traceable=False, smooth=False, call=lambda f, p: np.sort(f(p)))
row("roots", reals(0, 1, -3, 2, 0), strip_zeros=False, like_jax=True, smooth=False)
row("vander", V, 4)
row("vander", reals(0, 2, -1), increasing=True)
row("polyfit", ASCENDING, V, 2)
row("polyfit", ASCENDING, V, 1, full=True, smooth=False)
row("polyfit", ASCENDING, floats(7, 2), np.abs(W), call=lambda f, x, y, w: f(x, y, 2, w=w, cov=True))
row("polyfit", ASCENDING, V, 1, cov="unscaled")

for length in (0, 1, 6):
    row("bartlett blackman hamming hanning", length)
    row("kaiser", length, np.array(5, np.float32))
row("i0", reals(-12, -1, 0, 0.5, 9))

for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "maximum", "minimum", "mean", "median"):
    row("pad", M, ((2, 0), (1, 3)), mode)
for mode in ("wrap", "reflect", "symmetric"):
    row("pad", M[:1, :3], (11, 8), mode)
row("pad", SHORT, (2, 13), "reflect", reflect_type="odd")
row("pad", SHORT, (13, 2), "symmetric", reflect_type="odd")
row("pad", M, 2, constant_values=((1, 2), (3, 4)))
row("pad", M, np.array(7, np.float32), call=lambda f, a, value: f(a, [(1, 2)], constant_values=value))
row("pad", REPEATS, 3, "linear_ramp", end_values=(-5, 8))
row("pad", REPEATS, 2, "mean", stat_length=(2, 3))
row("pad", M, 1, "empty", like_jax=True)
row("pad", M, 1, lambda line, widths, axis, options: line + options["step"] * axis, step=2, like_jax=True)

row("interp", 2 * M, ASCENDING, V)
row("interp", SPECIAL, ASCENDING, V, -5, 5, smooth=False)
row("interp", reals(-1, 0, 0.5, 1, 2, 3), reals(0, 1, 1, 2, 2), V[:5], smooth=False)
row("interp", V, reals(0.5), reals(3))
row("interp", 4 * M, W, V, period=3)
row("interp", V, ASCENDING[:6], C)
row("interp", 3 * V, ASCENDING, W, "extrapolate", "extrapolate", like_jax=True)
row("diff", CUBE, 2, 1)
row("diff", MASK)
row("diff", SHORT, 6)
row("diff", M, 1, 0, 1.5, N)
row("ediff1d", M, SHORT, V)
row("gradient", M)
row("gradient", M, 0.5, ASCENDING[:5])
row("gradient", M, ASCENDING[:4], axis=0, edge_order=2)
row("gradient", V, 2.0, edge_order=2)
row("trapezoid", CUBE, dx=0.5, axis=1)
row("trapezoid", M, SHORT, axis=0)
row("trapezoid", V[:5], M)
row("unwrap", 6 * M)
row("unwrap", 6 * M, 5.0, 0, period=3.0)
row("unwrap", ints(0, 2, 0, 7, -9, 1), period=4)
for mode in ("full", "same", "valid"):
    row("convolve correlate", V, SHORT, mode)
    row("convolve correlate", SHORT, C, mode)

row("append", M, V)
row("append", M, N, 1)
row("insert", M, -1, SHORT, 1)
row("insert", M, np.array(2, np.int32), 7.0, 0)
row("insert", V, ints(5, -1, 0, 5), SHORT)
row("insert", M, ints(1), N[:2], 0)
row("insert", M, slice(1, None, 2), 0.5, 1)
row("delete", M, -2, 1)
row("delete", M, slice(None, None, 2))
row("delete", V, MASK, traceable=False)
row("delete", V, ints(1, 1, -1), traceable=False)
row("delete", M, ints(3, -5), 1, assume_unique_indices=True, expected=lambda a, i: np.delete(a, i, 1))
row("resize", V, (3, 5))
row("trim_zeros", ints(0, 0, 1, 0, 2, 0), traceable=False)
row("trim_zeros", np.pad(SPARSE, 1), "b", 1, traceable=False, like_jax=True)
row("block", M, SHORT, call=lambda f, m, v: f([[m, v[:, None]], [m[0], 1]]))
for turns in range(-1, 3):
    row("rot90", CUBE, turns, (2, 0))

row("select", V, W, call=lambda f, x, y: f([x > 0.5, y > 0], [x, y], -1))
row("piecewise", V, call=lambda f, x: f(x, [x < 0, x < -1], [lambda v, k: k * v, 4, lambda v, k: v**k], 2))
row("choose", ints(1, 0, 1, 1), SHORT, call=lambda f, i, x: f(i, [x, 2]), traceable=False)
for mode in ("wrap", "clip"):
    row("choose", ints(-1, 0, 7, 2, 1), M, mode=mode)
    row("put", M, ints(-2, 23, 5), V[:2], mode, inplace=False, expected=lambda *a, m=mode: written(np.put, *a, m))
row("compress", MASK[:3], M, 1, traceable=False)
row("extract", M > 0, M, traceable=False)
row("compress extract", MASK, V, size=6, fill_value=-1, like_jax=True)
row("place", M, M > 0, V[:3], inplace=False, expected=lambda *a: written(np.place, *a))
row("put", V, ints(-1, 2), 3.0, inplace=False, like_jax=True)
row(
    "put_along_axis",
    M,
    ints([0], [4], [-2], [1]),
    SHORT[:, None],
    1,
    False,
    expected=lambda *a: written(np.put_along_axis, *a, 1),
)
for array, wrap in ((M, False), (M.T, False), (floats(7, 2), True), (floats(3, 3, 3), False)):
    row(
        "fill_diagonal", array, V[:3], wrap, inplace=False, expected=lambda *a, w=wrap: written(np.fill_diagonal, *a, w)
    )

row("mgrid ogrid", call=lambda grid: grid[1:4, 0:1:3j])
row("mgrid ogrid", call=lambda grid: grid[:7:2])
row("r_", V, call=lambda join, x: join[0:3, x, 5, -1:1:3j])
row("r_", V, W, call=lambda join, x, y: join["1,3,1", x, y])
row("r_ c_", V, W, call=lambda join, x, y: join[x, y])
row("r_", V, call=lambda join, x: join["c", x, 1])
row("s_ index_exp", call=lambda notation: V[notation[1::2]], traceable=False)
row("ix_", OTHERS, REPEATS)
row("ix_", MASK, OTHERS, traceable=False)
row("indices", (2, 3))
row("indices", (2, 3), np.int8, True)
row("diag_indices", 3, 3)
row("diag_indices_from", SPARSE)
row("tril_indices triu_indices", 4, -1, 3)
row("tril_indices_from triu_indices_from", M, 1)
row("mask_indices", 3, np.triu, 1, traceable=False)
row("unravel_index", REPEATS, (2, 1, 5))
row("unravel_index", ints(-1, -6, -7, 6, 2**31 - 1), (2, 3), like_jax=True)
row("ravel_multi_index", ROWS_TWICE.T, (2, 6), traceable=False)
row("ravel_multi_index", ints([-1, 1, 9], [7, 2, -3]), (2, 6), "wrap", "F")
row("ravel_multi_index", ints([-1, 1, 9], [7, 2, -3]), (2, 6), "clip")
row("packbits", np.tile(MASK, 3))
row("packbits", SPARSE, 0, "little")
row("unpackbits", np.array([[1, 200], [255, 7]], np.uint8), 0, -3)
row("unpackbits", np.array([1, 200], np.uint8), count=19, bitorder="little")

row("vectorize", M[:, :1], V, call=lambda f, x, y: f(lambda a, b: (a * b, a - b))(x, y))
row("vectorize", CUBE, M[:3, None], call=lambda f, x, y: f(lambda a, b: a @ b, signature="(m,n),(n)->(m)")(x, y))
row(
    "vectorize",
    V,
    call=lambda f, x: f(lambda a, p, scale: scale[0] * a ** p[0], excluded={1, "scale"})(x, [2], scale=[3]),
)
row("apply_along_axis", CUBE, call=lambda f, x: f(lambda v, k: v[:2, None] * v[None, 1:] * k, 1, x, 2))
row("apply_over_axes", CUBE, call=lambda f, x: f(lambda a, axis: a.sum(axis), x, [0, -1]))

row = table("numpy.fft")
HYPERCUBE = floats(2, 3, 2, 4)
for norm in (None, "ortho", "forward"):
    row("fft ifft irfft hfft", CM, norm=norm)
    row("rfft ihfft", M, 7, 0, norm)
row("fft ifft irfft hfft", C, 5)
row("fft2 ifft2 rfft2 irfft2", CUBE)
row("fftn ifftn rfftn irfftn", CUBE, (3, 6), (2, 0), "ortho")
row("fftn ifftn rfftn irfftn", HYPERCUBE)
row("fftfreq rfftfreq", 6)
row("fftfreq rfftfreq", 5, np.array(0.1, np.float32))
row("fftshift ifftshift", M)
row("fftshift ifftshift", CUBE, -1)

row = table("scipy.fft")
for norm in (None, "ortho", "forward"):
    row("dct idct", M, norm=norm)
    row("dct idct", M, 3, 6, 0, norm)
row("dct idct", C)
row("dctn idctn", CUBE)
row("dctn idctn", CUBE, s=(2, 1), axes=(2, 0), norm="ortho")

table("scipy.integrate")("trapezoid", M, ASCENDING[:5])

row = table("scipy.ndimage")
POINTS = 5 * floats(2, 9)
for order in (0, 1):
    for mode in ("nearest", "mirror", "reflect"):
        row("map_coordinates", M, POINTS, order=order, mode=mode)
    for mode in ("constant", "wrap"):
        row("map_coordinates", M, POINTS, order=order, mode=mode, cval=2.0, like_jax=True)
row("map_coordinates", REPEATS, reals([0.5, 1.25, 8.75]), order=1)

row = table("scipy.signal")
SIGNAL, OTHER_SIGNAL, KERNEL = floats(2, 50), floats(41), floats(2, 3)
for mode in ("full", "same", "valid"):
    row("convolve correlate fftconvolve convolve2d correlate2d", M, KERNEL, mode)
    row("convolve correlate fftconvolve convolve2d", KERNEL, CM, mode)
    row("correlate2d", KERNEL, M, mode)
    row("correlate2d", M, CM[:2, :2], mode)
    row("fftconvolve", M[:1], N, mode, axes=1)
row("convolve correlate", CUBE, floats(4, 2, 2), "same", "fft")
row("convolve", CUBE, floats(4, 2, 2))
row("convolve2d correlate2d", M, KERNEL, "same", "wrap")
row("convolve2d correlate2d", M, KERNEL, "full", "symm")
row("convolve2d", M, KERNEL, fillvalue=2)
row("detrend", M, 0)
row("detrend", M, type="constant")
row("detrend", SIGNAL, bp=[10, 11, 30])
row("stft", SIGNAL, 2.0, nperseg=16)
row("stft", SIGNAL.T, nperseg=9, noverlap=6, nfft=12, boundary="odd", detrend="linear", axis=0)
row("stft", OTHER_SIGNAL, 1.0, np.abs(V), 7, boundary=None, padded=False, return_onesided=False)
row("welch", SIGNAL, 3.0, ("tukey", 0.3), 15, scaling="spectrum")
row("welch", SIGNAL.T, nperseg=10, axis=0, average="median")
row("welch", complexes(30), nperseg=8, return_onesided=False, detrend=False)
row("csd", SIGNAL, SIGNAL[::-1, ::-1], nperseg=12, nfft=16)
row("csd", SIGNAL[0], OTHER_SIGNAL, nperseg=12, average="median")
row("istft", complexes(5, 6), 2.0)
row(
    "istft",
    complexes(6, 8),
    noverlap=5,
    input_onesided=False,
    boundary=False,
    window="hamming",
    time_axis=0,
    freq_axis=1,
)
row("istft", complexes(2, 5, 6), call=lambda f, z: f(z, nperseg=9)[1])

row = table("image")
IMAGE = floats(5, 6, 2)
for method in ("nearest", "linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5", "area"):
    row("resize", IMAGE, (8, 4, 2), method, like_jax=True)
    if method != "nearest":
        warp = (7, 8, 2), (1, 0), reals(0.7, 1.6), reals(1.1, -0.6)
        row("scale_and_translate", IMAGE, *warp, method, method.startswith("l"), like_jax=True)
row("resize", IMAGE, (3, 9, 2), "cubic-pytorch", False, like_jax=True)
row(
    "ResizeMethod",
    call=lambda methods: [methods.from_string("bicubic").value, len(methods)],
    like_jax=True,
    traceable=False,
)

row = table("ops")
SEGMENT_FUNCTIONS = "segment_sum segment_max segment_min segment_prod"
row(SEGMENT_FUNCTIONS, M, ints(2, 0, 2, 1), like_jax=True, traceable=False, smooth=False)
row("segment_sum segment_max segment_min", V, ints(2, 0, -1, 2, 9, 1, 0), 3, like_jax=True)
row("segment_sum segment_prod", M, ints(2, 0, 2, 1), 4, bucket_size=3, like_jax=True, smooth=False)
row("segment_sum", V, ints(2, 0, -1, 2, 9, 1, 0), 3, mode="clip", like_jax=True)
