"""`fwd_and_bwd`, and the list of what the backward pass needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ad_checkpoint import checkpoint_name, saved_residuals
from numpy.testing import assert_allclose


@pytest.mark.parametrize("jitted", [True, False])
@pytest.mark.parametrize("argnums", [1, (0, 1)])
def test_the_halves_give_the_gradient_and_are_traced_once(argnums, jitted):
    traces = []

    @jax.custom_vjp
    def watched(x):
        return x

    watched.defvjp(lambda x: (traces.append("forward") or x, None), lambda _, g: (traces.append("backward") or g,))

    def loss(x, w, *, scale):
        return watched(jnp.sin(x * w).sum() * scale), x + 1

    forward, backward = jax.fwd_and_bwd(loss, argnums, has_aux=True, jitted=jitted)
    for x in jnp.arange(6.0).reshape(2, 3):
        value, residuals, aux = forward(x, x + 2, scale=3.0)
        found = backward(residuals, jnp.ones_like(value))
    assert traces == ["forward", "backward"] * (1 if jitted else 2)
    assert_allclose(found, jax.grad(loss, argnums, has_aux=True)(x, x + 2, scale=3.0)[0], rtol=1e-5)
    assert_allclose(aux, x + 1)


def test_residuals_follow_the_policy():
    def layer(params, x):
        return jnp.sin(checkpoint_name(x @ params["w"], "product"))

    def origins(function):
        found = saved_residuals(function, {"w": jax.ShapeDtypeStruct((3, 4), "float32")}, x=jnp.ones(3))
        return sorted((aval.shape, origin.partition(" at test_")[0]) for aval, origin in found)

    arguments = [((3,), "the argument x"), ((3, 4), "the argument params['w']")]
    assert origins(layer) == origins(jax.jit(layer)) == [*arguments, ((4,), "the result of cos")]
    assert origins(jax.checkpoint(layer)) == arguments
    policy = jax.checkpoint_policies.save_only_these_names("product")
    assert origins(jax.checkpoint(layer, policy=policy)) == [*arguments, ((4,), "named 'product'")]


def test_a_saved_argument_can_be_dropped_and_put_back():
    x, w = jnp.arange(6.0).reshape(2, 3), jnp.ones((3, 3))
    y, pull = jax.vjp(lambda x, p: jnp.sin(x) @ p["w"] + p["b"], x, {"w": w, "b": 1.0})
    expected = pull(y)
    assert jax.tree.leaves(pull.args_res)[0].shape == (3, 3) and len(jax.tree.leaves(pull.args_res)) == 1
    assert len(jax.tree.leaves(pull)) == 1 + len(pull.opaque_residuals) == 3
    pull.args_res[1]["w"] = None
    light = jax.jit(lambda f: f)(pull)
    with pytest.raises(ValueError, match=r"args_res\[1\]\['w'\]"):
        light(y)
    light.args_res[1]["w"] = w
    jax.tree.map(np.testing.assert_array_equal, light(y), expected)


def test_a_cotangent_that_was_not_wanted_can_leave_jit():
    _, pull = jax.vjp(jnp.multiply, 2.0, 3.0)
    unwanted, wanted = jax.jit(lambda: pull.with_refs(jax.ad.DontWant(), jax.ad.GradValue())(1.0))()
    assert unwanted == jax.ad.DidntWant() and wanted == 2
