"""`checking_leaks`, `debug_nans` and checkpoint policies do what they say."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

A, b = np.float32([[3, 1], [1, 2]]) / 4, np.float32([1, -2])

TRANSFORMATIONS = {
    "jit": lambda f: jax.jit(f)(1.0),
    "eval_shape": lambda f: jax.eval_shape(f, 1.0),
    "grad": lambda f: jax.grad(f)(1.0),
    "jvp": lambda f: jax.jvp(f, (1.0,), (1.0,)),
    "vjp": lambda f: jax.vjp(f, 1.0),
    "vmap": lambda f: jax.vmap(f)(b),
    "pmap": lambda f: jax.pmap(f)(b[:1]),
    "checkpoint": lambda f: jax.checkpoint(f)(1.0),
    "scan": lambda f: lax.scan(lambda c, _: (f(c), None), 1.0, length=2),
    "while": lambda f: lax.while_loop(lambda c: c < 0, f, 1.0),
    "cond": lambda f: lax.cond(True, f, f, 1.0),
    "nested": lambda f: jax.jit(jax.grad(lambda x: jax.vmap(f)(x * b).sum()))(1.0),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_checking_leaks_finds_a_leak(name):
    kept = []
    with jax.checking_leaks(), pytest.raises(jax.errors.UnexpectedTracerError, match="leak"):
        TRANSFORMATIONS[name](lambda x: kept.append(x * 2) or x)


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_checking_leaks_allows_what_derivative_rules_close_over(name):
    def f(x):
        scale = lax.stop_gradient(x)
        scaled = jax.custom_jvp(lambda y: y * scale)
        scaled.defjvp(lambda primals, tangents: (scaled(*primals), tangents[0] * scale))
        return jax.nn.relu(scaled(x)) + lax.cond(x > 0, lambda: jax.jit(lambda: x)(), lambda: x)

    with jax.checking_leaks():
        checked = TRANSFORMATIONS[name](f)
    assert str(jax.tree.leaves(checked)) == str(jax.tree.leaves(TRANSFORMATIONS[name](f)))


def test_checking_leaks_traces_a_warm_function_again():
    kept = []
    leaky = jax.jit(kept.append)
    leaky(1.0)
    with jax.checking_leaks(), pytest.raises(Exception, match="leak"):
        leaky(1.0)


@pytest.mark.parametrize("option, bad", [(jax.debug_nans, jnp.nan), (jax.debug_infs, jnp.inf)])
def test_a_bad_constant_that_an_eager_cond_chooses_is_seen(option, bad):
    with option(True):
        assert lax.cond(False, lambda: bad, lambda: 1.0) == 1
        with pytest.raises(FloatingPointError):
            lax.cond(True, lambda: bad, lambda: 1.0)


def layer(w, h):
    return jnp.tanh(jax.ad_checkpoint.checkpoint_name(w @ h, "product"))


NETWORKS = {
    "scan": lambda w: lax.scan(lambda h, _: (layer(w, h), None), b, length=4)[0],
    "cond": lambda w: lax.cond(w[0, 0] > 0, lambda: layer(w, layer(w, b)), lambda: layer(w, b)),
    "mapped cond": lambda w: jax.vmap(lambda h: lax.cond(h[0] > 0.5, lambda: layer(w, h), lambda: h))(A),
    "cond in scan": lambda w: lax.fori_loop(0, 3, lambda n, h: lax.cond(n > 0, lambda: layer(w, h), lambda: h), b),
}
POLICIES = jax.checkpoint_policies


@pytest.mark.parametrize("policy", [POLICIES.dots_saveable, POLICIES.save_only_these_names("product")])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_checkpoint_policy_reaches_into_loops_and_branches(name, policy):
    def gradient(wrap):
        return jax.grad(wrap(lambda w: NETWORKS[name](w).sum()))

    def count(operation, wrap):
        return str(jax.make_jaxpr(gradient(wrap))(A)).count(operation)

    def saving(f):
        return jax.checkpoint(f, policy=policy)

    assert count("dot_general", saving) == count("dot_general", lambda f: f) < count("dot_general", jax.checkpoint)
    assert count(" tanh ", saving) >= count(" tanh ", lambda f: f)
    np.testing.assert_allclose(jax.jit(gradient(saving))(A), gradient(lambda f: f)(A), rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_static_indices_can_be_checked_alone(wrap):
    x = jnp.arange(6).reshape(2, 3)
    jax.config.update("jax_check_static_indices", True)
    try:
        with pytest.raises(IndexError, match="index -4 is out of bounds for axis 1"):
            wrap(lambda x: x[..., -4])(x)
        assert wrap(lambda x: x.at[0, 7].get(mode="clip"))(x) == jax.jit(lambda n: x[0, n])(7) == 2
    finally:
        jax.config.update("jax_check_static_indices", False)


def test_no_tracing_refuses_only_a_new_signature():
    double = jax.jit(lambda x: 2 * x)
    double(np.ones(2, np.float32))
    with jax.no_tracing():
        assert double(np.ones(2, np.float32))[0] == 2
        with pytest.raises(RuntimeError, match="would have to be traced"):
            double(np.ones(3, np.float32))
