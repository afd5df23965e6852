"""The generators besides threefry2x32, and `lax.rng_bit_generator`, give JAX's bits. Their keys move exactly."""

import importlib
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from jiffy.extend.core import primitives
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax, random
from jiffy.extend import random as extend

NAMES = "rbg", "unsafe_rbg", "threefry4x32", "philox4x32", "philox2x32"


def words(package, tree):
    def plain(x):
        return np.asarray(package.random.key_data(x) if "key" in str(x.dtype) else x)

    return [plain(x) for x in package.tree.leaves(tree)]


def assert_like_jax(function, *args):
    """`function(package, *args)`, eagerly and compiled."""
    expected = words(jax, jax.jit(lambda *xs: function(jax, *xs))(*args))
    for wrap in (lambda f: f, jiffy.jit):
        found = words(jiffy, wrap(lambda *xs: function(jiffy, *xs))(*args))
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_streams(name):
    def draws(package, seed):
        r = package.random
        key = r.key(seed, impl=name)
        keys = r.split(key, 3)
        return (
            (key, r.key(-5, impl=name), r.key(np.int32(-5), impl=name), r.split(key, (2, 3)), r.fold_in(key, 77)),
            [r.bits(key, shape, dtype) for shape, dtype in [((), "uint32"), ((3, 7), "uint8"), ((5,), "uint64")]],
            package.vmap(lambda k: (r.bits(k, (3,), "uint16"), r.fold_in(k, 1)))(keys),
        )

    with jax.enable_x64(True), jiffy.enable_x64(True):
        assert_like_jax(draws, np.int64(7 * 2**32 + 5))


@pytest.mark.parametrize("name", ["rbg", "philox2x32"])
def test_samplers_that_loop(name):
    def draws(package):
        key = package.random.key(3, impl=name)
        return package.random.gamma(key, 0.7, (6,)), package.random.permutation(key, 9)

    for ours, theirs in zip(jiffy.jit(lambda: draws(jiffy))(), draws(jax)):
        assert_allclose(ours, theirs, rtol=1e-4)


def test_examples_that_part_ways_each_use_their_own_rbg_key():
    """With the first key alone, the others would draw the same bits for ever once that example had finished."""

    def first_large(key):
        def step(state):
            key, drawn = random.split(state[0])
            return key, random.uniform(drawn), state[2] + 1

        return lax.while_loop(lambda state: (state[1] < 0.8) & (state[2] < 100), step, (key, 0.0, 0))[1:]

    def maybe(key, flag):
        return lax.cond(flag, random.uniform, lambda _: 0.0, key)

    keys, flags = random.split(random.key(0, impl="rbg"), 12), jnp.arange(12) % 2 == 1
    assert_array_equal(jiffy.vmap(first_large)(keys), lax.map(first_large, keys))
    assert_array_equal(jiffy.vmap(maybe)(keys, flags), jnp.where(flags, lax.map(random.uniform, keys), 0))


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX"])
def test_bit_generator(algorithm):
    def draws(package, state, states):
        def draw(state, shape, dtype):
            return package.lax.rng_bit_generator(state, shape, dtype, package.lax.RandomAlgorithm[algorithm])

        cases = [((), "uint32"), ((3, 5, 1), "uint32"), ((3, 4), "uint16"), ((3,), "uint64"), ((0, 2), "uint8")]
        mapped = package.vmap(lambda state: draw(state, (3,), "uint32"), 1)(states)
        return [draw(state, *case) for case in cases], mapped

    with jax.enable_x64(True), jiffy.enable_x64(True):
        # The counter is about to wrap.
        assert_like_jax(draws, np.array([9, 2**64 - 2], np.uint64), np.arange(8, dtype=np.uint32).reshape(4, 2))


def counting(key_shape):
    size = int(np.prod(key_shape))

    def seed(x):
        return (x.astype("uint32") + jnp.arange(size, dtype="uint32")).reshape(key_shape)

    def split(key, shape):
        return key * 3 + jnp.arange(np.prod(shape, dtype=int), dtype="uint32").reshape(*shape, *[1] * len(key_shape))

    def random_bits(key, width, shape):
        return random.bits(random.key(key.sum()), shape, f"uint{width}")

    return {"key_shape": key_shape, "seed": seed, "split": split, "random_bits": random_bits, "fold_in": jnp.add}


@pytest.mark.parametrize("key_shape", [(), (3,), (2, 4)])
def test_a_generator_of_ones_own(key_shape):
    functions = counting(key_shape)
    impl = extend.define_prng_impl(**functions, name="counting", tag="cnt")
    key, data = random.key(4, impl=impl), functions["seed"](jnp.array(4))
    assert str(key.dtype) == "key<cnt>" and random.key_impl(key) == impl and key.dtype == random.key_dtype(impl)
    assert_array_equal(random.key_data(key), data)
    keys = jiffy.jit(lambda key: random.split(random.fold_in(key, 2), 5))(key)
    assert_array_equal(random.key_data(keys), functions["split"](data + 2, (5,)))
    assert_array_equal(jiffy.vmap(random.bits)(keys)[3], functions["random_bits"](random.key_data(keys)[3], 32, ()))
    assert (random.gamma(key, 2.0, (3,)) > 0).all()


def test_a_generator_that_breaks_its_promise():
    with pytest.raises(TypeError, match=r"seed of the generator .* shape \(5,\)"):
        random.key(0, impl=extend.define_prng_impl(**counting((3,)) | {"key_shape": (5,)}))
    with pytest.raises(ValueError, match="from 1 to 64 words"):
        extend.define_prng_impl(**counting((0,)))


def moves(keys, raw, flags):
    """The same on typed keys and, if `raw`, on their words."""
    axis = (...,) + (None,) * raw
    rows = lax.scan(lambda last, row: (row, last), keys[0], keys)[1]
    return (
        jnp.swapaxes(keys, 0, 1),
        jnp.where(flags[axis], keys, keys[::-1]),
        keys[jnp.array([3, 99, 1])],
        keys.at[jnp.array([3, 99])].get(mode="fill"),
        keys.at[jnp.array([2, 99, 0])].set(keys[5:8]),
        jnp.concatenate([rows, keys[:2], jnp.zeros_like(keys[:1])]),
        lax.cond(flags[0, 0], lambda: keys[1], lambda: keys[2]),
        jiffy.vmap(lambda row, n: lax.fori_loop(0, n, lambda _, x: jnp.roll(x, 1, 0), row))(keys, jnp.arange(40) % 3),
        jnp.where(((flags * 1.0) @ jnp.ones((70, 70)) > 35)[axis], keys, keys[0, 0]),
    )


@pytest.mark.parametrize("name", ["rbg", "philox2x32", "threefry2x32"])
def test_keys_move_bit_for_bit(name):
    rng, dtype = np.random.default_rng(0), random.key_dtype(name)
    data, flags = rng.integers(0, 2**32, (40, 70, dtype.itemsize // 4), np.uint32), rng.random((40, 70)) < 0.5
    data[0, 0] = 0x7FF00001  # A signalling NaN, if it were taken for a float.
    keys, expected = random.wrap_key_data(data, impl=name), moves(jnp.asarray(data), True, flags)
    for run in (moves, jiffy.jit(moves, static_argnums=1)):
        for found, wanted in zip(words(jiffy, run(keys, False, flags)), expected, strict=True):
            assert_array_equal(found, wanted)
    data[1, 1, -1] += 1
    others = random.wrap_key_data(data, impl=name)
    for compare in (lambda a, b: (a == b, a != b), jiffy.jit(lambda a, b: (a == b, a != b))):
        same, different = compare(keys, others)
        assert np.argwhere(~same).tolist() == np.argwhere(different).tolist() == [[1, 1]]


def test_gradients_pass_by_wide_keys():
    def loss(package, scale):
        def step(total, key):
            return total + package.checkpoint(lambda s: s * s * package.random.normal(key))(scale), None

        return package.lax.scan(step, 0.0, package.random.split(package.random.key(1, impl="rbg"), 3))[0]

    assert_allclose(jiffy.grad(loss, 1)(jiffy, 2.0), jax.grad(loss, 1)(jax, 2.0), rtol=1e-5)


def test_the_default_generator_is_a_setting():
    draw = jiffy.jit(lambda: random.bits(random.split(random.PRNGKey(2))[1], (3,)))
    before = draw()
    with jiffy.default_prng_impl("rbg"), jax.default_prng_impl("rbg"):
        assert_array_equal(draw(), jax.random.bits(jax.random.split(jax.random.PRNGKey(2))[1], (3,)))
        assert random.key_impl(random.PRNGKey(0)) == "rbg" and random.wrap_key_data(random.PRNGKey(0)) == random.key(0)
    assert_array_equal(draw(), before)


def test_raw_keys_can_be_refused_and_seeds_shifted():
    with jiffy.legacy_prng_key("error"), pytest.raises(ValueError, match="raw key"):
        random.normal(random.PRNGKey(0))
    with jiffy.legacy_prng_key("warn"), pytest.warns(UserWarning, match="raw key"):
        random.split(random.PRNGKey(0))
    expected = random.key(20)
    with importlib.import_module("jiffy._engine.base.config").random_seed_offset(3):
        assert random.key(17) == random.key(np.int32(17)) == expected


def test_primitives_and_raw_functions():
    keys = primitives.random_seed_p.bind(np.arange(3), impl=extend.rbg_prng_impl)
    assert keys[2] == random.key(2, impl="rbg") == extend.seed_with_impl(extend.rbg_prng_impl, 2)
    assert (primitives.random_split_p.bind(keys, shape=(2,))[1] == random.split(keys[1])).all()
    assert_array_equal(primitives.random_bits_p.bind(keys, bit_width=32, shape=(5,))[2], random.bits(keys[2], (5,)))
    gammas = primitives.random_gamma_p.bind(keys, jnp.ones((3, 2)), log_space=False)
    assert_allclose(gammas[1], random.gamma(keys[1], jnp.ones(2)), rtol=1e-6)
    assert primitives.random_fold_in_p.bind(random.key(0), np.uint32(3)) == random.fold_in(random.key(0), 3)
    impl, data = extend.rbg_prng_impl, random.key_data(keys[1])
    assert_array_equal(impl.fold_in(impl.seed(1), 4), random.key_data(random.fold_in(keys[1], 4)))
    assert_array_equal(
        impl.random_bits(impl.split(data, (2,))[0], 8, ()), random.bits(random.split(keys[1])[0], (), "u1")
    )


def test_pickles():
    for name in NAMES:
        keys = random.split(random.key(1, impl=name), (2, 3))
        copy, dtype = pickle.loads(pickle.dumps((keys, keys.dtype)))
        assert dtype is keys.dtype and (copy == keys).all() and repr(copy) == repr(keys)
    impl = extend.define_prng_impl(key_shape=(3,), seed=abs, split=abs, random_bits=abs, fold_in=abs)
    assert pickle.loads(pickle.dumps(impl)) == impl


def test_pickles_that_jax_wrote():
    keys = {name: jax.random.split(jax.random.key(1, impl=name)) for name in NAMES}
    script = """if True:
        import pickle, sys, jiffy
        jiffy.install()
        built_in, impl, own = pickle.load(sys.stdin.buffer)
        assert jiffy.random.key_impl(own) == impl and jiffy.random.key_data(own).tolist() == [0, 1, 2]
        for name, (keys, dtype) in built_in.items():
            assert (keys == jiffy.random.split(jiffy.random.key(1, dtype=dtype))).all()
            assert keys.dtype == dtype == jiffy.random.key_dtype(name)
    """
    define = importlib.import_module("jax.extend.random").define_prng_impl
    impl = define(key_shape=(3,), seed=abs, split=abs, random_bits=abs, fold_in=abs)
    own = jax.random.wrap_key_data(np.arange(3, dtype=np.uint32), impl=impl)
    data = pickle.dumps(({name: (key, key.dtype) for name, key in keys.items()}, impl, own))
    subprocess.run([sys.executable, "-c", script], input=data, check=True)


def test_stablehlo_has_no_wide_keys():
    assert "stablehlo" in jiffy.jit(random.bits).lower(random.key(0, impl="philox4x32")).as_text()
    with pytest.raises(NotImplementedError, match="key<rbg>"):
        jiffy.jit(random.bits).lower(random.key(0, impl="rbg")).as_text()


@pytest.mark.parametrize("name", ["rbg", "philox2x32", "threefry2x32"])
def test_filled_keys(name):
    keys = random.split(random.key(0, impl=name))
    assert (random.key_data(jnp.full_like(keys, 7)) == 7).all() and (random.key_data(jnp.ones_like(keys)) == 1).all()
    assert (random.key_data(jiffy.jit(lambda x: x.at[9].get(mode="fill"))(keys)) == 2**32 - 1).all()
    with pytest.raises(TypeError, match="no common dtype"):
        keys + 1


def test_exported_functions_keep_their_generator():
    keys = [random.key(0, impl=name) for name in ("rbg", "threefry4x32", "philox2x32")]
    draw = jiffy.jit(lambda keys: [random.bits(random.split(key)[1], (3,)) for key in keys])
    assert_array_equal(jiffy.export.deserialize(jiffy.export.export(draw)(keys).serialize()).call(keys), draw(keys))
    own = random.key(0, impl=extend.define_prng_impl(**counting((3,))))
    with pytest.raises(NotImplementedError, match="cannot be serialised"):
        jiffy.export.export(jiffy.jit(random.key_data))(own).serialize()


def test_the_finest_gumbel_numbers():
    ours, theirs = (r.gumbel(r.key(1), (2000,), mode="highest") for r in (random, jax.random))
    assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
