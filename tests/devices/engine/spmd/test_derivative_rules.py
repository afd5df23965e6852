"""Users' derivative rules inside `shard_map`, with the gradient inside and outside. JAX passes all but the solves."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec as P
from numpy.testing import assert_allclose

LINE = Mesh(np.array(jax.devices()), ("i",))
W, X = np.float32([0.5, 2]), np.arange(8, dtype=np.float32) / 4


def with_backward(function, backward):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda *args: (wrapped(*args), args), backward)
    return wrapped


def varying(x):
    return lax.pcast(x, "i", to="varying")


psum = partial(lax.psum, axis_name="i")
clipped = with_backward(lambda x: x, lambda _, g: (jnp.clip(g, -1, 1),))
times = with_backward(jnp.multiply, lambda args, g: (psum(g * args[1]), g * args[0]))
gathered = with_backward(psum, lambda _, g: (varying(g),))
copied = with_backward(varying, lambda _, g: (psum(g),))
doubled_slope = jax.custom_jvp(psum)
doubled_slope.defjvps(lambda tangent, *_: 2 * psum(tangent))


def total(y):
    return psum(jnp.sin(y).sum())


def whole(y):
    return jnp.sin(y).sum()


def repeated(step, x, length):
    return lax.scan(lambda x, _: (jnp.sin(step(x)), None), x, length=length)[0]


def solved(diagonal, b, symmetric):
    options = dict(symmetric=True) if symmetric else dict(transpose_solve=lambda f, b: b / f(jnp.ones_like(b)))
    return lax.custom_linear_solve(diagonal, b, lambda f, b: b / f(jnp.ones_like(b)), **options)


def slope_at(start, x):
    return jax.grad(lambda z: jnp.sin(z + x).sum())(start)


# Each loss as a device sees it, and as it is on the four rows of the whole array.
LOSSES = {
    "a clipped input": (lambda w, x: total(clipped(w) * x), lambda w, x: whole(clipped(w) * x)),
    "clipped in a jit": (lambda w, x: total(jax.jit(clipped)(w) * x), lambda w, x: whole(clipped(w) * x)),
    "a clipped loss": (lambda w, x: 3 * clipped(total(w * x)), lambda w, x: 3 * clipped(whole(w * x))),
    "a rule that sums": (lambda w, x: total(times(w, x)), lambda w, x: whole(w * x)),
    "a function that sums": (lambda w, x: whole(gathered(w * x)), lambda w, x: whole((w * x).sum(0))),
    "a copy for each": (lambda w, x: total(copied(w) * x), lambda w, x: whole(w * x)),
    "custom_jvp": (
        lambda w, x: whole(doubled_slope(w * x)),
        lambda w, x: 2 * whole((w * x).sum(0)),
    ),
    "remat": (
        lambda w, x: total(jax.checkpoint(lambda w, x: times(clipped(w), x))(w, x)),
        lambda w, x: whole(clipped(w) * x),
    ),
    "a short loop": (
        lambda w, x: total(repeated(lambda x: times(clipped(w), x), x, 3)),
        lambda w, x: whole(repeated(lambda x: clipped(w) * x, x, 3)),
    ),
    "a long loop": (
        lambda w, x: total(repeated(partial(times, w), x, 40_000)),
        lambda w, x: whole(repeated(partial(jnp.multiply, w), x, 40_000)),
    ),
    "zeros_like": (
        lambda w, x: total(w * slope_at(jnp.zeros_like(x), x)),
        lambda w, x: whole(w * jnp.cos(x)),
    ),
    "zeros_like in remat": (
        jax.checkpoint(lambda w, x: total(w * slope_at(lax.full_like(x, 0), x))),
        lambda w, x: whole(w * jnp.cos(x)),
    ),
    "the transpose of a copy": (
        lambda w, x: total(w * jax.linear_transpose(lambda v: v * x, w)(x)[0] * x),
        lambda w, x: whole(w * (x * x).sum(0) * x),
    ),
    "the transpose of a sum": (
        lambda w, x: total(jax.linear_transpose(lambda v: psum(v * x), x)(w)[0]),
        lambda w, x: whole(w * x),
    ),
    "a symmetric solve": (
        lambda w, x: total(solved(lambda v: v * psum(x + 1), w, True) * x),
        lambda w, x: whole(w / (x + 1).sum(0) * x),
    ),
    "a solve": (
        lambda w, x: total(solved(lambda v: psum(v * (x + 1)), w, False) * x),
        lambda w, x: whole(w / (x + 1).sum(0) * x),
    ),
}


def assert_same_slopes(found, wanted):
    assert_allclose(found[0], wanted[0], atol=1e-4)
    assert_allclose(found[1], wanted[1].ravel(), atol=1e-4)


@pytest.mark.parametrize("own, plain", LOSSES.values(), ids=LOSSES)
def test_a_rule_sees_a_replicated_value_as_one(own, plain):
    mapped = partial(jax.shard_map, mesh=LINE, in_specs=(P(), P("i")))
    slopes, wanted = partial(jax.grad, argnums=(0, 1)), jax.grad(plain, (0, 1))(W, X.reshape(4, 2))
    for function in (own, jax.jit(own)):
        assert_same_slopes(slopes(mapped(function, out_specs=P()))(W, X), wanted)
        assert_same_slopes(slopes(jax.jit(mapped(function, out_specs=P())))(W, X), wanted)
        assert_same_slopes(jax.jit(mapped(slopes(function), out_specs=(P(), P("i"))))(W, X), wanted)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_unchecked_each_device_runs_the_rule_on_its_own_cotangent(wrap):
    def slope(own):
        mapped = jax.shard_map(own, mesh=LINE, in_specs=(P(), P("i")), out_specs=P(), check_vma=False)
        return jax.grad(wrap(mapped))(W, X)

    each = np.cos(W * X.reshape(4, 2)) * X.reshape(4, 2)
    assert_allclose(slope(lambda w, x: total(wrap(clipped)(w) * x)), each.clip(-1, 1).sum(0), atol=1e-5)
    assert_allclose(slope(lambda w, x: total(wrap(copied)(w) * x)), 4 * each.sum(0), atol=1e-4)
    assert_allclose(slope(lambda w, x: whole(w * x)), each.mean(0), atol=1e-5)


def test_a_rule_may_make_constants_like_its_tangent():
    triple = jax.custom_jvp(lambda x: 3 * x)
    triple.defjvps(lambda tangent, *_: tangent * jnp.full_like(tangent, 3))
    slope = jax.shard_map(jax.grad(lambda x: triple(x).sum()), mesh=LINE, in_specs=P("i"), out_specs=P("i"))
    assert_allclose(slope(X), 3)


@pytest.mark.parametrize("wrap", [jax.checkpoint, jax.jit])
def test_a_forward_rule_in_a_call_may_have_a_collective_that_its_function_lacks(wrap):
    scaled = jax.custom_vjp(lambda x: x * LINE.size)
    scaled.defvjp(lambda x: (psum(x), None), lambda _, g: (g * LINE.size,))
    mapped = jax.jit(jax.shard_map(wrap(scaled), mesh=LINE, in_specs=P(), out_specs=P()))
    assert_allclose(jax.grad(lambda w: (mapped(w) ** 2).sum())(W), 2 * LINE.size**2 * W)
