"""`check_bounds`, `debug_nans` and `debug_infs` name the user's line, inside compiled code and loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jiffy


def place_of(function, offset):
    return f"test_checks.py:{function.__code__.co_firstlineno + offset}:"


# Each makes a function of one scalar out of another.
CONTEXTS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "nested jit": lambda f: jax.jit(lambda x: jax.jit(f)(x) + 1),
    "vmap": lambda f: lambda x: jax.jit(jax.vmap(f))(jnp.array([1, x]))[1],
    "eager scan": lambda f: lambda x: lax.scan(lambda _, y: (0, f(y)), 0, jnp.array([1, x]))[1][1],
    "while": lambda f: jax.jit(lambda x: lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(x)), (0, 0.0))[1]),
    "cond": lambda f: jax.jit(lambda x: lax.cond(x != 99, f, lambda _: 0.0, x)),
    "remat": lambda f: jax.jit(jax.checkpoint(f)),
}
contexts = pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)


@contexts
def test_a_bad_index_is_named_with_its_size_and_line(context):
    def read(i):
        return jnp.arange(5.0)[i]

    def write(i):
        return jnp.arange(5.0).at[i].add(1).sum()

    for function, index in ((read, 17), (write, -6)):
        run = context(function)
        with jiffy.check_bounds():
            checked = run(-5)
            with pytest.raises(IndexError, match=f"{place_of(function, 1)} index {index} .* size 5"):
                run(index)
        assert checked == run(-5) and np.isfinite(run(index))


def test_an_explicit_mode_is_honoured():
    table = jnp.arange(5.0)

    def with_modes(i):
        return (
            table.at[i].get(mode="clip"),
            table.at[i].get(mode="fill", fill_value=-1),
            table.at[i].set(9, mode="drop"),
        )

    with jiffy.check_bounds():
        clipped, filled, dropped = jax.jit(with_modes)(17)
    assert (clipped, filled, dropped.tolist()) == (4, -1, table.tolist())


def test_bounds_are_checked_under_grad():
    with jiffy.check_bounds(), pytest.raises(IndexError, match="index 9 "):
        jax.jit(jax.grad(lambda table, i: table[i]))(jnp.ones(5), 9)


@contexts
@pytest.mark.parametrize("setting, value, what", [(jax.debug_nans, -1.0, "nan"), (jax.debug_infs, 0.0, "inf")])
def test_a_bad_value_is_traced_to_its_line(context, setting, value, what):
    def loss(x):
        doubled = 2 * x
        logarithm = jnp.log(doubled)
        return logarithm + 1

    with setting(True), pytest.raises(FloatingPointError, match=rf"{place_of(loss, 2)} .*\({what}\) from log"):
        context(loss)(value)


@contexts
def test_a_nan_in_the_backward_pass_is_traced_to_its_forward_line(context):
    def length(x):
        squared = x * x
        return jnp.sqrt(squared)

    assert np.isfinite(context(length)(0.0))
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match=place_of(length, 1)):
        jax.grad(context(length))(0.0)


def test_a_nan_in_the_arguments_is_said_to_be_there():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="among the inputs"):
        jax.jit(lambda x: x[::-1])(np.array([1, np.nan]))
