"""The elementary functions: their error in ulps when compiled, their special values, and their derivatives."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from exact_maths import SWEEP, assert_close, elementwise_derivative, exact, exact_derivative, precision_for

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

FLOATS = [np.float32, np.float64]
# name: (NumPy's or SciPy's function, mpmath's)
UNARY = {
    "exp": (np.exp, mp.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mp.expm1),
    "log": (np.log, mp.log),
    "log1p": (np.log1p, mp.log1p),
    "logistic": (scipy.special.expit, mp.sigmoid),
    "tanh": (np.tanh, mp.tanh),
    "sinh": (np.sinh, mp.sinh),
    "cosh": (np.cosh, mp.cosh),
    "sin": (np.sin, mp.sin),
    "cos": (np.cos, mp.cos),
    "tan": (np.tan, mp.tan),
    "asin": (np.arcsin, mp.asin),
    "acos": (np.arccos, mp.acos),
    "atan": (np.arctan, mp.atan),
    "asinh": (np.arcsinh, mp.asinh),
    "acosh": (np.arccosh, mp.acosh),
    "atanh": (np.arctanh, mp.atanh),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "erf": (scipy.special.erf, mp.erf),
    "erfc": (scipy.special.erfc, mp.erfc),
    "erf_inv": (lambda x: np.copysign(scipy.special.erfinv(x), x), mp.erfinv),
}
BINARY = {"atan2": (np.arctan2, mp.atan2), "pow": (np.power, mp.power)}
REAL_ONLY = {"cbrt", "erf", "erfc", "erf_inv"}
ALL = UNARY | BINARY
# These are composed from the others, or are single instructions.
COMPOSED = {
    "log2": (np.log2, lambda x: mp.log(x, 2)),
    "log10": (np.log10, mp.log10),
    "sqrt": (np.sqrt, mp.sqrt),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "hypot": (np.hypot, mp.hypot),
}
# Of all floats, these are about the nearest to a multiple of pi / 2.
HARDEST_ANGLES = {np.float32: 16367173 * 2.0**72, np.float64: 6381956970095103 * 2.0**797}


def special_values(dtype):
    limits = np.finfo(dtype)
    edges = [0, 0.5, 1, 2, 3, np.inf, np.nan, limits.max, limits.tiny * 4, 1 - limits.epsneg, 1 + limits.eps]
    overflows = [limits.maxexp, np.log(float(limits.max)), np.log(float(limits.max)) + 0.6]
    return np.array([sign * value for value in edges + overflows for sign in (1, -1)], dtype)


def samples(rng, dtype, count):
    """Numbers of every size, and more where functions change method. The total is odd, to reach a vector's tail."""
    limits, signs = np.finfo(dtype), rng.choice([-1.0, 1.0], count)
    groups = [
        signs * 2.0 ** rng.uniform(limits.minexp, limits.maxexp - 0.01, count),
        signs * 2.0 ** rng.uniform(-30, 45, count),
        rng.uniform(-1, 1, count),
        rng.uniform(-6, 6, count),
        rng.uniform(-0.71, 0.71, count) * limits.maxexp,
        1 + signs * 2.0 ** rng.uniform(-limits.nmant, 0, count),
        rng.integers(1, 2 ** (limits.nmant * 3 // 4), count) * (np.pi / 2),
    ]
    return np.concatenate(groups).astype(dtype)


def true_values(name, columns):
    """Each value as a double and what that leaves over."""
    wide, precise = (ALL | COMPOSED)[name]
    with np.errstate(all="ignore"):
        values = wide(*(column.astype(np.float64) for column in columns))
    rest = np.zeros_like(values)
    if columns[0].dtype == np.float64:
        ordinary = np.isfinite(values) & (abs(values) > 1e-290) & np.all(np.isfinite(columns), 0)
        ordinary &= np.all(np.array(columns) != 0, 0) & ((abs(columns[0]) < 1e9) | (name not in ("erfc", "logistic")))
        rows = [column[ordinary] for column in columns]
        rest[ordinary] = exact(lambda rough, *row: mp.re(precise(*row)) - rough, values[ordinary], *rows)
    return values, rest


def assert_within_four_ulps(name, got, columns):
    want, rest = true_values(name, columns)
    got, limits = np.asarray(got), np.finfo(columns[0].dtype)
    assert got.dtype == limits.dtype
    with np.errstate(all="ignore"):
        ulps = abs(got - want - rest) / np.ldexp(1.0, np.frexp(want)[1] - limits.nmant - 1)
        # Where mpmath has a correction, equalling NumPy is not enough.
        same = (got == want.astype(got.dtype)) & (rest == 0) | np.isnan(got) & np.isnan(want)
    flushed = (abs(want) < limits.tiny * 1.001) & (abs(got) < limits.tiny * 1.001)
    fine = np.where(want == 0, same & (np.signbit(got) == np.signbit(want)), same | flushed | (ulps <= 4))
    assert fine.all(), [([c[n] for c in columns], got[n], want[n], ulps[n]) for n in np.flatnonzero(~fine)[:5]]


def sample_count(dtype):
    return (30_001 if SWEEP else 3001) if dtype == np.float32 else (1001 if SWEEP else 31)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_argument_are_within_four_ulps(name, dtype):
    x = np.concatenate([samples(np.random.default_rng(0), dtype, sample_count(dtype)), special_values(dtype)])
    with precision_for(dtype):
        assert_within_four_ulps(name, jiffy.jit(getattr(lax, name))(x), [x])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_arguments_are_within_four_ulps(name, dtype):
    rng, edges = np.random.default_rng(1), special_values(dtype)
    x, y = (rng.permutation(samples(rng, dtype, sample_count(dtype))) for _ in "xy")
    if name == "pow":
        with np.errstate(all="ignore"):
            x, y = abs(x), (rng.uniform(-1, 1, x.size) * np.finfo(dtype).maxexp / np.log2(abs(x))).astype(dtype)
    x, y = np.concatenate([x, np.repeat(edges, edges.size)]), np.concatenate([y, np.tile(edges, edges.size)])
    with precision_for(dtype):
        assert_within_four_ulps(name, jiffy.jit(getattr(lax, name))(x, y), [x, y])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", COMPOSED)
def test_composed_functions_are_within_four_ulps(name, dtype):
    rng = np.random.default_rng(3)
    x = np.concatenate([samples(rng, dtype, sample_count(dtype)), special_values(dtype)])
    columns = [x, np.roll(x, 1)] if name == "hypot" else [x]
    with precision_for(dtype):
        assert_within_four_ulps(name, jiffy.jit(getattr(jnp, name, None) or lax.rsqrt)(*columns), columns)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_hardest_angles(dtype):
    x, names = np.array([1, -1, 2], dtype) * dtype(HARDEST_ANGLES[dtype]), ("sin", "cos", "tan")
    with precision_for(dtype):
        for name, got in zip(names, jiffy.jit(lambda x: [getattr(lax, each)(x) for each in names])(x)):
            assert_within_four_ulps(name, got, [x])


@pytest.mark.parametrize("dtype", FLOATS)
def test_eager_mode_has_the_same_special_values(dtype):
    x = special_values(dtype)
    with precision_for(dtype), np.errstate(all="ignore"):
        for name, (reference, _) in UNARY.items():
            assert_close(getattr(lax, name)(x), reference(x.astype(np.float64)), [x], 8 * np.finfo(dtype).eps)


def test_eager_erf_inv_is_within_four_ulps():
    x = samples(np.random.default_rng(2), np.float32, 3001)
    assert_within_four_ulps("erf_inv", lax.erf_inv(x), [x])


def test_scalar_code_equals_vector_code_to_the_bit():
    x = np.array([0.3, 1.7, -0.9, 1e9] * 5, np.float32)
    everything = jiffy.jit(lambda x: [getattr(lax, name)(x) for name in UNARY])
    np.testing.assert_array_equal(np.transpose([everything(value) for value in x[:4]]), np.array(everything(x))[:, :4])


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_that_are_floats_come_out_exactly(dtype):
    k = np.arange(11, dtype=dtype)
    with precision_for(dtype):
        got = jiffy.jit(lambda k, ten: (lax.pow(ten, k), lax.exp2(k), lax.cbrt(k * k * k)))(k, dtype(10))
        ones = jiffy.jit(lambda z: [lax.exp(z), lax.cos(z), lax.cosh(z), lax.erfc(z), 2 * lax.logistic(z)])(dtype(0))
    np.testing.assert_array_equal(got, [10 ** np.arange(11), 2 ** np.arange(11), k])
    np.testing.assert_array_equal(ones, 1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_bounded_functions_never_pass_one(dtype):
    x = np.concatenate([np.pi / 2 + np.linspace(-1, 1, 9999) * np.sqrt(np.finfo(dtype).eps), np.linspace(0, 30, 9999)])
    bounded = jiffy.jit(lambda x: [lax.sin(x), lax.cos(2 * x), lax.tanh(x), lax.erf(x), lax.logistic(2 * x)])
    with precision_for(dtype):
        np.testing.assert_array_equal(np.abs(bounded(x.astype(dtype))).max(1), 1)


@pytest.mark.parametrize("compile_", [lambda f: f, jiffy.jit], ids=["eager", "jit"])
def test_integer_and_constant_exponents(compile_):
    x, y = np.float32([-1, -1, -2, 0, 0, 1.5, -0.0]), np.int32([2**24 + 1, 2**31 - 2, -3, 0, -2, 7, -1])
    for power in (lax.pow, jnp.power, jnp.float_power):
        np.testing.assert_array_equal(compile_(power)(x, y), [-1, 1, -0.125, 1, np.inf, 1.5**7, -np.inf])
    x, exponents = special_values(np.float32), (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0)
    for y, got in zip(exponents, compile_(lambda x: [lax.pow(x, each) for each in exponents])(x)):
        with np.errstate(all="ignore"):
            assert_close(got, np.power(x.astype(np.float64), np.full(x.shape, y)), [x], 4e-7)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_nextafter_takes_one_step_of_the_stored_form(dtype):
    values = np.array([0, -0.0, 1, -1, 0.3, np.inf, -np.inf, np.nan, jnp.finfo(dtype).max], dtype)
    x, y = np.repeat(values, values.size), np.tile(values, values.size)
    with jiffy.enable_x64(), np.errstate(all="ignore"):
        for function in (lax.nextafter, jiffy.jit(lax.nextafter)):
            np.testing.assert_array_equal(np.asarray(function(x, y)).astype(float), np.nextafter(x, y).astype(float))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_narrow_floats_round_once(dtype):
    x, names = np.linspace(0.1, 0.9, 19).astype(dtype), ["exp", "log", "tanh", "logistic", "sin", "erf", "erf_inv"]
    for run in (lambda f: f, jiffy.jit):
        for name, got in zip(names, run(lambda x: [getattr(lax, each)(x) for each in names])(x)):
            assert got.dtype == dtype
            np.testing.assert_array_equal(got, UNARY[name][0](x.astype(np.float64)).astype(dtype))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", [name for name in ALL if name not in REAL_ONLY | {"atan2"}])
def test_complex_arguments(name, dtype):
    parts = [-30, -1.7, -1e-9, 1e-6, 0.3, 1.001, 4]
    columns = [np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)]
    columns += [columns[0][::-1] / 16] * (name == "pow")
    want = exact(ALL[name][1], *columns)
    with precision_for(dtype):
        for function in (getattr(lax, name), jiffy.jit(getattr(lax, name))):
            assert_close(function(*columns), want, columns, 30 * np.finfo(dtype).eps)


def test_the_sign_of_zero_picks_the_side_of_a_cut():
    names = ["log", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh"]
    z = np.array([complex(*p) for far in (2, -2) for zero in (0.0, -0.0) for p in ((far, zero), (zero, far))], "c8")
    for name, got in zip(names, jiffy.jit(lambda z: [getattr(lax, each)(z) for each in names])(z)):
        assert_close(got, np.log(np.add(z, complex(1, -0.0))) if name == "log1p" else UNARY[name][0](z), [z], 1e-6)


def test_complex_atan2_inverts_the_tangent():
    y, x = np.complex64([1 + 0.2j, -0.4 + 0.1j]), np.complex64([2 - 0.3j, -1 + 0.5j])
    for function in (lax.atan2, jiffy.jit(lax.atan2)):
        np.testing.assert_allclose(np.tan(function(y, x)), y / x, rtol=1e-5)


POINTS = {
    "log": [1e-15, 1, 1e15],
    "log1p": [-0.999, 0, 1e-12, 1e15],
    "acosh": [1.0001, 2, 1e15],
    "asinh": [0, 1e-12, -0.7, 3e3, 1e4, -1e18, 1e30],
    "atan": [0, 1e-12, -0.7, 1e8],
    "cbrt": [1e-12, -0.7, 1e15],
    "erf": [0, 1e-12, -0.7, 3],
    "erfc": [0, 1e-12, -0.7, 3],
    **dict.fromkeys(["asin", "acos", "atanh", "erf_inv"], [0, 1e-12, -0.3, 0.5, 0.99999]),
}


@pytest.mark.parametrize("name", UNARY)
def test_first_and_second_derivatives_keep_their_digits(name):
    x = np.float32(POINTS.get(name, [0, 1e-12, -0.7, 12, -30]))
    for positions, reverse in itertools.product([(0,), (0, 0)], [False, True]):
        got = elementwise_derivative(getattr(lax, name), positions, reverse)(x)
        assert_close(got, exact_derivative(UNARY[name][1], positions, x), [x], 4e-6, atol=np.where(x == 0, 1e-25, 0))


@pytest.mark.parametrize("name", [name for name in UNARY if name not in REAL_ONLY])
def test_complex_derivatives(name):
    z = np.complex64([0.3 + 0.2j, -2 + 0.5j, -0.1 - 3j, 1.5 - 0.01j])
    got = elementwise_derivative(getattr(lax, name), (0,), False)(z)
    assert_close(got, exact_derivative(UNARY[name][1], (0,), z), [z], 1e-5)


@pytest.mark.parametrize(
    "name, rows", [("pow", [(5, 0), (0.3, 1), (2, -2.5), (1, 3)]), ("atan2", [(0, 2), (-3, -0.5), (3e-12, 1e-12)])]
)
def test_mixed_derivatives(name, rows):
    columns = list(np.float32(rows).T)
    for positions in [(0,), (1,), (0, 0), (0, 1), (1, 0), (1, 1)]:
        got = elementwise_derivative(getattr(lax, name), positions, True)(*columns)
        assert_close(got, exact_derivative(BINARY[name][1], positions, *columns), columns, 3e-6, atol=1e-20)


def test_derivatives_at_the_ends_of_the_range():
    zeros, exponents = np.zeros(4, np.float32), np.float32([0, 1, 2, 3])
    for y in (exponents, exponents.astype(np.int32)):
        np.testing.assert_array_equal(elementwise_derivative(lax.pow, (0,), True)(zeros, y), [0, 1, 0, 0])
        np.testing.assert_array_equal(elementwise_derivative(lax.pow, (0, 0), True)(zeros, y), [0, 0, 2, 0])
    np.testing.assert_allclose(jiffy.grad(lax.atan2)(1e30, 1e30), 5e-31, rtol=1e-6)
    for function, order in itertools.product((lax.tanh, lax.logistic), (1, 2)):
        slopes = elementwise_derivative(function, (0,) * order, True)(np.float32([-np.inf, -1e4, 1e4, np.inf]))
        np.testing.assert_array_equal(slopes, 0)


def test_bad_operands_and_impossible_accuracy_are_refused():
    with pytest.raises(TypeError, match="exp takes floating or complex"):
        lax.exp(np.int32(1))
    with pytest.raises(TypeError, match="same dtype"):
        lax.pow(np.float32(1), np.float16(1))
    with pytest.raises(NotImplementedError, match="4 ulps"):
        lax.exp(1.0, accuracy=lax.Tolerance(ulps=1))
    assert lax.exp(0.0, accuracy=lax.Tolerance(rtol=1e-5)) == lax.exp(0.0, accuracy=lax.AccuracyMode.HIGHEST) == 1
