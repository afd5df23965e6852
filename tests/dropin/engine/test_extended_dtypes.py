"""Libraries' own dtypes, tangents of another dtype, and integers narrower than a byte."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.linen.fp8_ops import fp32_max_grad
from jax import lax
from jax.experimental import primal_tangent_dtype
from numpy.testing import assert_array_equal

BOTH_WAYS = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])


def plain(x):
    return lax.convert_element_type(x, jnp.float32)


def tagged(x):
    return lax.convert_element_type(jnp.asarray(x, jnp.float32), fp32_max_grad)


def uses(x, weights):
    return sum((plain(x) * weight).sum() for weight in weights)


def in_a_loop(x, weights):
    return lax.scan(lambda total, weight: (total + uses(x, [weight]), None), 0.0, weights)[0]


def in_branches(x, weights):
    def part(weight):
        return lax.cond(weight[0] < 100, jax.checkpoint(lambda x: uses(x, [weight])), lambda x: 0.0, x)

    return sum(map(part, weights))


@BOTH_WAYS
@pytest.mark.parametrize("loss", [uses, in_a_loop, in_branches])
def test_the_gradients_of_flaxs_dtype_combine_by_their_maximum(run, loss):
    weights = jnp.array([[-3.0, 1.0], [-2.0, 5.0], [-7.0, 2.0]])
    gradient = run(jax.grad(loss))(tagged([1, 1]), weights)
    assert gradient.dtype == fp32_max_grad
    assert_array_equal(plain(gradient), [-2, 5])


@BOTH_WAYS
def test_it_maps_and_moves_and_has_its_own_zero(run):
    x, weights = tagged([[1, 2], [3, 4]]), jnp.array([[1.0, 4.0], [3.0, 2.0]])
    assert_array_equal(plain(run(jax.vmap(jax.grad(uses), (0, None)))(x, weights)), [[3, 4]] * 2)
    assert_array_equal(plain(run(jax.grad(lambda x: 1.0))(x)), np.full((2, 2), -np.inf))
    assert plain(run(jnp.zeros_like)(x)).tolist() == [[0, 0], [0, 0]]
    moved = run(lambda x: jnp.concatenate([x.T, jnp.full((1, 2), 7, x.dtype)]))(x)
    assert_array_equal(plain(pickle.loads(pickle.dumps(moved))), [[1, 3], [2, 4], [7, 7]])


def test_it_has_no_arithmetic_and_converts_only_to_its_storage():
    with pytest.raises(TypeError):
        tagged(1) + tagged(1)
    with pytest.raises(ValueError, match="cannot be converted"):
        lax.convert_element_type(tagged(1), jnp.int32)


@BOTH_WAYS
@pytest.mark.parametrize("stored", ["int8", "bfloat16", "float8_e4m3fn"])
def test_tangents_of_another_dtype(run, stored):
    dtype = primal_tangent_dtype(stored, jnp.float32)

    @jax.custom_vjp
    def widened(x):
        return x.astype(stored).astype(jnp.float32)

    widened.defvjp(lambda x: (widened(x), None), lambda _, cotangent: (cotangent,))
    x = jnp.array([1, -3], stored).astype(dtype)
    value, gradient = run(jax.value_and_grad(lambda x: (widened(x) * widened(x) / 8).sum()))(x)
    assert value == 1.25 and pickle.loads(pickle.dumps(x)).dtype == dtype
    assert_array_equal(gradient, np.float32([0.25, -0.75]), strict=True)


@BOTH_WAYS
def test_a_view_packs_narrow_integers_lowest_first(run):
    packed = jnp.array([[0x21, 0xF8]], jnp.uint8)
    nibbles = run(lambda x: x.view(jnp.int4))(packed)
    assert nibbles.astype(int).tolist() == [[1, 2, -8, -1]]
    assert run(lambda x: x.view(jnp.uint16))(nibbles).tolist() == [[0xF821]]
    assert run(lambda x: x.view(jnp.uint2))(nibbles).astype(int).tolist() == [[1, 0, 2, 0, 0, 2, 3, 3]]
    with pytest.raises(ValueError, match="whole number"):
        nibbles[:, :3].view(jnp.uint8)


def test_uint32_and_a_signed_integer_promote_to_64_bits_only_if_those_are_on():
    assert jnp.promote_types("uint32", "int8") == jnp.int32 and jnp.promote_types("uint32", "int64") == jnp.int64
    with jax.enable_x64(True):
        assert jnp.promote_types("uint32", "int8") == jnp.int64


def test_derivatives_that_need_ordinary_sums_are_refused():
    for part in (lambda x: x[:1], lambda x: jnp.broadcast_to(x, (3, 2))):
        with pytest.raises(TypeError):
            jax.grad(lambda x, part=part: plain(part(x)).sum())(tagged([1, 2]))
