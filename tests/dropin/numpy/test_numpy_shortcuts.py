"""The caches, eager shortcuts and size thresholds of `jax.numpy` choose between methods that give one answer."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("numbers", [(1, 1.0, True), (0.0, -0.0, 0, False), (0j, complex(0, -0.0))])
def test_equal_python_numbers_keep_their_own_type_and_sign(numbers):
    for number in (*numbers, *reversed(numbers)):
        expected = np.asarray(number).astype(jnp.result_type(number))
        assert jnp.where(True, number, number).tobytes() == expected.tobytes()


def test_an_integer_that_fitted_in_64_bit_mode_overflows_outside_it():
    with jax.enable_x64():
        jnp.int8(1) + (2**40 + 13)
    with pytest.raises(OverflowError):
        jnp.int8(1) + (2**40 + 13)


def test_a_product_has_one_type_whichever_setting_came_first():
    x, y = jnp.ones(11, "int32"), jnp.ones(11, "uint32")
    with jax.enable_x64():
        first = jax.lax.dot(x, y).dtype
    assert jax.lax.dot(x, y).dtype == first == "int32"


BASES = np.float32([-np.inf, -2, -0.0, 0, 0.5, 3, np.inf, np.nan])
DIVIDENDS = np.int32([-(2**31), -7, 0, 7, 2**31 - 1])
KNOWN_OR_TRACED = {
    "float power": (jnp.power, BASES, [2.0, 3.0, 4.0, 5.0, 0, 1, 3, -1, -2]),
    "integer power": (jnp.power, DIVIDENDS, [0, 3, 33, np.int32([0, 1, 5, 32, 2**31 - 1]), np.int32([-1] * 5)]),
    "narrow power": (jnp.power, np.int8([100, -3]), [2, np.int8(2), np.int32(2), jnp.int16(2)]),
    "remainder": (jnp.remainder, DIVIDENDS, [3, -3, 0, -1, np.int32([1, 0, 2, -2, 0])]),
    "floor_divide": (jnp.floor_divide, DIVIDENDS, [3, -3, 0, -1]),
    "float remainder": (jnp.remainder, BASES, [2.0, -2.0, 0.0, np.inf]),
    "roll": (jnp.roll, DIVIDENDS, [0, -1, 7, -(2**31)]),
    "tril": (jnp.tril, np.ones((2, 3)), [0, -5, 2**31 - 1, -(2**31)]),
    "read": (lambda x, i: x[i], DIVIDENDS, [0, -5, -6, 5, np.int8([-128, 127, -1]), np.uint32([2**32 - 1, 1])]),
    "write": (lambda x, i: x.at[i].set(1), DIVIDENDS, [0, -5, -6, 5, np.int8([-128, 127, -1])]),
    "searchsorted": (jnp.searchsorted, BASES, [BASES, -np.nan]),
    "insert": (lambda x, i: jnp.insert(x, i, 1), DIVIDENDS, [0, -1, -9, 9]),
    "delete": (jnp.delete, DIVIDENDS, [0, -1]),
    "nonzero": (lambda x, n: jnp.nonzero(x > n, size=3)[0], DIVIDENDS, [-9, 0]),
}


@pytest.mark.parametrize("name", KNOWN_OR_TRACED)
def test_a_known_argument_gives_what_a_traced_one_gives(name):
    function, x, arguments = KNOWN_OR_TRACED[name]
    traced = jax.jit(function)
    for argument in arguments:
        known = function(jnp.asarray(x), argument if np.ndim(argument) == 0 else jnp.asarray(argument))
        np.testing.assert_allclose(known, traced(x, argument), rtol=1e-6 * (known.dtype.kind == "f"), err_msg=argument)


INDICES = [0, -1, slice(None), slice(None, None, -1), None, ..., np.int32(1), np.int32([1, 0]), np.int32([[0], [1]])]


def test_eager_indexing_by_numpy_agrees_with_the_general_way():
    x = jnp.arange(12).reshape(2, 3, 2)
    for index in itertools.product(INDICES, repeat=3):
        if sum(item is ... for item in index) < 2:
            index = tuple(jnp.asarray(item) if hasattr(item, "dtype") else item for item in index)
            assert_array_equal(x[index], x.at[index].get(), strict=True)
            assert_array_equal(x.at[index].set(-1), x.at[index].min(-1), strict=True)


@pytest.mark.parametrize("count", [32, 33])
def test_isin_with_few_candidates_and_with_many(count):
    candidates = np.float32([np.nan, -0.0, np.inf, *range(1, count - 2)])
    for isin in (jnp.isin, jax.jit(jnp.isin)):
        assert_array_equal(isin(BASES, candidates), np.isin(BASES, candidates))


@pytest.mark.parametrize("width", [8, 9])
def test_unique_rows_that_are_narrow_or_wide(width):
    rows = np.random.default_rng(0).integers(0, 2, (4, width), np.int32)[[0, 1, 0, 2, 3, 1]]
    assert_array_equal(jax.jit(lambda x: jnp.unique(x, axis=0, size=4))(rows), np.unique(rows, axis=0))


@pytest.mark.parametrize("terms", [16, 17])
def test_polyval_unrolled_and_in_a_loop(terms):
    p = np.arange(terms, dtype=np.int32) % 3
    assert_array_equal(jax.jit(jnp.polyval)(p, np.int32([-2, 2])), np.polyval(p, [-2, 2]))


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
@pytest.mark.parametrize("inner", [4, 5])
def test_products_summed_plainly_and_in_tiles(inner, dtype):
    x = (np.arange(4 * inner).reshape(4, inner) * 5).astype(dtype)
    assert_array_equal(jax.jit(lambda x: x @ x.T)(x), x @ x.T)
