"""Activations, normalisers, attention and initializers, against formulas in NumPy and against JAX."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jiffy
import jiffy.numpy as jnp
from jiffy import nn, random

RNG = np.random.default_rng(0)
POINTS = np.array([-60, -9, -3.5, -1.2, -0.4, -1e-6, 1e-6, 0.3, 0.9, 2.2, 4.5, 7, 60], np.float32)
MATRIX, MASK = RNG.normal(size=(3, 4)).astype(np.float32), np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)

ACTIVATIONS = {
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_silu": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard_tanh": lambda x: np.clip(x, -1, 1),
    "identity": lambda x: x,
    "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
    "log_sigmoid": special.log_expit,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sparse_plus": lambda x: np.where(abs(x) < 1, (x + 1) ** 2 / 4, np.maximum(x, 0)),
    "sparse_sigmoid": lambda x: np.clip(x + 1, 0, 2) / 2,
    "squareplus": lambda x: (x + np.sqrt(x * x + 4)) / 2,
    "swish": lambda x: x * special.expit(x),
    "tanh": np.tanh,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_values_and_slopes(name):
    ours, truth, x = getattr(nn, name), ACTIVATIONS[name], POINTS.astype(float)
    for run in (ours, jiffy.jit(ours), jiffy.vmap(ours)):
        assert_allclose(run(POINTS), truth(x), rtol=2e-5, atol=1e-37)
    slopes = (truth(x + 1e-7) - truth(x - 1e-7)) / 2e-7
    assert_allclose(jiffy.vmap(jiffy.grad(ours))(POINTS), slopes, rtol=1e-4, atol=1e-6)
    assert_allclose(ours(np.arange(-2, 3)), truth(np.arange(-2.0, 3)), rtol=1e-5)
    assert np.isnan(ours(np.nan)) and ours(np.zeros((0, 2), np.float32)).shape == (0, 2)
    assert np.isfinite(jiffy.vmap(jiffy.grad(ours))(np.array([-6e4, 6e4], np.float16))).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_dtypes_and_corners_are_jaxs(name):
    ours, theirs = getattr(nn, name), getattr(jax.nn, name)
    for x in (np.ones(2, "float16"), np.ones(2, jnp.bfloat16), 1.5):
        assert ours(x).dtype == jax.eval_shape(theirs, x).dtype
    assert ours(np.ones(2, np.int32)).dtype == ("int32" if name in ("relu", "hard_tanh", "identity") else "float32")
    corners = np.array([-3, -1, 0, 1, 3, 6], np.float32)
    expected = jax.jit(jax.vmap(jax.grad(theirs)))(corners)
    assert_allclose(jiffy.vmap(jiffy.grad(ours))(corners), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_do_not_overflow_on_the_way(name):
    ours, x = getattr(nn, name), np.float32([-3e38, -1e30, -1e20, -1e19, 1e19, 1e20, 1e30, 3e38])
    truth = (lambda x: np.where(x < 0, -1 / x, x)) if name == "squareplus" else ACTIVATIONS[name]
    with np.errstate(over="ignore"):
        values = truth(x.astype(float))
        slopes = (truth(2 * x.astype(float)) - values) / x
    for run in (lambda f: f, jiffy.jit):
        assert_allclose(run(ours)(x), values, rtol=1e-6, atol=1e-37)
        assert_allclose(run(jiffy.vmap(jiffy.grad(ours)))(x), slopes, rtol=1e-6, atol=1e-30)


def test_squareplus_at_its_edges():
    assert_array_equal(nn.squareplus(np.float32([-np.inf, np.inf])), [0, np.inf])
    assert_array_equal(nn.squareplus(np.float32([-2, 0, 1e-30, 2]), 0), np.float32([0, 0, 1e-30, 2]))
    by_b = jiffy.vmap(jiffy.grad(nn.squareplus, 1), (0, None))(np.float32([-1e30, 0, 1e30]), 4.0)
    assert_allclose(by_b, [2.5e-31, 0.125, 2.5e-31], rtol=1e-6)
    with jiffy.enable_x64():
        assert_allclose(nn.squareplus(np.array([-1e200, -1e9, 1e308])), [1e-200, 1e-9, 1e308], rtol=1e-15)


def test_second_derivatives_at_zero():
    for function, expected in ((nn.softplus, 0.25), (nn.log_sigmoid, -0.25), (nn.squareplus, 0.25), (nn.silu, 0.5)):
        assert_allclose(jiffy.grad(jiffy.grad(function))(0.0), expected, rtol=1e-6)


def test_log1mexp_is_accurate_at_both_ends():
    x = np.array([1e-20, 1e-3, 0.69, 0.7, 5, 60], np.float32)
    wide = x.astype(float)
    assert_allclose(
        nn.log1mexp(x), np.where(x < 1, np.log(-np.expm1(-wide)), np.log1p(-np.exp(-wide.clip(1)))), rtol=1e-6
    )
    assert_allclose(jiffy.vmap(jiffy.grad(nn.log1mexp))(x), 1 / np.expm1(wide), rtol=1e-5)


QUERY, KEYS, VALUES = (
    RNG.normal(size=shape).astype(np.float32) for shape in ((2, 5, 4, 3), (2, 6, 2, 3), (2, 6, 2, 3))
)
LENGTHS = {"query_seq_lengths": np.array([5, 2], np.int32), "key_value_seq_lengths": np.array([3, 6], np.int32)}
CALLS = [
    ("elu", MATRIX, {"alpha": 0.3}),
    ("celu", MATRIX, {"alpha": MATRIX[0] ** 2 + 1}),
    ("gelu", MATRIX, {"approximate": False}),
    ("leaky_relu", MATRIX, {"negative_slope": 0.2}),
    ("squareplus", MATRIX, {"b": 0.5}),
    ("glu", MATRIX, {}),
    ("log1mexp", abs(MATRIX), {}),
    *((name, MATRIX * 50, {"axis": axis}) for name in ("softmax", "log_softmax") for axis in (0, None)),
    *((name, MATRIX, {"where": MASK[0]}) for name in ("softmax", "log_softmax", "standardize", "logmeanexp")),
    ("logsumexp", MATRIX, {"axis": (0,), "keepdims": True, "where": MASK}),
    ("logsumexp", MATRIX, {"axis": 1, "b": MATRIX[0], "return_sign": True}),
    ("logmeanexp", MATRIX, {"axis": 1, "keepdims": True}),
    ("standardize", MATRIX, {"axis": 0, "mean": 0.1}),
    ("standardize", MATRIX, {"mean": 0.1, "algorithm": "stable"}),
    ("standardize", MATRIX, {"variance": 2.0, "epsilon": 0.1}),
    *(
        ("dot_product_attention", QUERY, {"key": KEYS, "value": VALUES, **options})
        for options in (
            {"is_causal": True, "scale": 0.7, "bias": RNG.normal(size=(4, 5, 6)).astype(np.float32)},
            {"local_window_size": (1, 2), "mask": RNG.random((2, 1, 5, 6)) < 0.6},
            {"return_residual": True, **LENGTHS},
        )
    ),
    ("dot_product_attention", QUERY[0], {"key": KEYS[0], "value": VALUES[0], "local_window_size": 1}),
    ("scaled_dot_general", MATRIX, {"rhs": MATRIX, "dimension_numbers": (((1,), (1,)), ((), ()))}),
]


@pytest.mark.parametrize("name, x, options", CALLS, ids=[f"{name}-{'-'.join(options)}" for name, _, options in CALLS])
def test_values_and_gradients_are_jaxs(name, x, options):
    def both(library):
        def run(x):
            result, pull_back = library.vjp(lambda x: getattr(library.nn, name)(x, **options), x)
            weights = library.tree.map(lambda y: np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape), result)
            return library.tree.leaves((result, pull_back(weights)))

        return run

    expected = jax.jit(both(jax))(x)
    for run in (both(jiffy), jiffy.jit(both(jiffy))):
        for ours, theirs in zip(run(x), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_masked_elements_reach_neither_results_nor_gradients():
    poisoned = np.where(MASK, MATRIX, np.nan)
    for function, fill in ((nn.softmax, 0), (nn.log_softmax, -np.inf)):
        assert_array_equal(np.asarray(function(poisoned, where=MASK))[~MASK], fill)
        slopes = np.asarray(jiffy.jacrev(lambda x, function=function: function(x, where=MASK))(poisoned))
        assert np.isfinite(slopes).all() and not slopes[..., ~MASK].any()


def test_softmax_broadcasts_to_a_larger_mask():
    assert_array_equal(nn.softmax(MATRIX[0], where=MASK), nn.softmax(MATRIX[[0, 0, 0]], where=MASK))


def test_logsumexp_at_special_values():
    for values in ([-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [], [1e30, 1e30], [1j, 2 - 3j]):
        assert_allclose(nn.logsumexp(np.array(values)), special.logsumexp(values) if values else -np.inf, rtol=1e-6)
    assert nn.logsumexp(np.array([1000.0, 1]), b=np.array([0.0, 1])) == 1
    assert_allclose(jiffy.grad(lambda b: nn.logsumexp(jnp.array([1.0, 0]), b=b))(jnp.array([0.0, 1])), [np.e, 1], 1e-6)


def test_normalisers_keep_their_digits():
    assert_allclose(nn.log_softmax(np.zeros(100_000, np.float16))[0], -np.log(100_000), rtol=1e-3)
    assert_allclose(nn.standardize(np.array([9999, 10_001], np.float32)), [-1, 1], rtol=1e-4)


def test_one_hot():
    labels = np.array([[0, 2], [-1, 3]])
    for options in ({}, {"axis": 0, "dtype": "int8"}, {"axis": -2, "dtype": bool}):
        assert_array_equal(
            nn.one_hot(labels, 3, **options), np.asarray(jax.nn.one_hot(labels, 3, **options)), strict=True
        )
    assert_array_equal(nn.one_hot([0, 1], 2), np.eye(2))
    assert_array_equal(np.flatnonzero(nn.one_hot(np.int8(5), 300)), [5])
    assert_array_equal(jiffy.vmap(lambda x: nn.one_hot(x, 3, axis="i"), axis_name="i")(np.ones(3, int)), [0, 1, 0])


def test_scaled_matmul_scales_each_block():
    left, right, left_scales, right_scales = (RNG.normal(size=s) for s in ((2, 3, 8), (2, 4, 8), (2, 3, 2), (2, 4, 4)))
    expected = (left * left_scales.repeat(4, -1)) @ (right * right_scales.repeat(2, -1)).mT
    assert_allclose(nn.scaled_matmul(left, right, left_scales, right_scales), expected, rtol=1e-4, atol=1e-5)


INITIALIZERS = [
    *(
        (f"{who}_{kind}", (), "float32")
        for who in "glorot xavier he kaiming lecun".split()
        for kind in ("normal", "uniform")
    ),
    ("constant", (np.arange(5.0),), "float16"),
    ("normal", (0.3,), None),
    ("uniform", (0.3,), None),
    ("truncated_normal", (0.3, None, -1, 3), None),
    ("orthogonal", (2.0, 1), None),
    ("delta_orthogonal", (), None),
    ("variance_scaling", (2.0, "fan_geo_avg", "normal", (0, 1), 3, 2), None),
    ("variance_scaling", (2.0, "fan_out", "uniform"), "complex64"),
    ("variance_scaling", (2.0, "fan_in", "truncated_normal"), "complex64"),
]


@pytest.mark.parametrize("name, args, dtype", INITIALIZERS)
def test_initializers_give_jaxs_weights(name, args, dtype):
    ours, theirs = getattr(nn.initializers, name)(*args), getattr(jax.nn.initializers, name)(*args)
    expected = np.asarray(theirs(jax.random.key(1), (2, 3, 4, 5), dtype))
    assert isinstance(ours, nn.initializers.Initializer)
    assert_allclose(np.asarray(ours(random.key(1), (2, 3, 4, 5), dtype)), expected, rtol=1e-4, atol=1e-6, strict=True)


def test_initializers_of_constants_and_of_nothing():
    key = random.key(0)
    assert_array_equal(nn.initializers.zeros(key, (2,)), np.zeros(2))
    assert nn.initializers.ones(key, 2, "int8").tolist() == [1, 1]
    assert nn.initializers.he_normal()(key, (0, 3)).shape == (0, 3)


@pytest.mark.parametrize(
    "call, error, text",
    [
        (lambda: nn.relu([1.0]), TypeError, "asarray"),
        (lambda: nn.glu(np.ones(3)), ValueError, "odd"),
        (lambda: nn.softmax(MATRIX, 2), ValueError, "axis 2"),
        (lambda: nn.dot_product_attention(QUERY, KEYS, VALUES, mask=np.ones((5, 6))), ValueError, "boolean"),
        (lambda: nn.dot_product_attention(QUERY, KEYS, VALUES, np.ones((6, 5))), ValueError, "bias"),
        (lambda: nn.dot_product_attention(QUERY[:, :, :3], KEYS, VALUES), ValueError, "multiple"),
        (lambda: nn.dot_product_attention(QUERY, KEYS, VALUES, implementation="cudnn"), NotImplementedError, "cudnn"),
        (lambda: nn.scaled_dot_general(1, 1, (((), ()), ((), ())), configs=[]), ValueError, "three configs"),
        (lambda: nn.initializers.he_normal()(random.key(0), (3,)), ValueError, "in_axis"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_every_public_name_has_a_row():
    tested = {*ACTIVATIONS, *(call[0] for call in CALLS), "one_hot", "scaled_matmul", "initializers"}
    tested.add("get_scaled_dot_general_config")  # In test_quantised_products.py.
    assert set(nn.__all__) == tested
    assert set(nn.initializers.__all__) == {*(row[0] for row in INITIALIZERS), "Initializer", "zeros", "ones"}
