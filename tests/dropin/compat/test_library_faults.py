"""What the libraries' own suites lean on, each reduced to a few lines."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import get_opaque_trace_state


@jax.tree_util.register_pytree_node_class
class Stamped:
    """Notes the trace that it was built in, as flax's variables do."""

    def __init__(self, value):
        self.value, self.built_in = value, get_opaque_trace_state()

    def tree_flatten(self):
        return [self.value], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def shard_map(f):
    return jax.shard_map(f, mesh=jax.make_mesh((1, 1), ("x", "y")), in_specs=jax.P(), out_specs=jax.P())


@pytest.mark.parametrize("transform", [jax.vmap, jax.pmap, shard_map, jax.jit, jax.grad, jax.jacfwd, jax.checkpoint])
def test_arguments_are_rebuilt_inside_the_transformation(transform):
    inside = []

    def f(node):
        inside.append(node.built_in == get_opaque_trace_state())
        return node.value.sum()

    transform(f)(Stamped(jnp.ones(1)))
    assert inside == [True]


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.jacrev])
def test_an_auxiliary_result_is_rebuilt_outside_the_transformation(transform):
    _, aux = transform(lambda x: (x, Stamped(x)), has_aux=True)(1.0)
    assert aux.built_in == get_opaque_trace_state()


def test_what_every_branch_passes_on_stays_unbatched():
    def f(flag, shared, x):
        return lax.cond(flag, lambda shared, x: (shared, x + 1), lambda shared, x: (shared, x), shared, x)

    shared, x = jax.vmap(f, (0, None, None), (None, 0))(jnp.array([True, False]), 7.0, 1.0)
    assert (shared.tolist(), x.tolist()) == (7, [2, 1])


def test_branches_that_pass_on_different_operands_are_still_selected():
    pick = jax.vmap(lambda flag: lax.cond(flag, lambda a, b: a, lambda a, b: b, 1.0, 2.0))
    assert pick(jnp.array([True, False])).tolist() == [1, 2]


def test_fori_loop_counts_in_floats():
    def total(lower, upper):
        return lax.fori_loop(lower, upper, lambda i, total: total + i, 0.0)

    assert total(0.5, 3.5) == jax.jit(total)(0.5, 3.5) == 0.5 + 1.5 + 2.5
    with pytest.raises(TypeError, match="both integers or both floats"):
        total(0, 3.5)


def test_row_major_is_the_only_layout():
    from jax.experimental.layout import Layout

    x = jnp.ones((2, 3))
    assert jax.device_put(np.zeros((2, 3)), x.format).format.layout == Layout((0, 1))
    with pytest.raises(NotImplementedError, match="row-major"):
        Layout((1, 0))


def test_checkpoint_hands_over_arrays_even_when_nothing_is_traced():
    seen = []
    jax.checkpoint(lambda flag, setting: seen.extend([flag, setting]), static_argnums=1)(True, True)
    assert isinstance(seen[0], jax.Array) and seen[1] is True


def test_a_backward_rule_runs_even_if_its_cotangent_is_zero():
    """flax's float8 layers send their statistics back in place of a gradient."""
    report = jax.custom_vjp(lambda x: x)
    report.defvjp(lambda x: (x, x), lambda saved, _: (10 * saved,))
    block = jax.custom_vjp(lambda x: x)
    block.defvjp(lambda x: (x, None), lambda *_: (None,))
    assert jax.grad(lambda x: block(report(x)))(3.0) == 30


def test_uniform_drops_the_extra_unit_axes_of_its_bounds():
    key = jax.random.key(0)
    assert jax.random.uniform(key, (), maxval=jnp.full((1,), 2.0)).tolist() == 2 * jax.random.uniform(key).item()
    assert jax.random.uniform(key, (3,), maxval=jnp.ones((1, 3))).shape == (3,)
    assert jax.random.uniform(key, minval=jnp.zeros(1)).tolist() == [jax.random.uniform(key).item()]


@pytest.mark.parametrize("transform", [jax.vmap, jax.jacfwd, jax.checkpoint, jax.jit])
def test_a_callable_may_answer_for_a_functions_attributes_with_anything(transform):
    class Odd:
        __name__ = __annotations__ = __type_params__ = 3

        def __call__(self, x):
            return x

    assert transform(Odd())(jnp.ones(1)).sum() == 1
