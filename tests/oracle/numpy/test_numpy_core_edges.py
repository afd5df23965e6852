"""The core of `jiffy.numpy` at its edges: extreme numbers, untidy input, bad input, and Array's own methods."""

import array
import math
import operator
import pickle
import subprocess
import sys

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp

both_modes = pytest.mark.parametrize("run", [lambda f: f, jiffy.jit], ids=["eager", "compiled"])
SPECIAL = np.array([0, -0.0, 0.1, -1, 1, 2.5, -7, 1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32)


@both_modes
@pytest.mark.parametrize(
    "name",
    "hypot logaddexp logaddexp2 copysign heaviside fmax fmin maximum remainder fmod floor_divide isclose".split(),
)
def test_binary_functions_at_special_values(name, run):
    x, y = SPECIAL[:, None], SPECIAL
    with np.errstate(all="ignore"):
        assert_allclose(run(getattr(jnp, name))(x, y), getattr(np, name)(x, y), rtol=1e-6, atol=1e-37)


@both_modes
@pytest.mark.parametrize("name", "signbit trunc modf frexp nan_to_num log2 log10 rint isinf isfinite sign".split())
def test_unary_functions_at_special_values(name, run):
    with np.errstate(all="ignore"):
        assert_allclose(run(getattr(jnp, name))(SPECIAL), getattr(np, name)(SPECIAL), rtol=3e-7)


@both_modes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_are_exact_at_powers_of_their_base(dtype, run):
    twos, tens = np.arange(-120, 120), np.arange(11 if dtype is np.float32 else 23)
    near_one = (1 + np.linspace(-0.4, 0.5, 101) ** 3).astype(dtype)
    with jiffy.enable_x64(True):
        assert_array_equal(run(jnp.log2)((2.0**twos).astype(dtype)), twos)
        assert_array_equal(run(jnp.log10)((10.0**tens).astype(dtype)), tens)
        for name in ("log2", "log10"):
            want = getattr(np, name)(near_one.astype(np.longdouble))
            assert_allclose(run(getattr(jnp, name))(near_one), want, rtol=2 * np.finfo(dtype).eps)


@both_modes
def test_ldexp_is_exact_over_the_whole_range(run):
    x, n = np.array([3e38, 2e-38, 1.5, 0, np.inf], np.float32)[:, None], np.array([-(2**31), -250, 0, 250, 2**31 - 1])
    with np.errstate(all="ignore"):
        assert_array_equal(run(jnp.ldexp)(x, n), np.ldexp(x, n.astype(np.int32)))


def test_frexp_of_a_subnormal():
    assert tuple(each.item() for each in jnp.frexp(np.float32(2.0**-140))) == (0.5, -139)


@pytest.mark.parametrize("x", [0, 1e-20, 1e-4, 0.249, 0.251, 1, 1000.25])
def test_sinc_and_its_derivatives_keep_their_digits(x):
    function, x = jnp.sinc, np.float32(x)
    with mpmath.workdps(80):
        for order in range(3):
            assert_allclose(function(x), float(mpmath.diff(mpmath.sincpi, float(x), order)), rtol=3e-6, atol=1e-30)
            function = jiffy.grad(function)


def test_derivatives_at_ties_and_zeros():
    assert_allclose(jiffy.hessian(lambda v: jnp.logaddexp(*v))(jnp.ones(2)), [[0.25, -0.25], [-0.25, 0.25]])
    assert jiffy.grad(jnp.logaddexp, (0, 1))(-np.inf, 2.0) == (0, 1)
    assert not jnp.isnan(jnp.array(jiffy.grad(jnp.logaddexp, (0, 1))(-np.inf, -np.inf))).any()
    assert_allclose(jiffy.hessian(lambda v: jnp.hypot(*v))(jnp.array([2.0, 0])), [[0, 0], [0, 0.5]])
    assert_allclose(jiffy.grad(jnp.hypot, (0, 1))(3e30, 4e30), (0.6, 0.8), rtol=1e-6)
    assert jiffy.grad(jnp.hypot)(0.0, 0.0) == 0
    assert jiffy.grad(jnp.ldexp)(0.0, 3) == 8
    assert jiffy.grad(lambda x: jnp.frexp(x)[0])(5.0) == 1 / 8
    for reduction in (jnp.nanmean, jnp.nanstd, jnp.nanmax, jnp.nanprod):
        gradient = jiffy.grad(reduction)(jnp.array([1, np.nan, 3]))
        assert gradient[1] == 0 and jnp.isfinite(gradient).all()


@both_modes
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("name", ["gcd", "lcm", "floor_divide", "remainder", "power", "isclose"])
def test_extreme_integers(name, dtype, run):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.min + 1, 0, 1, 3, 40, 70, limits.max - 1, limits.max], dtype)
    y = x[x > 0] if name in ("floor_divide", "remainder", "power") else x
    with np.errstate(all="ignore"):
        assert_array_equal(run(getattr(jnp, name))(x[:, None], y), getattr(np, name)(x[:, None], y))


def test_integer_division_by_zero_and_negative_powers():
    x = np.array([-3, -1, 0, 1, 3], np.int32)
    for name in ("floor_divide", "remainder", "fmod"):
        assert_array_equal(getattr(jnp, name)(x, 0), getattr(jax.numpy, name)(x, 0))
    assert jnp.power(x, np.array([-3])).tolist() == [0, -1, 0, 1, 0]


@both_modes
@pytest.mark.parametrize("compare", [operator.eq, operator.lt, operator.ge])
def test_integers_compare_by_value(compare, run):
    small, signed, unsigned = np.int8([-128, 44]), np.int32([-1, 5]), np.uint32([2**32 - 1, 5])
    for x, y in [(small, 300), (-1, unsigned), (signed, unsigned), (unsigned[::-1], signed)]:
        as_arrays = [each if isinstance(each, int) else jnp.asarray(each) for each in (x, y)]
        assert_array_equal(run(compare)(*as_arrays), compare(x, y))


def test_python_scalars_go_straight_to_the_arrays_dtype():
    assert (jnp.ones(()) * 2**40, jnp.uint32(1) + (2**32 - 2), jnp.int8(100) / 400) == (2**40, 2**32 - 1, 0.25)
    assert jnp.clip(jnp.uint8([0, 200]), -1, 1000).tolist() == [0, 200]
    assert jnp.signbit(jnp.ones(()) * 0.0).item() is False and jnp.signbit(jnp.ones(()) * -0.0).item() is True
    with pytest.raises(OverflowError, match="int32"):
        jnp.ones((), int) + 2**40


@both_modes
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(dtype, run):
    x = jnp.tile(jnp.array([0, 1024], dtype), 45_000)
    results = run(
        lambda x: (x.mean(), x.std(), jnp.nanmean(x), jnp.average(x, weights=x), (x[:4096] / 1024).cumsum()[-1])
    )
    assert [(each.dtype, each.item()) for each in results(x)] == [(x.dtype, n) for n in (512, 512, 512, 1024, 2048)]


def test_variance_survives_a_large_offset_and_empty_input():
    assert jnp.var(jnp.array([1e6, 1e6 + 2])) == 1
    assert jnp.isnan(jnp.array([jnp.mean(jnp.ones(0)), jnp.var(jnp.ones(1), ddof=1), jnp.nanmax(jnp.nan)])).all()
    assert jnp.nanargmax(jnp.array([[np.nan, -np.inf], [np.nan, np.nan]]), 1).tolist() == [1, -1]


def test_rounding_far_from_the_point():
    assert jnp.round(jnp.array([3e38, 1e-30, 0.5]), 40).tolist() == np.float32([3e38, 1e-30, 0.5]).tolist()
    assert jnp.round(jnp.array([3e38, 12]), -50).tolist() == [0, 0]
    assert jnp.round(jnp.array([15, 25, -15, 26]), -1).tolist() == [20, 20, -20, 30]
    assert jnp.round(jnp.float16(1000.5), 3) == 1000.5


@both_modes
def test_ranges_hit_their_ends(run):
    assert (
        run(lambda a, b: jnp.linspace(a, b, 3))(jnp.float32(-3e38), 3e38).tolist()
        == np.float32([-3e38, 0, 3e38]).tolist()
    )
    assert run(lambda a: jnp.linspace(0, a, 50, dtype=int))(jnp.int32(49)).tolist() == list(range(50))
    assert run(lambda: jnp.arange(0, 1, 0.1))().tolist() == np.arange(0, 1, 0.1).astype(np.float32).tolist()
    assert run(lambda: jnp.arange(-(2**31), 2**31 - 1, 2**30))().tolist() == [-(2**31), -(2**30), 0, 2**30]


def test_array_reads_untidy_input():
    want = np.arange(6, dtype=np.float32).reshape(2, 3)
    read_only = np.broadcast_to(want, want.shape)
    inputs = [np.asfortranarray(want), want.astype(">f8"), read_only, np.repeat(want, 2, 1)[:, ::2], pd.DataFrame(want)]
    inputs += [memoryview(want), [array.array("f", want[0]), want[1]], [range(3), (3.0, np.float64(4), jnp.array(5))]]
    for data in inputs:
        assert_array_equal(np.asarray(jnp.array(data)), want, strict=True)
    assert jnp.array([[], []]).shape == (2, 0)
    assert jnp.array(np.array([2**40]), float) == 2**40
    assert jnp.array([jnp.bfloat16(1), 2.5]).dtype == jnp.bfloat16


def test_arrays_are_independent_of_what_they_were_made_from(tmp_path):
    source = np.ones(3, np.float32)
    made = [jnp.asarray(source), jnp.from_dlpack(source), jnp.frombuffer(source, "float32")]
    source.tofile(tmp_path / "ones")
    source[:] = 0
    copies = [jnp.array(made[0]), made[0].copy(), jnp.fromfile(tmp_path / "ones", np.float32)]
    made.pop(0).delete()
    jnp.full((), 1.0, float).delete()
    assert [each.tolist() for each in (*made, *copies, jnp.full(3, 1.0, float))] == [[1, 1, 1]] * 6


def test_scalar_types_and_dtype_functions():
    assert jnp.float32 == np.float32 and np.dtype("float32") == jnp.float32 and jnp.float32 != jnp.int32
    assert {np.int8: 1}[jnp.int8] and isinstance(np.float32(1), jnp.float32)
    assert np.zeros(1, jnp.bfloat16).dtype == jnp.dtype("bfloat16") and isinstance(jnp.dtype(float), jnp.dtype)
    for each in (jnp.bfloat16, jnp.bool_, jnp.sin, jnp.add, jnp.less, jnp.sum):
        assert pickle.loads(pickle.dumps(each)) is each
    for name, *args in [
        ("result_type", np.int8(1), 2.0, "float16"),
        ("promote_types", "uint8", "int8"),
        ("can_cast", "int8", "float32"),
        ("issubdtype", "bfloat16", np.floating),
        ("isdtype", np.dtype("uint8"), ("bool", "integral")),
        ("isdtype", np.dtype("bool"), "numeric"),
        ("isscalar", np.array(1)),
        ("iscomplexobj", [1j]),
        ("isrealobj", 2),
        ("iterable", 2),
        ("broadcast_shapes", (2, 1), (3,), ()),
        ("shape", np.ones((2, 3))),
        ("ndim", 1.0),
        ("size", np.ones((2, 3, 4)), (0, 2)),
    ]:
        assert getattr(jnp, name)(*args) == getattr(jax.numpy, name)(*args), name
    assert (jnp.finfo(jnp.bfloat16).nmant, jnp.iinfo(jnp.int8).min) == (7, -128)


def test_printing_options():
    with jnp.printoptions(precision=2):
        assert jnp.get_printoptions()["precision"] == 2
        jnp.set_printoptions(precision=3)
        assert str(jnp.array([math.pi])) == jnp.array_str(np.array([math.pi])) == "[3.142]"
        assert jnp.array_repr(np.array([math.pi])) == "array([3.142])"


def test_einsum_takes_the_cheap_order():
    operands = jnp.ones((30, 30)), jnp.ones((30, 30)), jnp.ones(30)
    assert jnp.einsum_path("ij,jk,k", *operands)[0] == [(1, 2), (0, 1)]
    program = jiffy.make_jaxpr(lambda *xs: jnp.einsum("ij,jk,k", *xs))(*operands)
    assert [(eqn.primitive.name, eqn.outvars[0].aval.shape) for eqn in program.jaxpr.eqns] == [
        ("dot_general", (30,))
    ] * 2


def test_products_honour_preferred_element_type():
    x = jnp.full((1, 4), 100, "int8")
    options = {"preferred_element_type": "int32"}
    for result in (jnp.matmul(x, x.T, **options), jnp.inner(x, x, **options), jnp.einsum("ij,ij", x, x, **options)):
        assert result.item() == 40_000
    assert jnp.einsum("ij,kl->", x, x, **options).item() == 160_000


def test_importing_and_eager_work_load_nothing_slow():
    program = (
        "import sys, jiffy.numpy as jnp\n"
        "x = jnp.ones((2, 2), jnp.float32); jnp.einsum('ij,jk', x, jnp.sin(x))[0].at[0].add(jnp.gcd(4, 6)).sum()\n"
        "assert not {'scipy', 'ml_dtypes', 'llvmlite', 'opt_einsum'} & sys.modules.keys()\n"
        "assert jnp.dtype('bfloat16').itemsize == 2"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@both_modes
def test_methods_and_operators_agree_with_numpy(run):
    def use(x):
        unary = x.T, x.mT, x.real, x.imag, -x, +x, ~x, abs(x), x.flatten("F"), x.conj(), x.copy(), x.byteswap()
        shapes = x.reshape(3, 2), x.reshape((6,)), x.transpose(1, 0), x.transpose(), x.swapaxes(0, 1), x[None].squeeze()
        others = x.clip(0, 3), x.dot(x.T), x.take(x[1] % 6), x.repeat(2, 0), x.diagonal(), x.argsort(), x.astype("int8")
        names = "sum prod min max mean var std all any argmax argmin cumsum cumprod trace round"
        binary = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
        operators = [getattr(operator, name) for name in binary.split()]
        by_operator = [f(*pair) for f in operators for pair in [(x, 2), (np.int32(2), abs(x)), (np.arange(3), abs(x))]]
        views = (
            x.view("uint8"),
            x.view("int16").view("int32"),
            x[:, :2].view("complex64").view("int32"),
            x[0, 0].view("uint32"),
        )
        by_name = [getattr(x, name)() for name in names.split()]
        return *unary, *shapes, *others, *views, *by_name, *by_operator, *x, *reversed(x), *divmod(x, 4), x @ x.T

    x = np.array([[3, 1, 2], [-5, 4, 6]], np.int32)
    for n, (got, want) in enumerate(zip(run(use)(jnp.asarray(x)), use(x), strict=True)):
        assert isinstance(got, jiffy.Array)
        assert_allclose(got, np.asarray(want).astype(got.dtype), rtol=1e-6, err_msg=str(n))


def test_arrays_among_python_objects():
    class Wrapper:
        def __jax_array__(self):
            return jnp.ones(2)

    class Foreign:
        def __radd__(self, other):
            return "reflected"

    x = jnp.arange(2)
    assert (x + Wrapper()).tolist() == (jnp.asarray(Wrapper()) + x).tolist() == [1, 2]
    assert x + Foreign() == "reflected" and operator.eq(x, None) is False and (x != "a") is True
    assert 1 in x and 2 not in x and round(jnp.array(2.5)) == 2 and x.__array_namespace__() is jnp
    assert jnp.__array_namespace_info__().dtypes(kind="real floating") == {"float32": np.float32}


def test_promotion_settings():
    matrix, row = jnp.ones((2, 2)), jnp.ones(2)
    with jiffy.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="ranks"):
        matrix + row
    with jiffy.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="ranks"):
        matrix * row
    with jiffy.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="strict"):
        row + jnp.arange(2)


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda x: jnp.sin([1.0]), TypeError),
        (lambda x: x + [1], TypeError),
        (lambda x: x + x[:2], TypeError),
        (lambda x: x + jnp.ones((2, 2)), ValueError),
        (lambda x: x @ x[:2], TypeError),
        (lambda x: x.reshape(2, -1), TypeError),
        (lambda x: x.squeeze(0), ValueError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: x.max(where=x > 0), ValueError),
        (lambda x: x.sum(out=x), NotImplementedError),
        (lambda x: x.sum((0, 0)), ValueError),
        (lambda x: iter(x[0]), TypeError),
        (lambda x: jnp.stack([x, x[1:]]), ValueError),
        (lambda x: jnp.concatenate([]), ValueError),
        (lambda x: jnp.split(x, 2), ValueError),
        (lambda x: jnp.zeros(2, 3), TypeError),
        (lambda x: jnp.array([1, None]), ValueError),
        (lambda x: jnp.array(["a"]), TypeError),
        (lambda x: jnp.array(np.ma.masked_equal([1], 1)), ValueError),
        (lambda x: jnp.einsum("ij->i", x), ValueError),
        (lambda x: jnp.einsum("i,i", x, x[:2]), ValueError),
        (lambda x: jnp.add.at(x, 0, 1), NotImplementedError),
        (jiffy.jit(lambda x: jnp.arange(x[0])), jiffy.errors.ConcretizationTypeError),
        (jiffy.jit(lambda x: jnp.repeat(x, x.astype(int))), jiffy.errors.ConcretizationTypeError),
    ],
)
def test_bad_input_is_refused_at_the_users_line(function, error):
    with pytest.raises(error, match=r"test_numpy_core_edges.py:\d+"):
        function(jnp.ones(3))


def test_ufunc_methods_accumulate_narrow_floats_in_float32():
    ones = jnp.ones(1024, jnp.bfloat16)
    totals = jnp.add.reduceat(ones, jnp.array([0]))[0], jnp.subtract.reduce(ones), jnp.subtract.accumulate(ones)[-1]
    assert [(total.dtype, float(total)) for total in totals] == [(ones.dtype, n) for n in (1024, -1024, -1024)]
    assert float(jnp.logaddexp.reduce(ones)) == pytest.approx(1 + math.log(1024), rel=0.01)


def test_nan_to_num_replaces_an_infinity_that_replaced_a_nan():
    assert float(jnp.nan_to_num(np.nan, nan=-np.inf)) == np.finfo(np.float32).min


def test_einsum_takes_any_hashable_labels():
    x, y = np.arange(6).reshape(2, 3), np.arange(12).reshape(3, 4)
    np.testing.assert_array_equal(jnp.einsum(x, ["row", "inner"], y, ["inner", "column"]), (x @ y).T)
    np.testing.assert_array_equal(jnp.einsum(x, [..., (0, "a")], y, [(0, "a"), -5], [..., -5]), x @ y)
    np.testing.assert_array_equal(jnp.einsum(x, jnp.array([10**7, 1]), y, np.array([1, 2])), (x @ y).T)
