"""`fwd_and_bwd`, and the list of what the backward pass needs."""

import jax
import jax.numpy as jnp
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
