"""Tokens, `dce_sink` and `ragged_all_to_all`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import core
from jax.interpreters import mlir
from numpy.testing import assert_array_equal


def test_tokens_pass_through_every_transformation():
    def loss(x, token):
        def step(carry, _):
            return (carry[0] * x, lax.after_all(carry[1], lax.create_token())), None

        y, token = lax.scan(step, (1.0, token), length=3)[0]
        return y, lax.cond(x > 1, lax.after_all, lambda token: token, token)

    run = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (0, None)))
    slopes, tokens = run(jnp.array([1.0, 2.0]), lax.create_token())
    assert slopes.tolist() == [3, 12] and isinstance(tokens[0], core.Token) and not isinstance(slopes, core.Token)
    assert isinstance(jax.typeof(lax.after_all()), core.AbstractToken)
    with pytest.raises(TypeError, match="takes tokens"):
        lax.after_all(1.0)


def test_a_token_keeps_and_orders_the_operations_that_it_went_through():
    seen, note = [], core.Primitive("note")
    note.def_abstract_eval(lambda token, label: core.AbstractToken())

    def lowered(token, label):
        return jax.pure_callback(lambda token: seen.append(label) or lax.create_token(), jax.typeof(token), token)

    mlir.register_lowering(note, mlir.lower_fun(lowered, multiple_results=False))

    def program(token):
        note.bind(token, label="unused")
        return note.bind(lax.after_all(note.bind(token, label="first"), token), label="second")

    jax.jit(program)(lax.create_token())
    assert seen == ["first", "second"]


@pytest.mark.parametrize("compiled_too", [False, True])
def test_a_sink_keeps_a_value(compiled_too):
    seen = []

    def loss(x):
        unused = jax.pure_callback(lambda x: seen.append(1) or x, x, lax.stop_gradient(x), vmap_method="expand_dims")
        lax.dce_sink({"a": unused * x}, prevent_mlir_dce=compiled_too)
        return x * x

    mapped = jax.jit(jax.vmap(jax.grad(loss)))
    assert "dce_sink" in str(jax.make_jaxpr(mapped)(jnp.ones(2)))
    assert mapped(jnp.ones(2)).tolist() == [2, 2] and len(seen) == compiled_too


@pytest.mark.parametrize("groups", [None, [[0, 3], [2, 1]]])
def test_ragged_all_to_all(groups):
    rng, size = np.random.default_rng(0), 4 if groups is None else 2
    runs = 2 * size
    operand, output = rng.normal(size=(4, 6, 2)).astype("f"), rng.normal(size=(4, 2 * runs, 2)).astype("f")
    starts, sizes = rng.integers(0, 5, (4, runs)), rng.integers(0, 3, (4, runs))
    places, arriving, expected, uses = np.zeros_like(sizes), np.zeros_like(sizes), output.copy(), np.zeros_like(operand)
    for group in groups or [range(4)]:
        for rank, sender in enumerate(group):
            for run in range(runs):
                receiver, slot, start, count = (
                    group[run // 2],
                    2 * rank + run % 2,
                    starts[sender, run],
                    sizes[sender, run],
                )
                places[sender, run], arriving[receiver, slot] = 2 * slot, count
                expected[receiver, 2 * slot : 2 * slot + count] = operand[sender, start : start + count]
                uses[sender, start : start + count] += 1

    def exchange(operand):
        one = jax.vmap(lambda *xs: lax.ragged_all_to_all(*xs, axis_name="i", axis_index_groups=groups), axis_name="i")
        return one(operand, output, starts, sizes, places, arriving)

    assert_array_equal(exchange(operand), expected)
    assert_array_equal(jax.jit(exchange)(operand), expected)
    assert_array_equal(jax.grad(lambda x: exchange(x).sum())(operand), uses)
