"""Compile time and eager memory grow no faster than the program. `benchmarks/scaling.py` has the timings."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import PEAK, child
from jax import lax


def llvm_functions(f, *args):
    return jax.jit(f).lower(*args).compile().as_text().split("define ")[1:]


def test_gradient_of_repeated_sums_read_at_one_index():
    def position(x, steps):
        v = jnp.zeros_like(x)
        for _ in range(steps):
            v = v + x
            x = x + v
        return x[0]

    def lines(steps):
        return "".join(llvm_functions(jax.grad(lambda x: position(x, steps)), jnp.ones(128))).count("\n")

    assert lines(10) < 3 * lines(5)
    assert (
        jax.jit(jax.grad(position), static_argnums=1)(jnp.ones(128), 16)[0] == jax.grad(position)(jnp.ones(128), 16)[0]
    )


def test_a_chain_of_reshapes_and_transposes():
    child("""
        def shuffled(x):
            for _ in range(40):
                x = x.reshape(6, 35).T.reshape(10, 21).T.reshape(-1)
            return x
        assert (jax.jit(shuffled)(jnp.arange(210)) == shuffled(np.arange(210))).all()
    """)


def gradient_of_switch(count):
    branches = [lambda x, k=k: jnp.sin(x * k).sum() for k in range(count)]
    return jax.grad(lambda x, i: lax.switch(i, branches, x))


def test_gradient_of_switch_grows_with_its_branches_and_not_their_square():
    def program(count):
        return str(jax.make_jaxpr(gradient_of_switch(count))(jnp.ones(8), 3))

    assert len(program(100)) < 20 * len(program(10))
    compiled = jax.jit(gradient_of_switch(150))
    for k in (0, 3, 149):
        np.testing.assert_allclose(compiled(jnp.ones(8), k), k * np.cos(k), rtol=1e-5)


@pytest.mark.parametrize("size", [8, 300], ids=["in registers", "swapped"])
@pytest.mark.parametrize("leaves", [10, 300])
def test_a_long_loop_body_is_cut_into_functions(leaves, size):
    def rotate(xs, steps):
        return lax.fori_loop(0, steps, lambda _, xs: [x[::-1] + y for x, y in zip(xs, xs[1:] + xs[:1])], xs)

    xs = np.arange(leaves * size, dtype="int32").reshape(leaves, size)
    functions = llvm_functions(rotate, list(xs), 3)
    assert max(text.count("\n") for text in functions) < 6000
    assert any(re.search(r"@part_", text) for text in functions) == (leaves == 300)
    found = jax.jit(rotate)(list(xs), 3)
    for _ in range(3):
        xs = xs[:, ::-1] + np.roll(xs, -1, 0)
    np.testing.assert_array_equal(found, xs)


def test_an_error_leaves_a_program_that_is_cut():
    def fail(x):
        raise ValueError("from the middle")

    def long(x):
        for n in range(400):
            x = x.at[n].set(jax.pure_callback(fail, x[0], x[0]) if n == 350 else x[n - 1] + n)
        return x

    with pytest.raises(jax.errors.JaxRuntimeError, match="from the middle"):
        jax.jit(long)(jnp.ones((400, 40)))


@pytest.mark.parametrize("invariant", [lambda x: jnp.sort(x.ravel()), lambda x: jnp.linalg.inv(x.T)[0]])
def test_an_invariant_sort_or_library_call_is_made_once_for_a_loop(invariant):
    x = jnp.sin(jnp.arange(10_000.0)).reshape(100, 100) + 9 * jnp.eye(100)

    def total(x):
        return lax.fori_loop(0, 50, lambda i, total: total + invariant(x)[i], 0.0)

    steps = jax.explain(total)(x).steps
    assert max(step.bytes_moved for step in steps) >= x.nbytes
    assert all(step.runs < 50 for step in steps if step.writes[0].endswith(("00]", "1]")))
    np.testing.assert_allclose(jax.jit(total)(x), invariant(x)[:50].sum(), rtol=1e-4)


def test_a_pure_callback_stays_in_a_loop_that_never_runs():
    def looped(x, steps):
        return lax.fori_loop(0, steps, lambda _, total: total + jax.pure_callback(lambda _: 1 / 0, x, x), x)

    assert jax.jit(looped)(jnp.float32(1), 0) == 1


def test_eager_code_frees_its_intermediates():
    code = """
def chain(x):
    for _ in range(50):
        x = x * 0.5 + 1
    return x

x = jnp.ones(2_000_000)  # 8 MB
for call in (
    lambda: lax.cond(True, chain, lambda x: x, x),
    lambda: jax.grad(lambda x: jax.checkpoint(chain)(x).sum())(x),
    lambda: jax.grad(lambda x: jax.checkpoint(lambda x: jnp.sin(chain(x)))(x).sum())(x),
    lambda: jax.vmap(lambda x: lax.cond(x > 0, chain, lambda x: x, x))(x),
):
    assert (used := peak_megabytes(call)) < 200, used
"""
    child(PEAK + code)
