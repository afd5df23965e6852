"""`eval_shape` with symbolic sizes. Every test but the last passes on JAX 0.10.2 too."""

import jax
import jax.numpy as jnp
import pytest
from jax import export, lax

CASES = {
    "kept": (lambda x: x @ jnp.ones((3, 5)), [None, 5]),
    "summed away": (lambda x: x.sum(0), [3]),
    "joined": (lambda x: jnp.concatenate([x, x]).reshape(-1), [None]),
    "cut short": (lambda x: x[:16], [None, 3]),
    "its first two": (lambda x: x[:2], [2, 3]),
    "pooled": (lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 1), (2, 1), "VALID"), [None, 3]),
    "against itself": (lambda x: x @ x.T, [None, None]),
}


def batch():
    return jax.ShapeDtypeStruct(export.symbolic_shape("(n, 3)", constraints=["n>=2"]), jnp.float32)


@pytest.mark.parametrize("name", CASES)
def test_a_size_of_the_result_is_an_integer_only_if_it_never_changes(name):
    function, shape = CASES[name]
    result = jax.eval_shape(lambda tree: {"y": function(tree[0]), "k": tree[1]}, [batch(), 1])
    assert [None if export.is_symbolic_dim(size) else size for size in result["y"].shape] == shape
    assert result["k"].shape == ()


def test_two_names_are_told_apart():
    a, b = export.symbolic_shape("a, b")
    assert a != b and jax.eval_shape(jnp.transpose, jax.ShapeDtypeStruct((a, b), "f")).shape == (b, a)
    with pytest.raises(TypeError):
        jax.eval_shape(lambda x: x + x.T, jax.ShapeDtypeStruct((a, b), "f"))


def test_a_function_that_needs_the_size_is_sampled():
    def needs_it(x):
        return jnp.zeros((len(x) // 2, len(x[0])))

    rows, columns = jax.eval_shape(needs_it, batch()).shape
    assert export.is_symbolic_dim(rows) and columns == 3
    with pytest.raises(TypeError, match="depend on a symbolic size"):
        jax.eval_shape(list, batch())
    with pytest.raises(jax.errors.InconclusiveDimensionOperation):  # No guess may reach a program.
        jax.make_jaxpr(lambda: jax.eval_shape(needs_it, batch()))()
