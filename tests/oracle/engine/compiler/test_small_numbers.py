"""Compiled code converts and combines 8-bit floats and narrow integers itself, with the results of eager mode."""

import ml_dtypes
import numpy as np
import pytest
from test_structure import Built

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

FLOATS = "4_e2m1fn 6_e2m3fn 6_e3m2fn 8_e3m4 8_e4m3 8_e4m3b11fnuz 8_e4m3fn 8_e4m3fnuz 8_e5m2 8_e5m2fnuz".split()
NAMES = [*(f"float{name}" for name in FLOATS), "int2", "uint2", "int4", "uint4"]
OTHERS = "float64 float32 bfloat16 int32 int64 uint8 bool complex64 int4 uint4 float8_e5m2".split()


def every_value(name):
    dtype = getattr(ml_dtypes, name)
    return np.arange(2 ** (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits, dtype="u1").view(dtype)


def assert_as_eager(function, *args):
    with jiffy.enable_x64():
        assert Built(function, *args).calls == []
        for compiled, eager in zip(jiffy.jit(function)(*args), function(*map(jnp.asarray, args))):
            assert compiled.dtype == eager.dtype
            compiled, eager = (np.asarray(x).astype(complex).real for x in (compiled, eager))
            np.testing.assert_array_equal(compiled, eager)
            np.testing.assert_array_equal(np.signbit(compiled[eager == 0]), np.signbit(eager[eager == 0]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_conversions_round_ties_and_overflow_as_eager_mode_does(name):
    values = every_value(name)
    exact = np.sort(values.astype(float))
    ties, edges = (exact[1:] + exact[:-1]) / 2, [np.inf, -np.inf, np.nan, -np.nan, 1e30, -1e-30, 1e300]
    near = np.concatenate(
        [exact, *(ties * (1 + by) for by in (0, 1e-7, -1e-7, 1e-12)), exact * 1.04, exact * 1.2, edges]
    )
    sources = [near.astype("f4" if np.dtype(other).kind == "V" else other).astype(other) for other in OTHERS]
    assert_as_eager(lambda *xs: [lax.convert_element_type(x, values.dtype) for x in xs], *sources)
    assert_as_eager(lambda x: [lax.convert_element_type(x, other) for other in OTHERS], values)


@pytest.mark.parametrize("name", NAMES)
def test_arithmetic_on_every_pair(name):
    operations = lax.add, lax.sub, lax.mul, lax.eq, lax.ne, lax.lt, lax.ge, lambda x, _: lax.neg(x)
    assert_as_eager(lambda x, y: [f(x, y) for f in operations], *np.meshgrid(*[every_value(name)] * 2))


def test_narrow_integers_wrap_into_each_other():
    assert jnp.array([-8, -1, 7], jnp.int4).astype(jnp.uint4).tolist() == [8, 15, 7]
    assert jnp.array([8, 15, 7], jnp.uint4).astype(jnp.int4).tolist() == [-8, -1, 7]
