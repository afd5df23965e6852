"""Defining a primitive and walking programs, as libraries do."""

import jax
import jax.numpy as jnp
import pytest
from jax.api_util import flatten_fun_nokwargs
from jax.extend import core, linear_util
from jax.interpreters import ad, batching, mlir, partial_eval


@pytest.fixture
def product():
    primitive = core.Primitive("product")
    primitive.def_impl(jnp.multiply)
    primitive.def_abstract_eval(lambda x, y: x if x.ndim else y)
    ad.defbilinear(primitive, lambda ct, x, y: ct * y, lambda ct, x, y: ct * x)
    batching.defbroadcasting(primitive)
    return primitive


def test_a_foreign_primitive_composes_with_every_transformation(product):
    mlir.register_lowering(product, mlir.lower_fun(jnp.multiply, multiple_results=False))
    mlir.register_lowering(product, mlir.lower_fun(jnp.add, multiple_results=False), platform="cuda")
    curvature = jax.vmap(jax.grad(jax.grad(lambda x: product.bind(x, product.bind(x, x)))))
    assert jax.jit(curvature)(jnp.arange(3.0)).tolist() == [0, 6, 12]
    assert product in ad.primitive_jvps and product not in batching.fancy_primitive_batchers


def test_an_mlir_lowering_is_refused_by_name(product):
    mlir.register_lowering(product, lambda context, x, y: [x.type])
    with pytest.raises(NotImplementedError, match="'product'.*lower_fun"):
        jax.jit(product.bind)(1.0, 2.0)


def test_a_rule_that_takes_the_axis_sees_unbatched_operands():
    count = core.Primitive("count")
    batching.axis_primitive_batchers[count] = lambda size, name, _, operands, dims: (operands[0] * size, None)
    assert jax.vmap(lambda x: x + count.bind(2))(jnp.arange(3)).tolist() == [6, 7, 8]


def test_partial_evaluation_gives_known_results_as_values():
    tree = jax.tree.structure((0, 0))
    flat, out_tree = flatten_fun_nokwargs(linear_util.wrap_init(lambda x, y: {"a": x * 2, "b": x * y}), tree)
    values = [partial_eval.PartialVal.known(jnp.float32(3)), partial_eval.PartialVal.unknown(jax.typeof(jnp.ones(2)))]
    jaxpr, (a, b), consts = partial_eval.trace_to_jaxpr_nounits(flat, values)
    assert (a.get_known(), b.is_known(), out_tree()) == (6, False, jax.tree.structure({"a": 0, "b": 0}))
    assert jax.core.eval_jaxpr(jaxpr, consts, jnp.ones(2))[0].tolist() == [3, 3]


def test_programs_can_be_pruned_and_checked():
    jaxpr = jax.make_jaxpr(lambda x, y: (jnp.sin(x), jnp.cos(y)))(1.0, 2.0).jaxpr
    pruned, used = partial_eval.dce_jaxpr(jaxpr, [False, True])
    assert ([eqn.primitive for eqn in pruned.eqns], used) == ([core.primitives.cos_p], [False, True])
    core.check_jaxpr(pruned)
    with pytest.raises(core.JaxprTypeError, match="before it is defined"):
        core.check_jaxpr(pruned.replace(invars=[]))


def test_the_trace_state_tells_transformations_apart():
    outside, inside = core.get_opaque_trace_state(), []
    jax.make_jaxpr(lambda: inside.append(core.get_opaque_trace_state()))()
    assert core.get_opaque_trace_state() == outside != inside[0]


def test_names_that_exist_only_for_importing_say_so():
    from jax.experimental import colocated_python, hijax, jax2tf

    for use in (jax2tf.convert, hijax.HiPrimitive("high").bind, colocated_python.colocated_python):
        with pytest.raises(NotImplementedError, match="does not support"):
            use(jnp.ones(2))
