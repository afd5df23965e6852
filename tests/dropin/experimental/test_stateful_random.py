"""A generator with a state gives the stream of `fold_in`, wherever it is drawn from."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax, random
from jax.experimental.random import stateful_rng
from numpy.testing import assert_allclose, assert_array_equal


def nth(n, impl=None):
    return random.fold_in(random.key(3, impl=impl), n)


def test_each_method_takes_one_key():
    rng = stateful_rng(3, impl="rbg")
    assert rng.key() == nth(0, "rbg") and (rng.key(2) == random.split(nth(1, "rbg"))).all()
    assert_array_equal(rng.random(2), random.uniform(nth(2, "rbg"), (2,)))
    assert_array_equal(
        rng.uniform(1, jnp.array([2, 9])), random.uniform(nth(3, "rbg"), (2,), None, 1, jnp.array([2, 9]))
    )
    assert_allclose(rng.normal(1, 2, (2, 2)), 1 + 2 * random.normal(nth(4, "rbg"), (2, 2)))
    assert_array_equal(rng.integers(9, size=4), random.randint(nth(5, "rbg"), (4,), 0, 9))
    assert rng.spawn(2)[1].key() == random.fold_in(random.split(nth(6, "rbg"))[1], 0)


def test_the_state_advances_under_transformations():
    rng = stateful_rng(3)
    closed, passed = jax.jit(rng.uniform), jax.jit(lambda rng: rng.uniform())
    found = [closed(), closed(), passed(rng), *lax.scan(lambda *_: (None, rng.uniform()), None, length=2)[1]]
    found += [
        lax.cond(jnp.array(True), rng.uniform, lambda: 0.0),
        jax.grad(lambda x: x * rng.uniform())(1.0),
        rng.uniform(),
    ]
    assert_array_equal(found, [random.uniform(nth(n)) for n in range(8)])


def test_split_generators_are_mapped_over():
    rngs, draw = stateful_rng(3).split(4), jax.vmap(lambda rng: rng.uniform())
    for n in range(2):
        assert_array_equal(draw(rngs), [random.uniform(random.fold_in(key, n)) for key in random.split(nth(0), 4)])
    with pytest.raises(ValueError, match="vmap"):
        rngs.key()


def test_no_seed():
    assert len({float(stateful_rng().uniform()) for _ in range(4)}) > 1
    with pytest.raises(TypeError, match="needs a seed"):
        jax.jit(lambda: stateful_rng().uniform())()
