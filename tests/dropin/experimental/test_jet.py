import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import jet as taylor
from jax.experimental.jet import jet
from jax.extend.core import Primitive
from jax.scipy import special
from numpy.testing import assert_allclose

MIX = np.array([[2.0, 0.3, 0.1], [0.3, 3.0, 0.2], [0.1, 0.2, 5.0]])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def curve(order):
    x, *terms = np.random.default_rng(0).uniform(0.2, 0.8, (order + 1, 3))
    return x, terms


def by_nesting(f, x, terms):
    def along(t):
        return f(x + sum(term * t**k / math.factorial(k) for k, term in enumerate(terms, 1)))

    def derivative(g):
        return lambda t: jax.jvp(g, (t,), (1.0,))[1]

    return [(along := derivative(along))(0.0) for _ in terms]


@jax.custom_jvp
def with_its_own_slope(x):
    return jnp.sin(x)


with_its_own_slope.defjvp(lambda x, t: (with_its_own_slope(*x), 3 * with_its_own_slope(*x) * t[0]))


def scanned(x):
    def body(carry, row):
        a, b, n = carry
        return (jnp.sin(b), a * row + x[0], n + 1), (a * b, n * 2.0)

    (a, b, _), (ys, ns) = lax.scan(body, (0.5, 0.25, 0), x, reverse=True)
    return ys + a * b + ns


def branching(x):
    return lax.cond(x > 0.5, lambda x: jnp.log(x - 0.5), lambda x: 1.0, x)


FUNCTIONS = {
    "elementary": lambda x: jnp.tanh(x) * jnp.exp(jnp.cos(x)) / jnp.sqrt(x) + jnp.log1p(x) - jax.nn.sigmoid(x),
    "inverses": lambda x: jnp.arcsin(x) + jnp.arctan2(x, x[::-1]) + jnp.arcsinh(x) + jnp.cbrt(x),
    "powers": lambda x: x ** x[0] + x**-3 + x**2.5 + 2 / x + (x - lax.stop_gradient(x)) ** 3,
    "special": lambda x: special.gammaln(x) + special.erf(x) + special.erfinv(x),
    "piecewise": lambda x: (
        jnp.sort(x * x) + jnp.maximum(x, 0.5) * abs(x - 0.6).max() + jnp.floor(4 * x) + jax.nn.relu(x)
    ),
    "indexing": lambda x: jnp.cumprod(x).at[jnp.array([0, 0])].add(x[1:] ** 2) * x.prod() + x[x.argmax()],
    "products": lambda x: jnp.convolve(x, x @ (MIX * x), "same"),
    "complex": lambda x: abs(jnp.fft.fft(jnp.exp(1j * x))),
    "solve": lambda x: jnp.linalg.solve(MIX + jnp.diag(x), x),
    "factorisations": lambda x: jnp.linalg.cholesky(MIX + jnp.diag(x))[2] + jnp.linalg.eigh(MIX + jnp.outer(x, x))[0],
    "custom": lambda x: with_its_own_slope(x) + jax.nn.softplus(x),
    "calls": lambda x: jax.jit(lambda y: jax.checkpoint(jnp.sin)(x * y))(x),
    "gradient": jax.grad(lambda x: jax.nn.logsumexp(x * x)),
    "scan": scanned,
    "while": lambda x: lax.while_loop(lambda y: y.sum() < 9 * x[0] + 3, lambda y: y * jnp.exp(x), jnp.ones(3)),
    "cond": lambda x: branching(x[0]) + branching(x[1]),
    "mapped cond": jax.vmap(branching),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_nested_forward_mode(name):
    f, (x, terms) = FUNCTIONS[name], curve(3)
    value, found = jet(f, (x,), (terms,))
    assert_allclose(value, f(x), rtol=1e-12)
    assert_allclose(found, by_nesting(f, x, terms), rtol=1e-9, atol=1e-11)


def test_high_orders_are_the_known_coefficients():
    def coefficients(f, order=24):
        return jet(f, (0.0,), ([1.0] + [0.0] * (order - 1),), factorial_scaled=False)[1]

    assert_allclose(coefficients(jnp.log1p), [(-1) ** (k + 1) / k for k in range(1, 25)], rtol=1e-12)
    assert_allclose(
        coefficients(lambda x: (1 - 4 * x) ** -0.5), [math.comb(2 * k, k) for k in range(1, 25)], rtol=1e-12
    )
    assert_allclose(coefficients(lambda x: jnp.arctan(jnp.tan(x))), [1] + [0] * 23, atol=1e-12)


@pytest.mark.parametrize(("name", "degree"), [("elementary", 2), ("inverses", 2), ("custom", 3), ("solve", 3)])
def test_the_program_grows_as_a_power_of_the_order(name, degree):
    def length(order):
        return len(jax.make_jaxpr(lambda x, terms: jet(FUNCTIONS[name], (x,), (terms,)))(*curve(order)).eqns)

    assert length(12) <= 2**degree * length(6)


def test_jet_can_be_transformed():
    f, (x, _) = FUNCTIONS["elementary"], curve(0)

    def second(x):
        return jet(f, (x,), ([1.0, 0.0],))[1][1]

    third = jax.vmap(jax.grad(jax.grad(jax.grad(f))))(x)
    assert_allclose(jax.jit(jax.vmap(jax.grad(second)))(x), third, rtol=1e-10)
    assert_allclose(jet(second, (x,), ([1.0],))[1][0], third, rtol=1e-10)


def test_a_long_custom_vjp_function_is_expanded_by_its_body():
    def body(x):
        for _ in range(400):
            x = x * 1.001
        return jnp.sin(x)

    f, (x, terms) = jax.custom_vjp(body), curve(2)
    f.defvjp(lambda x: (body(x), None), lambda _, g: (g,))
    assert_allclose(jet(f, (x,), (terms,))[1], jet(body, (x,), (terms,))[1], rtol=1e-12)


def test_a_custom_rule_that_closes_over_a_series_is_an_error():
    def f(x):
        scaled = jax.custom_jvp(lambda y: x * y)
        scaled.defjvp(lambda y, t: (x * y[0], x * t[0]))
        return scaled(2.0)

    with pytest.raises(jax.errors.UnexpectedTracerError):
        jet(f, (1.0,), ([1.0],))


def test_pytrees_constants_and_integers():
    def f(point, n):
        return {"area": point["w"] * point["h"] * n, "sign": point["w"] > 0, "fixed": 1.0}

    terms = [{"w": 1, "h": np.float32(2)}, taylor.zero_term]
    value, found = jet(f, ({"w": 3.0, "h": 4.0}, 2), (terms, taylor.zero_series))
    assert (value["area"], found) == (24, {"area": [20, 8], "sign": [False, False], "fixed": [0, 0]})
    assert jet(jnp.exp, (0.0,), ([],)) == (1, [])
    for error, reason, primals, series in [
        (TypeError, "cannot vary", (1, 2.0), ([1], [1.0])),
        (ValueError, "one length", (1.0, 2.0), ([1.0], [1.0, 0.0])),
        (ValueError, "2 primals", (1.0, 2.0), ([1.0],)),
        (TypeError, "cannot have", (1.0, 2.0), ([np.ones(2)], [1.0])),
    ]:
        with pytest.raises(error, match=reason):
            jet(jnp.add, primals, series)


@pytest.mark.parametrize(
    ("f", "declare"),
    [
        (jnp.sin, lambda p: taylor.def_deriv(p, jnp.cos)),
        (jnp.sin, lambda p: taylor.def_comp(p, jnp.sin)),
        (jnp.cumsum, taylor.deflinear),
        (jnp.floor, taylor.defzero),
    ],
)
def test_a_librarys_rule(f, declare):
    primitive, (x, terms) = Primitive("theirs"), curve(3)
    primitive.def_impl(f)
    with pytest.raises(NotImplementedError, match="no derivative or jet rule"):
        jet(primitive.bind, (x,), (terms,))
    declare(primitive)
    assert_allclose(jet(primitive.bind, (x,), (terms,))[1], by_nesting(f, x, terms), rtol=1e-12)


def test_the_manuals_example():
    page = (Path(__file__).parents[3] / "docs" / "taylor-mode.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert_allclose([names["value"], *names["derivatives"]], [1, 1, 1, 0, -3, -8], atol=1e-12)
