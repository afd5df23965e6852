"""What a transformed function accepts, and what it and its results look like."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose


class Layer:
    def __init__(self):
        self.width, self.lower, self.jvp = 3, "an attribute", "another"

    def __call__(self, x):
        return x


@pytest.mark.parametrize("transform", ["jit", "vmap", "grad", "checkpoint", "custom_jvp", "custom_vjp"])
def test_a_transformed_function_keeps_its_attributes(transform):
    assert getattr(jax, transform)(Layer()).width == 3


def test_an_attribute_hides_nothing_of_the_wrapper():
    assert callable(jax.jit(Layer()).lower) and jax.custom_jvp(Layer()).jvp is None


def test_vmap_of_a_callable_whose_name_is_not_a_string():
    layer = Layer()
    layer.__name__ = None
    assert jax.vmap(layer)(jnp.arange(2)).tolist() == [0, 1]


def test_custom_rules_can_be_stacked():
    f = jax.custom_vjp(jax.custom_batching.custom_vmap(jnp.sin))
    f.def_vmap(lambda size, batched, x: (jnp.cos(x), True))
    f.defvjp(lambda x: (f(x), None), lambda _, ct: (5 * ct,))
    assert jax.vmap(f)(jnp.zeros(1)) == 1 and jax.grad(f)(0.0) == 5


@pytest.mark.parametrize("axes", [{"in_axes": True}, {"out_axes": False}, {"in_axes": (True,)}])
def test_a_boolean_is_no_axis(axes):
    with pytest.raises(TypeError):
        jax.vmap(jnp.sum, **axes)(jnp.ones((2, 2)))


widen = jax.custom_vjp(lambda x: x)
widen.defvjp(lambda x: (x, None), lambda _, g: (g.astype("float32") * 1e-9,))


@pytest.mark.parametrize("f", [widen, jax.jit(widen), lambda x: widen(x) + widen(x) * 0])
def test_a_backward_rule_may_return_a_wider_type(f):
    (g,) = jax.vjp(f, jnp.float16(1))[1](jnp.float16(1))
    assert_allclose(float(g), 1e-9, rtol=1e-3)


def test_a_wider_cotangent_is_narrowed_only_where_it_must_be():
    assert_allclose(jax.grad(lambda x: widen(x.astype("float16")))(1.0), 1e-9, rtol=1e-3)
    for f in (lambda x: widen(x * x), lambda x: lax.fori_loop(0, 2, lambda _, x: widen(x), x)):
        assert jax.grad(f)(jnp.float16(1)).dtype == "float16"


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_jacobian_at_a_python_number_stays_weak(jacobian):
    assert (jacobian(lambda x: 2 * x)(1.0) * jnp.ones(2, "bfloat16")).dtype == "bfloat16"


def test_stand_ins_for_arrays():
    struct = jax.ShapeDtypeStruct((4,), "float32")
    assert jax.eval_shape(lambda: jax.jit(jnp.sum)(struct)).shape == ()
    with pytest.raises(TypeError, match="traced but not run"):
        jax.jit(lambda: jax.jit(jnp.sum)(struct))()

    class Shaped:
        shape, dtype = (2,), np.float32

    assert jax.linear_transpose(jnp.sum, Shaped())(3.0)[0].tolist() == [3, 3]


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, lambda f: lambda x: lax.cond(x > 0, f, f, x)])
def test_second_derivative_of_a_custom_rule_deep_in_a_scan(wrap):
    steep = jax.custom_jvp(lambda x: x)
    steep.defjvp(lambda primals, tangents: (steep(*primals), 3 * tangents[0]))

    def step(x):
        return wrap(lambda x: steep(x) ** 2)(x)

    def scanned(x):
        return lax.fori_loop(0, 2, lambda _, x: step(x), x)

    assert_allclose(jax.grad(jax.grad(scanned))(0.5), jax.grad(jax.grad(lambda x: step(step(x))))(0.5), rtol=1e-5)


@pytest.mark.parametrize("operation", [jnp.add, jnp.subtract, lambda x, y: x * y + x])
def test_arithmetic_on_float8_compiles(operation):
    x = jnp.array([1, 2], "float8_e4m3fn")
    assert jax.jit(operation)(x, x).tolist() == operation(x, x).tolist()


def _yields(x):
    yield x


@pytest.mark.parametrize(
    "error, words, call",
    [
        (TypeError, "_yields yields", lambda: jax.jit(_yields)),
        (ValueError, r"cannot name \*rest", lambda: jax.jit(lambda *rest, **more: 0, static_argnames="rest")),
        (TypeError, "only integers and None", lambda: jax.vmap(jnp.sin, in_axes=(jnp.ones(2),))),
        (TypeError, "unroll must be known", lambda: jax.jit(lambda n: jax.lax.scan(divmod, 0, (), 1, unroll=n))(1)),
    ],
)
def test_a_misused_transformation_says_why(error, words, call):
    with pytest.raises(error, match=words):
        call()
