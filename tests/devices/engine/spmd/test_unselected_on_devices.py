"""A branch that a device does not take has no effect there, also under a derivative from outside the map."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.testing import assert_allclose

P, X = jax.P, np.float32([2, -1])


def on_two(f, in_specs):
    return jax.shard_map(
        f, mesh=jax.sharding.Mesh(np.array(jax.devices()[:2]), ("d",)), in_specs=in_specs, out_specs=P("d")
    )


def test_the_loop_of_an_untaken_branch_is_skipped():
    def scaled(x):
        def doubled():
            return lax.while_loop(lambda v: v < 100, lambda v: v * 2, lax.stop_gradient(x[0])) * x

        return lax.cond(x[0] > 0, doubled, lambda: x)

    assert jax.grad(lambda x: on_two(scaled, P("d"))(x).sum())(X).tolist() == [128, 1]


def test_an_untaken_branch_gives_a_replicated_weight_no_nan():
    def loss(w, x):
        return lax.cond(x[0] > 0, lambda: jnp.sum(w * jnp.log(x))[None], lambda: jnp.sum(w * x)[None])

    assert_allclose(
        jax.grad(lambda w: on_two(loss, (P(), P("d")))(w, X).sum())(jnp.ones(1025)), np.log(2) - 1, rtol=1e-5
    )


def test_a_backward_rule_on_a_replicated_weight_in_a_branch():
    tripled_slope = jax.custom_vjp(lambda w: w)
    tripled_slope.defvjp(lambda w: (w, None), lambda _, ct: (3 * ct,))

    def loss(w, x):
        return lax.cond(x[0] > 0, lambda: tripled_slope(w) * jnp.log(x), lambda: w * x)

    outside = jax.grad(lambda w: on_two(loss, (P(), P("d")))(w, X).sum())(1.0)
    inside = on_two(lambda w, x: jax.grad(lambda w: loss(w, x).sum())(w)[None], (P(), P("d")))(1.0, X)
    assert_allclose([outside, *inside], 3 * np.log(2) - 1, rtol=1e-5)


def test_a_branch_with_a_collective_that_no_device_takes():
    seen = []

    def report(x):
        jax.debug.callback(seen.append, x)
        return lax.psum(jnp.log(x - 9), "d") * x

    def total(x):
        return jax.pmap(lambda x: lax.cond(x > 9, report, lambda x: 2 * x, x), "d")(x).sum()

    assert jax.grad(total)(X).tolist() == [2, 2] and not seen
