"""What JAX 0.11 and 0.12 brought to `numpy`, `lax` and `random`. The oracle is older, so mathematics decides."""

from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from exact_maths import assert_close, exact, precision_for
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax, random

both_modes = pytest.mark.parametrize("run", [lambda f: f, jiffy.jit], ids=["eager", "jit"])
both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
rng = np.random.default_rng(0)
SIZES = np.r_[10 ** rng.uniform(-30, 0, 20), rng.uniform(0, 1, 40), 1 - 10 ** rng.uniform(-7, -1, 10)]
UNIT, REALS = np.r_[SIZES, -SIZES], np.r_[SIZES, -SIZES, SIZES * 100, 1e4 + SIZES, -1e30, 2.0**23 + 1]
FUNCTIONS = {
    "sinpi": (mp.sinpi, REALS),
    "cospi": (mp.cospi, REALS),
    "tanpi": (lambda x: mp.sinpi(x) / mp.cospi(x), REALS),
    "asinpi": (lambda x: mp.asin(x) / mp.pi, UNIT),
    "acospi": (lambda x: mp.acos(x) / mp.pi, UNIT),
    "atanpi": (lambda x: mp.atan(x) / mp.pi, REALS),
    "atan2pi": (lambda y, x: mp.atan2(y, x) / mp.pi, REALS, rng.permutation(REALS)),
    "log2": (lambda x: mp.log(x, 2), abs(REALS)),
    "log2p1": (lambda x: mp.log1p(x) / mp.log(2), np.r_[UNIT, abs(REALS)]),
    "exp2m1": (lambda x: mp.expm1(x * mp.log(2)), np.r_[UNIT, UNIT * 100]),
    "one_minus_square": (lambda x: 1 - x * x, UNIT),
}


@both_floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulps(name, dtype):
    truth, *columns = FUNCTIONS[name]
    columns = [column.astype(dtype) for column in columns]
    with precision_for(dtype):
        for function in (getattr(lax, name), jiffy.jit(getattr(lax, name))):
            assert_close(function(*columns), exact(truth, *columns), columns, 2 * np.finfo(dtype).eps)


@both_floats
@both_modes
def test_exact_values_and_signed_zeros(run, dtype):
    def values(x):
        return lax.sinpi(x), lax.cospi(x), lax.tanpi(x), lax.acospi(x[:3]), lax.log2p1(lax.exp2m1(x * 2))

    x, inf = np.array([-0.0, 1, -1, 0.5, 1.5, -2], dtype), np.inf
    want = [-0.0, 0, -0.0, 1, -1, -0.0], [1, -1, -1, 0, 0, 1], [-0.0, -0.0, 0, inf, -inf, -0.0], [0.5, 0, 1], x * 2
    with precision_for(dtype):
        assert [str(part.tolist()) for part in run(values)(x)] == [str(dtype(part).tolist()) for part in want]
        powers = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
        assert_array_equal(run(lax.log2)(np.ldexp(dtype(1), powers)), powers)
        assert_array_equal(run(lax.log2)(dtype([0, -1, inf, np.nan])), [-inf, np.nan, inf, np.nan])
        assert_allclose(run(lax.log2)(dtype([-4]) + 0j), 2 + 1j * np.pi / np.log(2), 1e-6)


def rounded(value, dtype):
    near = dtype(float(value))
    neighbours = [near, np.nextafter(near, dtype(np.inf)), np.nextafter(near, dtype(-np.inf))]
    return min(neighbours, key=lambda x: (abs(Fraction(float(x)) - value), x.view(f"u{x.itemsize}") % 2))


@both_floats
@both_modes
def test_fma_rounds_once(run, dtype):
    eps, most, inf = float(np.finfo(dtype).eps), np.finfo(dtype).max, np.inf
    a, b, c = (rng.normal(size=(3, 200)) * 10 ** rng.uniform(-5, 5, (3, 200))).astype(dtype)
    # A sum that cancels, ties that a tiny term decides, and a product that overflows on its own.
    hard = [(1 + eps, 1.5, 1e-37), (1 + eps, 1.5, -1e-37), (1 + eps, (1 - eps) * eps / 2, 1 + eps), (most, 2, -most)]
    a, b, c = np.c_[[a, b, c], [a, b, -a * b], np.array(hard, dtype).T]
    want = [rounded(x * y + z, dtype) for x, y, z in zip(*(map(Fraction, v[:-1].tolist()) for v in (a, b, c)))]
    with precision_for(dtype):
        assert_array_equal(run(lax.fma)(a, b, c), [*want, most])
        assert run(lambda: lax.fma(a[200], b[200], c[200]))() == want[200]
        edges = np.array([(most, most, -inf), (inf, 0, 1), (inf, 1, 1), (0, 3, 2)], dtype).T
        assert_array_equal(run(lax.fma)(*edges), [-inf, np.nan, inf, 2])


@both_modes
def test_polynomial(run):
    x, coefficients = np.float32([[-0.5], [0.9]]), rng.normal(size=(40, 1, 3)).astype(np.float32)
    want = np.polynomial.polynomial.polyval(np.float64(x), coefficients, tensor=False)
    assert_allclose(run(lax.polynomial)(x, coefficients), want, 1e-5)
    assert_array_equal(
        run(lambda x: [lax.polynomial(x, c) for c in ([], [3], [1, 2])])(x), [0 * x, x**0 * 3, 1 + 2 * x]
    )


def test_top_k_with_ties_and_nan():
    x = np.float32([1, np.nan, -2, 3, 3])
    assert_array_equal(jnp.top_k(x, 3), [[np.nan, 3, 3], [1, 3, 4]])
    assert_array_equal(jnp.top_k(x, 5, mode="smallest"), [[-2, 1, 3, 3, np.nan], [2, 0, 3, 4, 1]])
    for bad in ({"mode": "least"}, {"mode": "smallest"}):
        with pytest.raises(ValueError, match="top_k"):
            jnp.top_k(x, 6, **bad)


def test_correction_is_ddof():
    x = np.float32([1, np.nan, -2, 3])
    for name in ("nanvar", "nanstd"):
        assert_allclose(getattr(jnp, name)(x, ddof=None, correction=1), getattr(np, name)(x, ddof=1), 1e-6)
        with pytest.raises(ValueError, match="got both"):
            getattr(jnp, name)(x, ddof=1, correction=1)


def test_normals_from_every_bit():
    # As JAX 0.12.2 draws them.
    assert_allclose(random.normal(random.key(0), (3,), mode="high"), [-1.6226428, -2.0252647, 0.96326005], 1e-6)
    with jiffy.enable_x64():
        samples = random.normal(random.key(1), (5000,), mode="high")
    assert samples.dtype == np.float64 and scipy.stats.kstest(np.asarray(samples), "norm").pvalue > 0.01
    with pytest.raises(ValueError, match="'exact' or 'approximate'"):
        random.gamma(random.key(0), 1.0, method="quick")
