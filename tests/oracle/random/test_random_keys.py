"""Keys, the cipher under them, and what the samplers refuse."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax, random
from jiffy._engine.base.config import high_dynamic_range_gumbel
from jiffy._engine.primitives.basic.threefry import threefry2x32

KEY = random.key(0)


# The known-answer vectors that the cipher's authors publish with Random123.
@pytest.mark.parametrize(
    "words, expected",
    [
        ((0, 0, 0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 4, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_cipher_gives_its_known_answers(words, expected):
    for run in (threefry2x32, jiffy.jit(lambda *words: threefry2x32(*words))):
        assert tuple(map(int, run(*map(np.uint32, words)))) == expected


def test_bits_do_not_depend_on_which_evaluation_the_size_picks():
    longest = np.asarray(jiffy.jit(lambda key: random.bits(key, (40_000,)))(KEY))
    for size in (0, 1, 2, 127, 128, 129, 16_385, 40_000):
        assert_array_equal(random.bits(KEY, (size,)), longest[:size])


@pytest.mark.parametrize("x64", [False, True])
def test_seeds_of_every_kind_give_jaxs_keys(x64):
    seeds = [0, -1, True, 2**31 + 1, 2**32 + 5, -(2**40), 2**63 - 1, np.int8(-1), np.int64(2**40 + 1), np.uint32(2**31)]
    with jax.enable_x64(x64), jiffy.enable_x64(x64):
        for seed in seeds:
            assert_array_equal(random.PRNGKey(seed), jax.random.PRNGKey(seed))
            assert_array_equal(random.key_data(random.key(seed)), jax.random.PRNGKey(seed))
        assert_array_equal(
            jiffy.jit(jiffy.vmap(random.PRNGKey))(jnp.array([-3, 9])), [random.PRNGKey(s) for s in (-3, 9)]
        )


def test_typed_raw_and_numpy_keys_are_the_same_key():
    raw = random.PRNGKey(3)
    typed, strided = random.wrap_key_data(raw), np.array([0, 9, 3], np.uint32)[::2]
    assert typed == random.key(3) == random.clone(typed)
    assert typed.dtype == random.key_dtype() and typed.shape == ()
    assert random.key_impl(typed) == random.key_impl(raw) == "threefry2x32"
    assert random.key(3, impl=random.key_impl(typed)) == random.key(3, dtype=typed.dtype) == typed
    assert_array_equal(random.key_data(random.split(typed, (2, 3))), random.split(strided, (2, 3)))
    assert_array_equal(random.key_data(random.fold_in(typed, 4)), random.fold_in(raw, 4))
    assert_array_equal(random.normal(typed, [4]), random.normal(strided, np.int64(4)))


def test_the_gumbel_setting_chooses_the_default_mode():
    with high_dynamic_range_gumbel(True):
        assert random.gumbel(KEY) == random.gumbel(KEY, mode="high") != random.gumbel(KEY, mode="low")


def test_keys_can_be_shuffled_and_chosen():
    keys, order = random.split(KEY, 6), random.permutation(KEY, 6)
    assert (random.permutation(KEY, keys) == keys[order]).all()
    assert random.choice(KEY, keys) == keys[random.choice(KEY, 6)]


@pytest.mark.parametrize("make", [random.key, random.PRNGKey])
def test_a_key_carried_through_a_compiled_loop(make):
    def step(key, _):
        key, drawn = random.split(key)
        return key, random.uniform(drawn)

    key, expected = make(1), []
    for _ in range(5):
        key, value = step(key, None)
        expected.append(value)
    assert_array_equal(lax.scan(step, make(1), length=5)[1], expected)


def test_normal_is_one_elementwise_chain_on_32_bit_counters():
    equations = jiffy.make_jaxpr(lambda key: random.normal(key, (2000, 2000)))(KEY).eqns
    names = [equation.primitive.name for equation in equations]
    assert names.count("random_word") == 1 and not {"concatenate", "gather", "slice"} & set(names)
    assert all(var.aval.dtype.itemsize == 4 for equation in equations for var in equation.outvars)


def test_counters_past_32_bits_use_both_words():
    shape = (2**17, 2**16)
    assert "threefry2x32" in str(jiffy.make_jaxpr(lambda key: random.bits(key, shape))(KEY))
    corner = jiffy.jit(lambda key: lax.slice(random.bits(key, shape), (2**16, 5), (2**16 + 1, 6)))(KEY)
    first, second = threefry2x32(*random.key_data(KEY), np.uint32(1), np.uint32(5))
    assert corner[0, 0] == first ^ second


@pytest.mark.parametrize(
    "call, error, text",
    [
        (lambda: random.normal(0), TypeError, r"random\.key\(seed\)"),
        (lambda: random.normal(jnp.zeros(2)), TypeError, r"float32\[2\]"),
        (lambda: random.normal(random.split(KEY)), ValueError, "single key"),
        (lambda: random.split(random.split(random.PRNGKey(0))), ValueError, "single key"),
        (lambda: random.key(1.5), TypeError, "integer"),
        (lambda: random.key(np.arange(3)), TypeError, "vmap"),
        (lambda: random.key(2**64), OverflowError, "int64"),
        (lambda: random.bits(random.PRNGKey(0, impl="rbg")), TypeError, r"uint32\[4\]"),
        (lambda: random.PRNGKey(0, impl="mersenne"), ValueError, "mersenne"),
        (lambda: random.fold_in(KEY, -1), OverflowError, "uint32"),
        (lambda: random.fold_in(KEY, np.arange(2)), TypeError, "scalar"),
        (lambda: random.wrap_key_data(np.zeros(4, np.uint32)), TypeError, r"uint32\[4\]"),
        (lambda: random.uniform(KEY, (2,), "int32"), ValueError, "float dtype"),
        (lambda: random.uniform(KEY, (2,), minval=np.zeros(3)), ValueError, "broadcast"),
        (lambda: random.uniform(KEY, (2.0,)), TypeError, "integers"),
        (lambda: random.uniform(KEY, (-2, -3)), TypeError, "negative"),
        (lambda: random.randint(KEY, (), 0, 3, "float32"), TypeError, "integer dtype"),
        (lambda: random.bernoulli(KEY, 1), TypeError, "float"),
        (lambda: random.gumbel(KEY, mode="best"), ValueError, "best"),
        (lambda: random.choice(KEY, 3, (4,), False), ValueError, "without replacement"),
        (lambda: random.choice(KEY, 0), ValueError, "from 0"),
        (lambda: random.choice(KEY, 3, p=np.ones(2)), ValueError, "probability"),
        (lambda: random.choice(KEY, [1, 2]), TypeError, "asarray"),
        (lambda: random.categorical(KEY, np.ones(2), shape=(3,), replace=False), ValueError, "without replacement"),
        (lambda: random.multivariate_normal(KEY, np.ones(2), np.eye(3)), ValueError, "covariance"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_enable_custom_prng_makes_every_key_typed():
    with jiffy.enable_custom_prng():
        assert jiffy.random.PRNGKey(7) == jiffy.random.key(7)
