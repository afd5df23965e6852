"""Errors name the value by its pytree path, both types and the user's line, and hide jiffy's frames."""

import traceback

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

STATE = {"n": np.int32(0), "w": np.ones(3, np.float32)}


def grow(state):
    return state | {"w": jnp.ones(4)}


def loss(scale, params):
    return scale * params["w"]


CHANGE = ["carry['w']", "float32[3]", "float32[4]"]
MISTAKES = {
    "scan": (lambda: lax.scan(lambda s, _: (grow(s), None), STATE, length=2), ["scan", *CHANGE]),
    "while": (lambda: lax.while_loop(lambda s: True, grow, STATE), ["while_loop", "grow", *CHANGE]),
    "fori": (lambda: lax.fori_loop(0, 2, lambda i, s: grow(s), STATE), ["fori_loop", *CHANGE]),
    "traced fori": (lambda: jiffy.jit(lambda n: lax.fori_loop(0, n, lambda i, s: grow(s), STATE))(2), CHANGE),
    "cond": (lambda: lax.cond(True, grow, lambda s: s, STATE), ["result['w']", "float32[3]", "float32[4]", "true_fun"]),
    "switch": (lambda: lax.switch(0, [grow, grow, lambda s: s], STATE), ["result['w']", "branch 0", "branch 2"]),
    "vector grad": (lambda: jiffy.grad(loss)(1.0, STATE), ["loss", "scalar", "float32[3]"]),
    "integer grad": (lambda: jiffy.grad(loss, 1)(1.0, STATE), ["params['n']", "int32[]"]),
    "integer jacobian": (lambda: jiffy.jacfwd(loss, (0, 1))(1.0, STATE), ["params['n']", "int32[]"]),
    "text grad": (lambda: jiffy.grad(loss, 1)(1.0, {"w": "a"}), ["params['w']", "str"]),
    "vmap": (lambda: jiffy.vmap(loss)(jnp.ones(2), {"w": jnp.ones(3)}), ["scale", "params['w']", "[2]", "float32[3]"]),
    "text jit": (lambda: jiffy.jit(loss)(1.0, {"w": "a"}), ["params['w']", "str", "static_argnums"]),
    "static": (lambda: jiffy.jit(loss, static_argnums=1)(1.0, STATE), ["hashable", "dict", "params"]),
    "branch": (lambda: jiffy.jit(lambda p: p["n"] > 0 or 1)(STATE), ["p['n']", "bool[]", "lax.cond"]),
    "lower": (lambda: jiffy.jit(lambda p: p["n"] > 0 or 1).lower(STATE), ["p['n']"]),
    "text lower": (lambda: jiffy.jit(loss).lower(1.0, {"w": "a"}), ["params['w']", "str"]),
    "eval_shape": (lambda: jiffy.eval_shape(lambda p: p["n"] > 0 or 1, STATE), ["p['n']"]),
    "pullback": (lambda: jiffy.vjp(grow, STATE)[1](STATE), ["cotangent['w']", "float32[3]", "float32[4]"]),
    "pushforward": (lambda: jiffy.linearize(jnp.sin, 1.0)[1](STATE["w"]), ["float32[3]", "float32[]"]),
    "transpose": (lambda: jiffy.linear_transpose(jnp.negative, 1.0)(STATE["w"]), ["float32[3]", "float32[]"]),
}


def own_frames(error):
    return [f.filename for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(jiffy.__path__[0])]


@pytest.mark.parametrize("name", MISTAKES)
def test_the_message_says_what_and_where(name):
    mistake, words = MISTAKES[name]
    with pytest.raises((TypeError, ValueError)) as caught:
        mistake()
    for word in [f"test_transform_errors.py:{mistake.__code__.co_firstlineno}", *words]:
        assert word in str(caught.value)
    assert own_frames(caught.value) == []


def test_frames_are_shown_when_asked_for():
    jiffy.config.update("jax_traceback_filtering", "off")
    try:
        with pytest.raises(TypeError) as caught:
            MISTAKES["scan"][0]()
    finally:
        jiffy.config.update("jax_traceback_filtering", "auto")
    assert own_frames(caught.value)


LEAKERS = {
    "jit": lambda f: jiffy.jit(f)({"w": 1.0}),
    "grad": lambda f: jiffy.grad(lambda p: f(p)["w"])({"w": 1.0}),
    "vmap": lambda f: jiffy.vmap(f)({"w": jnp.ones(2)}),
    "while": lambda f: lax.while_loop(lambda p: False, f, {"w": 1.0}),
    "checkpoint": lambda f: jiffy.grad(lambda p: jiffy.checkpoint(f)(p)["w"])({"w": 1.0}),
}
USES = {
    "eager": lambda x: x + 1,
    "argument": lambda x: jiffy.jit(jnp.sin)(x),
    "closure": lambda x: jiffy.jit(lambda y: x * y)(1.0),
    "grad": lambda x: jiffy.grad(lambda y: x * y)(1.0),
    "loop": lambda x: lax.fori_loop(0, 2, lambda i, c: c + x, 0.0),
    "branch": lambda x: lax.cond(True, lambda: x, lambda: 1.0),
    "custom rule": lambda x: jiffy.nn.relu(x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("leaker", LEAKERS)
def test_a_leaked_tracer_is_reported_where_it_is_used(leaker, use):
    leaks = []

    def leaky(params):
        leaks.append(2 * params["w"])
        return params

    LEAKERS[leaker](leaky)
    with pytest.raises(jiffy.errors.UnexpectedTracerError) as caught:
        use(leaks[0])
    message = str(caught.value)
    assert f"test_transform_errors.py:{use.__code__.co_firstlineno}" in message and "float32[]" in message
    if leaker not in ("grad", "vmap"):  # These two record no lines, to keep eager mode lean.
        assert f"py:{leaky.__code__.co_firstlineno + 1} in leaky" in message and "['w']" in message


def test_differentiating_what_a_custom_rule_closes_over_is_explained():
    def f(y):
        scaled = jiffy.custom_jvp(lambda x: x * y)
        scaled.defjvp(lambda primals, tangents: (scaled(*primals), tangents[0]))
        return scaled(2 * y)

    for slope in (jiffy.grad(f), jiffy.jit(jiffy.grad(f))):
        with pytest.raises(jiffy.errors.UnexpectedTracerError, match="custom_jvp"):
            slope(1.0)
