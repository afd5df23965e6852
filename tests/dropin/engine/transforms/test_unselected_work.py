"""A branch that an example does not take, and a loop that it has finished, give no NaN, callback, error or hang."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import child
from jax import lax
from jax.experimental import checkify, io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from numpy.testing import assert_allclose, assert_array_equal

X = np.float32([2, -1, 3])
both_ways = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "compiled"])


def newton_step(a, x):
    better = (x + a / x) / 2
    return better, jnp.linalg.norm(better - x)


def newton_root(a):
    return lax.while_loop(lambda c: c[1] > 1e-6, lambda c: newton_step(a, c[0]), (a, jnp.inf))[0].sum()


@both_ways
def test_gradient_of_while_ignores_a_carry_that_only_the_test_reads(run):
    a = jnp.array([4.0, 9.0])
    assert_allclose(run(jax.grad(newton_root))(a), [1 / 4, 1 / 6], rtol=1e-5)
    assert_allclose(run(jax.grad(lambda a: jax.vmap(newton_root)(a[:, None]).sum()))(a), [1 / 4, 1 / 6], rtol=1e-5)


@pytest.mark.parametrize("start", [0, 1, 2, 3])
def test_what_the_last_step_prepares_for_the_next_has_no_effect_on_a_gradient(start):
    def total(a, while_loop):
        # The last step takes the root of zero.
        step = lambda c: (c[0] + 1, c[1] + c[2], jnp.sqrt(c[2] - 1))  # noqa: E731
        return while_loop(lambda c: c[0] < 3, step, (start, a, a))[1]

    def in_python(test, step, state):
        return in_python(test, step, step(state)) if test(state) else state

    a = jnp.float32([5, 2, 1, 0][start])
    assert_allclose(jax.grad(total)(a, lax.while_loop), jax.grad(total)(a, in_python), equal_nan=False)


@pytest.mark.parametrize("loop", ["scan", "while"])
def test_a_cotangent_that_a_rule_leaves_out_stays_out_of_a_loop(loop):
    first = jax.custom_vjp(lambda x, y: x)
    first.defvjp(lambda x, y: (x, None), lambda _, ct: (ct, None))

    def f(x):
        steps = 2 if loop == "scan" else jnp.int32(2) + (x > 9)
        return first(*lax.fori_loop(0, steps, lambda _, c: (2 * c[0], jnp.sqrt(c[1])), (x, x)))

    assert jax.jit(jax.grad(f))(0.0) == 4


def logged_or_plain(w, x):
    return lax.cond(x > 0, lambda: jnp.sum(w * jnp.log(x)), lambda: jnp.sum(w * x))


@both_ways
@pytest.mark.parametrize("size", [256, 257, 1025])
@pytest.mark.parametrize("xs", [[2.0, -1.0], [-2.0, -1.0], [[-2.0, -1.0], [-1.0, 3.0]]], ids=["some", "none", "nested"])
def test_gradient_of_a_mapped_branch_by_a_shared_weight(xs, size, run):
    xs, mapped = np.float32(xs), jax.vmap(logged_or_plain, (None, 0))
    mapped = jax.vmap(mapped, (None, 0)) if xs.ndim == 2 else mapped
    found = run(jax.grad(lambda w, xs: mapped(w, xs).sum()))(jnp.ones(size), xs)
    assert_allclose(found, np.where(xs > 0, np.log(abs(xs)), xs).sum(), rtol=1e-5)


@pytest.mark.parametrize("size", [256, 257])
def test_an_infinite_slope_of_a_taken_branch_stays_infinite(size):
    def loss(w, x):
        return lax.cond(x > 0, lambda: jnp.sqrt(w + x - 2).sum(), lambda: x)

    assert (jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, X[:2]).sum())(jnp.zeros(size)) == np.inf).all()


def test_a_shared_matrix_gets_no_gradient_for_each_example():
    def loss(w, x):
        return lax.cond(x[0] > 0, lambda: jnp.tanh(w @ jnp.log(x)).sum(), lambda: x.sum())

    gradient = jax.grad(lambda w, xs: jax.vmap(loss, (None, 0))(w, xs).sum())
    assert "500,40,30" not in str(jax.make_jaxpr(gradient)(jnp.ones((40, 30)), jnp.ones((500, 30))))


def test_a_backward_rule_sees_only_the_taken_examples():
    seen = []
    to_unit_size = jax.custom_vjp(lambda x: x)
    to_unit_size.defvjp(lambda x: (x, None), lambda _, ct: (jax.debug.callback(seen.append, ct) or ct / abs(ct),))

    def loss(w, x):
        return lax.cond(x > 0, lambda: 5 * to_unit_size((w * x).sum()), lambda: x)

    assert_array_equal(jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, X).sum())(jnp.ones(2000)), 5)
    assert seen == [5, 5]


@both_ways
def test_callbacks_run_only_for_the_examples_that_reach_them(run):
    seen = []

    def record(x):
        io_callback(lambda v: seen.append(float(v)), None, x)
        return x

    run(jax.vmap(lambda x: lax.cond(x > 0, record, lambda x: x, x)))(X)
    assert seen == [2, 3]
    seen.clear()
    run(jax.vmap(lambda x: lax.while_loop(lambda x: record(x) > 1, lambda x: x - 1, x)))(X)
    assert seen == [2, -1, 3, 1, 2, 1]


def test_a_mapped_branch_does_not_run_a_loop_for_the_examples_that_skip_it():
    child("""
        def doublings(x):
            return lax.while_loop(lambda s: s[0] < 100, lambda s: (2 * s[0], s[1] + 1), (x, 0))[1]
        mapped = jax.vmap(lambda x: lax.cond(x > 0, doublings, lambda x: -1, x))
        assert mapped(jnp.array([30.0, -2.0, 1.0])).tolist() == [2, -1, 7]
        assert mapped(jnp.array([-2.0, 0.0])).tolist() == [-1, -1]
    """)


def test_a_librarys_primitive_sees_no_example_that_skips_it():
    seen = []

    def lowering(x):
        return jax.pure_callback(lambda x: seen.extend(x.tolist()) or x, x, x)

    watch_p = Primitive("watch")
    watch_p.def_abstract_eval(lambda x: x)
    batching.defvectorized(watch_p)
    mlir.register_lowering(watch_p, mlir.lower_fun(lowering, multiple_results=False))
    assert jax.jit(jax.vmap(lambda x: lax.cond(x > 0, watch_p.bind, jnp.abs, x)))(X).tolist() == [2, 1, 3]
    assert set(seen) == {2, 3}


def test_slope_of_a_mapped_custom_rule_that_branches_on_its_input():
    @jax.custom_jvp
    def kinked(x):
        return jnp.where(x > 0, 3 * x, x / 2)

    kinked.defjvp(lambda xs, ts: (kinked(*xs), lax.cond(xs[0] > 0, lambda t: 3 * t, lambda t: t / 2, *ts)))
    assert_array_equal(jax.grad(lambda x: jax.vmap(kinked)(x).sum())(jnp.array([-1.0, 2.0])), [0.5, 3])


@both_ways
def test_checks_on_floats_ignore_a_branch_that_is_not_taken(run):
    mapped = run(jax.vmap(lambda x: lax.cond(x > 0, jnp.log, jnp.abs, x)))
    with jax.debug_nans(True):
        assert_allclose(mapped(X), [np.log(2), 1, np.log(3)], rtol=1e-6)
    assert checkify.checkify(mapped, checkify.float_checks)(X)[0].get() is None
    faulty = run(jax.vmap(lambda x: lax.cond(x < 0, jnp.log, jnp.abs, x)))
    assert "nan" in checkify.checkify(faulty, checkify.float_checks)(X)[0].get()


def test_every_example_joins_a_collective_but_nothing_else_of_its_branch():
    seen = []

    def taken(x):
        jax.debug.callback(seen.append, lax.axis_index("i"))
        return jnp.log(x) + lax.psum(x, "i")

    def total(xs):
        return jax.vmap(lambda x: lax.cond(x > 0, taken, lambda x: 0 * x, x), axis_name="i")(xs).sum()

    assert_allclose(jax.grad(total)(jnp.array([2.0, 0.0, 4.0])), [2.5, 2, 2.25])
    assert seen == [0, 2]


def test_a_carry_that_a_mapped_loop_only_reads_stays_shared():
    def counted(weights, limit):
        return lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, s[1]), (0, weights))[1]

    def scanned(weights, limit):
        return lax.cond(limit > 0, lambda w: lax.scan(lambda c, _: (c, None), w, length=2)[0], lambda w: w, weights)

    for f in (counted, scanned):
        assert_array_equal(jax.vmap(f, (None, 0), None)(X, jnp.arange(3)), X)


def test_an_empty_batch():
    def loss(w, x):
        return logged_or_plain(w, lax.while_loop(lambda v: v > 9, lambda v: v * w[0], x))

    assert_array_equal(jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, jnp.ones(0)).sum())(jnp.ones(300)), 0)


def test_a_custom_rule_that_closes_over_a_mapped_value_is_right_or_refused():
    def scale_gradient(scale, x):
        same = jax.custom_jvp(lambda x: x)
        same.defjvp(lambda primals, tangents: (primals[0], tangents[0] * scale))
        return same(x)

    total = jax.jit(lambda x: jax.vmap(scale_gradient, (0, None))(jnp.array([1.0, 2.0, 3.0]), x).sum())
    with contextlib.suppress(jax.errors.UnexpectedTracerError):
        assert jax.grad(total)(1.0) == 6
