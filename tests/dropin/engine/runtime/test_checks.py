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


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "operation, culprit",
    [
        (jnp.cumsum, "cumsum"),
        (jnp.fft.fft, "fft"),
        (lambda x: jnp.zeros(3).at[np.array([0, 0])].add(x), "scatter"),
        (lambda x: jnp.take(x, jnp.array([7, 0])), "gather"),
        (lambda _: jnp.linalg.cholesky(-jnp.eye(20)), "cholesky"),
    ],
)
def test_operations_other_than_arithmetic_are_blamed_too(run, operation, culprit):
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match=f"from {culprit}"):
        run(operation)(jnp.array([np.inf, -np.inf]))


def guarded_read(table, i):
    return lax.cond(i < 5, lambda: table[i] ** 2, lambda: -1.0)


def sum_from(table, i):
    return lax.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] + table[s[0]]), (i, 0.0))[1]


@pytest.mark.parametrize("function", [guarded_read, sum_from])
@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "grad"])
def test_under_vmap_examples_that_do_not_run_are_not_checked(function, transform):
    batched = jax.jit(jax.vmap(jax.vmap(transform(function), (None, 0)), (None, 0)))
    table, starts = jnp.arange(1.0, 6), jnp.array([[9, 0, 3], [7, 8, 5]])
    with jiffy.check_bounds():
        checked = batched(table, starts)
        with pytest.raises(IndexError, match="index -6 "):
            batched(table, starts.at[1, 1].set(-6))
    np.testing.assert_array_equal(checked, batched(table, starts))
