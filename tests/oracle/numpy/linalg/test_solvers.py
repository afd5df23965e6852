"""Implicit differentiation, Krylov methods, BFGS, odeint and custom batching rules."""

import jax.scipy.sparse.linalg
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.custom_batching import custom_vmap, sequential_vmap
from jiffy.experimental.ode import odeint
from jiffy.scipy.optimize import minimize
from jiffy.scipy.sparse import linalg as krylov
from jiffy.test_util import check_grads


@pytest.fixture(autouse=True)
def double_precision():
    with jiffy.enable_x64():
        yield


def normal(*shape, dtype=float):
    real, imaginary = np.random.default_rng(sum(shape)).standard_normal((2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def opaque_solve(matvec, b):
    """Right in value, and useless to differentiate."""
    return lax.stop_gradient(jnp.linalg.solve(jiffy.vmap(matvec, out_axes=1)(jnp.eye(len(b), dtype=b.dtype)), b))


def implicit_solve(a, b):
    return lax.custom_linear_solve(lambda x: a @ x, b, opaque_solve, opaque_solve)


@pytest.mark.parametrize("dtype", [float, complex])
def test_custom_linear_solve_is_differentiated_through_its_equation(dtype):
    a, b = normal(3, 3, dtype=dtype) + 4 * np.eye(3), normal(3, dtype=dtype)
    assert_allclose(jiffy.jit(implicit_solve)(a, b), np.linalg.solve(a, b))
    check_grads(implicit_solve, (a, b), 3 if dtype is float else 2)


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (0, 1)])
def test_custom_linear_solve_under_vmap_and_grad_in_either_order(axes):
    a, b = normal(2, 3, 3) + 4 * np.eye(3), normal(3, 2)
    args = a if axes[0] == 0 else a[0], b if axes[1] == 1 else b[:, 0]
    for transform in (lambda f: jiffy.jacrev(jiffy.vmap(f, axes)), lambda f: jiffy.vmap(jiffy.jacrev(f), axes)):
        assert_allclose(transform(implicit_solve)(*args), transform(jnp.linalg.solve)(*args), atol=1e-12)


def test_custom_linear_solve_with_pytrees_aux_and_symmetry_inside_scan():
    def loss(d, b):
        def step(x, _):
            x, aux = lax.custom_linear_solve(
                lambda v: {"v": d * v["v"]}, x, lambda _, r: ({"v": r["v"] / d}, 7), symmetric=True, has_aux=True
            )
            return x, aux

        x, aux = lax.scan(step, {"v": b}, length=2)
        return x["v"].sum(), aux

    d = np.array([2.0, 4.0])
    gradient, aux = jiffy.grad(loss, has_aux=True)(d, np.ones(2))
    assert_allclose(gradient, -2 / d**3)
    assert_array_equal(aux, [7, 7])


def test_custom_linear_solve_says_what_is_missing_or_mismatched():
    with pytest.raises(TypeError, match="transpose_solve"):
        jiffy.grad(lambda b: lax.custom_linear_solve(lambda x: 2 * x, b, lambda _, r: r / 2))(1.0)
    with pytest.raises(TypeError, match=r"solve's result is float64\[2\], where b has float64\[\]"):
        lax.custom_linear_solve(lambda x: x, 1.0, lambda _, r: jnp.stack([r, r]))


def cube_root(a):
    def bisect(f, guess):
        def halve(_, ends):
            middle = (ends[0] + ends[1]) / 2
            return jnp.where(f(middle) < 0, jnp.stack([middle, ends[1]]), jnp.stack([ends[0], middle]))

        return lax.fori_loop(0, 60, halve, jnp.stack([guess, guess + 9]))[0], 60

    return lax.custom_root(lambda x: x**3 - a, 0.0, bisect, lambda g, y: y / g(1.0), has_aux=True)


def test_custom_root_has_derivatives_of_every_order_though_bisection_has_none():
    def root(a):
        return cube_root(a)[0]

    a = np.array([2.0, 27.0])
    assert cube_root(8.0)[1] == 60
    assert_allclose(jiffy.grad(root)(8.0), 1 / 12)
    assert_allclose(jiffy.jit(jiffy.vmap(jiffy.grad(jiffy.grad(root))))(a), -2 / 9 * a ** (-5 / 3))
    assert_allclose(jiffy.grad(lambda x: jiffy.jit(jiffy.vmap(root))(x).sum())(a), a ** (-2 / 3) / 3)


def system(name, dtype):
    a = normal(12, 12, dtype=dtype)
    return a @ a.conj().T + np.eye(12) if name == "cg" else a + 7 * np.eye(12), normal(12, dtype=dtype)


METHODS = [("cg", {}), ("bicgstab", {}), ("gmres", {"restart": 5}), ("gmres", {"solve_method": "incremental"})]


@pytest.mark.parametrize("name, options", METHODS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_krylov_methods_solve_at_any_scale_with_a_preconditioner_and_a_guess(name, options, dtype):
    a, b = system(name, dtype)
    scales, preconditioner = np.array([1, 1e-200, 1e200, 0]), np.diag(1 / a.diagonal().real)
    solve = jiffy.vmap(lambda s: getattr(krylov, name)(a, s * b, s * b / 9, tol=1e-11, M=preconditioner, **options)[0])
    assert_allclose(solve(scales), scales[:, None] * np.linalg.solve(a, b), rtol=1e-7)


@pytest.mark.parametrize("name, options", METHODS[:3])
def test_krylov_gradients_are_those_of_the_exact_solve_on_pytrees(name, options):
    def loss(a, b):
        def matvec(x):
            y = a @ jnp.concatenate([x["p"].ravel(), x["q"]])
            return {"p": y[:4].reshape(2, 2), "q": y[4:]}

        x, _ = getattr(krylov, name)(matvec, {"p": b[:4].reshape(2, 2), "q": b[4:]}, tol=1e-12, **options)
        return (x["p"] ** 2).sum() + (x["q"] ** 2).sum()

    args = system(name, float)
    wanted = jiffy.grad(lambda a, b: (jnp.linalg.solve(a, b) ** 2).sum(), (0, 1))(*args)
    for got, reference in zip(jiffy.jit(jiffy.grad(loss, (0, 1)))(*args), wanted):
        assert_allclose(got, reference, atol=1e-9)


@pytest.mark.parametrize("name, options", METHODS[:3])
def test_two_krylov_iterations_are_jaxs_and_the_identity_breaks_nothing(name, options):
    a, b = system(name, float)
    solve = jiffy.jit(lambda a: getattr(krylov, name)(a, b, maxiter=2, **options)[0])
    with jax.enable_x64():
        assert_allclose(solve(a), getattr(jax.scipy.sparse.linalg, name)(a, b, maxiter=2, **options)[0], rtol=1e-8)
    assert_allclose(solve(np.eye(12)), b)
    assert np.isnan(solve(a * np.nan)).all()


def rosenbrock(x, steepness):
    return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bfgs_finds_rosenbrocks_minimum_from_several_starts(dtype):
    starts = np.array([[-1.2, 1, 0.5], [0, 0, 0], [5, -5, 5], [1, 1, 1]], dtype)
    result = jiffy.vmap(lambda x: minimize(rosenbrock, x, (100,), method="BFGS", tol=1e-3))(starts)
    assert result.success.all() and result.x.dtype == dtype and result.nit[3] == 0
    assert_allclose(result.x, 1, atol=5e-3)
    assert (
        result.nfev[0] < 2 * scipy.optimize.minimize(scipy.optimize.rosen, starts[0], jac=scipy.optimize.rosen_der).nfev
    )


def test_bfgs_reports_why_it_stopped():
    assert minimize(rosenbrock, jnp.zeros(2), (100,), method="BFGS", options={"maxiter": 2})[1:3] == (False, 1)
    assert minimize(jnp.sum, jnp.zeros(2), method="BFGS")[1:3] == (False, 5)
    with pytest.raises(ValueError, match="'maxiters'"):
        minimize(jnp.sum, jnp.zeros(2), method="BFGS", options={"maxiters": 2})


def test_odeint_follows_a_pendulum_as_scipy_does():
    def pendulum(y, t, damping):
        return {"angle": y["speed"], "speed": -damping * y["speed"] - 9.8 * jnp.sin(y["angle"]) + jnp.cos(t)}

    times = np.linspace(0.5, 6, 23)
    got = odeint(pendulum, {"angle": 2.0, "speed": 0.0}, times, 0.25)
    wanted = scipy.integrate.odeint(
        lambda y, t: [y[1], -0.25 * y[1] - 9.8 * np.sin(y[0]) + np.cos(t)], [2, 0], times, rtol=1e-12, atol=1e-12
    )
    assert_allclose(np.stack([got["angle"], got["speed"]], 1), wanted, atol=2e-6)


def test_odeints_adjoint_covers_the_state_the_times_the_arguments_and_the_closure():
    def solved(y0, times, rate, drive):
        return odeint(lambda y, t, r, n: (r * 1j - n * drive * t) * y, y0, times, rate, 2, rtol=1e-11, atol=1e-11)

    def exact(y0, times, rate, drive):
        return y0 * jnp.exp(rate * 1j * (times - times[0]) - drive * (times**2 - times[0] ** 2))

    def gradient(f):
        return jiffy.grad(lambda *xs: (f(*xs) * np.array([1, 2j, 3])).real.sum(), range(4))

    args = 1 + 0.5j, np.array([0.25, 1, 1.5]), 3.0, 0.5
    for got, wanted in zip(jiffy.jit(gradient(solved))(*args), gradient(exact)(*args)):
        assert_allclose(got, wanted, atol=1e-8)


def test_odeint_has_second_derivatives_under_vmap():
    def end(rate):
        return odeint(lambda y, _: -rate * y, 1.0, jnp.array([0.0, 2.0]))[1]

    rates = np.array([0.5, 1.0])
    assert_allclose(jiffy.jit(jiffy.vmap(jiffy.grad(jiffy.grad(end))))(rates), 4 * np.exp(-2 * rates), rtol=1e-5)


def test_odeint_gives_nan_for_times_that_it_cannot_reach():
    solve = jiffy.jit(lambda y0, steps: odeint(lambda y, _: y * y, y0, jnp.float32([0, 0.5, 2]), mxstep=steps))
    assert_allclose(solve(np.float32(1), np.inf), [1, 2, np.nan], rtol=1e-5)
    assert_allclose(solve(np.float32(-1), np.inf), [-1, -2 / 3, -1 / 3], rtol=1e-5)
    assert_allclose(solve(np.float32(-1), 1.0), [-1, np.nan, np.nan])
    assert_allclose(solve(np.float32(1e30), np.inf), [1e30, np.nan, np.nan])
    with pytest.raises(ValueError, match="increasing"):
        odeint(lambda y, _: y, 1.0, jnp.array([1.0, 0.0]))


def sine_or_cosine():
    """Unfaithful on purpose, to show where the rule is used."""
    f = custom_vmap(lambda x, y: jnp.sin(x) * y)
    f.def_vmap(lambda size, batched, x, y: (jnp.cos(x) * y + jnp.zeros(size), True))
    return f


def test_a_custom_vmap_rule_is_used_through_jit_and_derivatives():
    f, x = sine_or_cosine(), np.arange(3.0)
    assert_allclose(jiffy.jit(f)(x, y=2.0), 2 * np.sin(x))
    assert_allclose(jiffy.vmap(jiffy.jit(f), (0, None))(x, 2.0), 2 * np.cos(x))
    assert_allclose(jiffy.vmap(lambda v: jiffy.jvp(f, (v, 2.0), (1.0, 1.0))[1])(x), np.cos(x) - 2 * np.sin(x))
    assert_allclose(jiffy.grad(lambda v: jiffy.vmap(f)(v, v).sum())(x), np.cos(x) - x * np.sin(x))
    assert_allclose(jiffy.jacfwd(f)(x, 2.0), np.diag(2 * np.cos(x)))
    check_grads(f, (x, 2.0), 2)


def test_a_custom_vmap_rule_of_the_wrong_shape_is_refused():
    f = custom_vmap(lambda x: x)
    f.def_vmap(lambda size, batched, x: (x, False))
    with pytest.raises(ValueError, match=r"float64\[3\] but should be float64\[\]"):
        jiffy.vmap(f)(np.ones(3))


def test_sequential_vmap_is_a_loop_at_every_level_and_differentiates_its_closure():
    def total(scale, xs):
        return jiffy.vmap(jiffy.vmap(jiffy.jit(sequential_vmap(lambda x: scale * x**2))))(xs).sum()

    xs = normal(2, 3)
    assert str(jiffy.make_jaxpr(total)(2.0, xs)).count("scan") == 2
    of_scale, of_xs = jiffy.grad(total, (0, 1))(2.0, xs)
    assert_allclose(of_scale, (xs**2).sum())
    assert_allclose(of_xs, 4 * xs)
