"""Order, accuracy, errors and the corners of lax that JAX cannot be the oracle for."""

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

both_modes = pytest.mark.parametrize("mode", [lambda f: f, jiffy.jit], ids=["eager", "jit"])


@both_modes
@pytest.mark.parametrize("length", [5, 700])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64", "float16", "float32", "float64"])
def test_sort_is_stable_over_the_whole_range(mode, length, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    pool = rng.integers(0, 256, 12 * dtype.itemsize, np.uint8).view(dtype)
    pool = np.append(pool, np.array([0.0, -0.0, np.nan, -np.nan, -np.inf], dtype)) if dtype.kind == "f" else pool
    x = rng.choice(pool, (3, length))
    order = np.argsort(x, kind="stable")
    with jiffy.enable_x64(True):
        alone, (_, places) = mode(
            lambda x: (lax.sort(x), lax.sort_key_val(x, lax.broadcasted_iota("int32", x.shape, 1)))
        )(x)
    np.testing.assert_array_equal(places, order)
    expected = np.take_along_axis(x, order, 1)
    np.testing.assert_array_equal(alone, expected)
    np.testing.assert_array_equal(np.signbit(np.asarray(alone)[expected == 0]), np.signbit(expected[expected == 0]))


@both_modes
@pytest.mark.parametrize("k, length", [(0, 4), (1, 6), (3, 6), (3, 600)])
def test_top_k_puts_nan_first(mode, k, length):
    x = np.resize(np.float32([1, -np.nan, np.inf, 0, 0, 0]), length)
    expected = {6: [1, 2, 0], 600: [1, 7, 13]}.get(length, [])[:k]
    assert mode(lambda x: lax.top_k(x, k))(x)[1].tolist() == expected


@both_modes
@pytest.mark.parametrize("shape, axis, reverse", [((200_003,), 0, False), ((3000, 5), 0, True), ((3, 4096), 1, False)])
def test_long_running_sums_are_accurate_and_monotonic(mode, shape, axis, reverse):
    x = np.random.default_rng(0).choice(np.float32([0, 0, 0.1]), shape)
    flip = (lambda a: np.flip(a, axis)) if reverse else np.asarray
    sums = flip(np.asarray(mode(lambda x: lax.cumsum(x, axis, reverse))(x)))
    np.testing.assert_allclose(sums, np.cumsum(flip(x), axis, np.float64), 1e-5)
    assert (np.diff(sums, axis=axis) >= 0).all()


@both_modes
def test_narrow_floats_accumulate_in_single_precision(mode):
    def totals(ones):
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        scattered = lax.scatter_add(0 * ones[:1], jnp.zeros((1000, 1), int), ones, numbers)
        return scattered[0], lax.cumsum(ones)[-1], lax.reduce_window(ones, 0, lax.add, (1000,))[0]

    assert [float(total) for total in mode(totals)(jnp.ones(1000, "bfloat16"))] == [1000] * 3


@both_modes
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_mulhi_of_64_bits(mode, dtype):
    x, y = np.random.default_rng(0).integers(0, 256, (2, 160), np.uint8).view(dtype)
    with jiffy.enable_x64(True):
        assert mode(lax.mulhi)(x, y).tolist() == [a * b >> 64 for a, b in zip(x.tolist(), y.tolist())]


@both_modes
def test_keys_and_tiny_floats_can_be_moved(mode):
    def shuffled(x):
        return lax.sort((jnp.array([2, 0, 1]), x.at[jnp.array([0, 7])].set(x[jnp.array([1, 2])])))[1]

    keys = jiffy.random.split(jiffy.random.key(0), 3)
    assert (mode(shuffled)(keys) == keys[jnp.array([1, 2, 1])]).all()
    assert mode(shuffled)(jnp.array([1, 2, 3], "float8_e4m3fn")).tolist() == [2, 3, 2]


def test_negative_starts_count_from_the_end_whatever_their_width():
    x = jnp.arange(300)
    assert jiffy.jit(lambda i: lax.dynamic_index_in_dim(x, i, keepdims=False))(np.int8(-2)) == 298
    assert lax.dynamic_slice(x, (-2,), (1,), allow_negative_indices=False).tolist() == [0]


@both_modes
def test_collectives_in_groups(mode):
    def exchange(x):
        groups = {"axis_index_groups": [[0, 2], [3, 1]]}
        return {
            "psum": lax.psum(x[0], "i", **groups),
            "all_gather": lax.all_gather(x[0], "i", **groups),
            "psum_scatter": lax.psum_scatter(x, "i", **groups),
            "all_to_all": lax.all_to_all(x, "i", 0, 0, **groups),
            "ppermute": lax.ppermute(x[1], "i", [(0, 3), (1, 0)]),
            "pbroadcast": lax.pbroadcast(x[0], "i", 2),
        }

    results = jiffy.vmap(mode(exchange), axis_name="i")(jnp.arange(8).reshape(4, 2))
    assert {name: result.tolist() for name, result in results.items()} == {
        "psum": [4, 8, 4, 8],
        "all_gather": [[0, 4], [6, 2], [0, 4], [6, 2]],
        "psum_scatter": [4, 10, 6, 8],
        "all_to_all": [[0, 4], [7, 3], [1, 5], [6, 2]],
        "ppermute": [3, 0, 0, 1],
        "pbroadcast": [4, 4, 4, 4],
    }


def test_collectives_over_two_names():
    def exchange(x):
        return lax.all_gather(x, ("j", "i")), lax.pshuffle(x, ("i", "j"), [1, 2, 3, 4, 5, 0])

    gathered, shifted = jiffy.vmap(jiffy.vmap(exchange, axis_name="j"), axis_name="i")(jnp.arange(6).reshape(2, 3))
    assert (gathered[1, 2].tolist(), shifted.tolist()) == ([0, 3, 1, 4, 2, 5], [[1, 2, 3], [4, 5, 0]])


def test_an_algorithm_rounds_the_operands():
    product = lax.dot(jnp.array([1.001, 2.0]), jnp.array([1.0, 1.0]), precision="BF16_BF16_F32")
    assert (product.dtype, float(product)) == (np.float32, 3.0)


def test_a_jitted_collective_follows_the_axis_size():
    mean = jiffy.jit(lambda x: lax.pmean(x, "i"))
    for size in (2, 4):
        assert jiffy.vmap(mean, axis_name="i")(jnp.ones(size)).tolist() == [1] * size


def test_collectives_inside_loops():
    def ring(x):
        return lax.scan(lambda v, _: (lax.pshuffle(v, "i", [1, 2, 0]), lax.axis_index("i")), x, length=2)

    shifted, places = jiffy.vmap(ring, axis_name="i")(jnp.arange(3))
    assert (shifted.tolist(), places.tolist()) == ([2, 0, 1], [[0, 0], [1, 1], [2, 2]])


def test_the_gradient_of_many_pieces_is_one_concatenation():
    program = jiffy.make_jaxpr(jiffy.grad(lambda x: sum(lax.unstack(x))))(jnp.ones(20))
    names = [eqn.primitive.name for eqn in program.eqns]
    assert names.count("concatenate") == 1 and "pad" not in names


X, POINTS = np.ones((3, 4), np.float32), np.zeros((2, 1), np.int32)
READ, WRITE = lax.GatherDimensionNumbers((1,), (0,), (0,)), lax.ScatterDimensionNumbers((1,), (0,), (0,))


@pytest.mark.parametrize(
    "attempt, error, cause",
    [
        (lambda: lax.add(X, POINTS), TypeError, "same dtype"),
        (lambda: lax.full((2,), X), TypeError, "scalar"),
        (lambda: lax.bitcast_convert_type(POINTS, "float6_e2m3fn"), TypeError, "regroup"),
        (lambda: lax.gather(X, POINTS, READ, (1, 4), mode="one_hot"), ValueError, "take_along_axis"),
        (lambda: lax.squeeze(X, (0,)), ValueError, "length 1"),
        (lambda: lax.split(X, (1, 1)), ValueError, "cannot cut"),
        (lambda: lax.index_in_dim(X, 3), IndexError, "out of bounds"),
        (lambda: lax.dynamic_slice(X, (0,), (1, 1)), TypeError, "one index for each axis"),
        (lambda: lax.dynamic_slice(X, (0.0, 0), (1, 1)), TypeError, "integer"),
        (lambda: lax.gather(X, POINTS, READ, (1, 5)), TypeError, "does not fit"),
        (lambda: lax.gather(X, POINTS, READ, (2, 4)), TypeError, "length 1"),
        (lambda: lax.gather(X[:0], POINTS, READ, (0, 4)), TypeError, "empty"),
        (lambda: lax.gather(X, 1.0 * POINTS, READ, (1, 4)), TypeError, "integer"),
        (lambda: lax.gather(X, POINTS, READ, (1, 4), mode="wrap"), ValueError, "mode"),
        (lambda: lax.scatter(X, POINTS, X, WRITE), TypeError, r"updates of shape \(2, 4\)"),
        (
            lambda: jiffy.grad(lambda u: lax.scatter_mul(X, POINTS, u, WRITE).sum())(X[:2]),
            NotImplementedError,
            "unique",
        ),
        (lambda: lax.sort((X, X[0])), TypeError, "one shape"),
        (lambda: lax.top_k(X, 5), ValueError, "cannot take 5"),
        (lambda: lax.dot(X, X.T, precision="best"), ValueError, "precision"),
        (lambda: lax.fft(X, "irfft", (4,)), ValueError, "does not fit"),
        (lambda: lax.conv(X[None], X[None, :2], (1,), "SAME"), ValueError, "3 features"),
        (lambda: lax.conv(X[None], X[None], (0,), "SAME"), TypeError, "positive stride"),
        (lambda: lax.reduce_window(X, 0.0, lax.add, (2,)), TypeError, "each of the axes"),
        (lambda: lax.reduce(X, 0.0, lax.lt, (0,)), TypeError, "returns"),
        (lambda: lax.associative_scan(lax.add, (X, X.T)), ValueError, "one length"),
        (lambda: lax.psum(X, "nobody"), NameError, "unbound axis name"),
    ],
)
def test_errors_name_the_cause_and_the_line(attempt, error, cause):
    with pytest.raises(error, match=f"test_lax_behaviour.py:.*{cause}"):
        attempt()
