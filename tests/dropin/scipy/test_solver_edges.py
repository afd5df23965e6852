"""Linear solvers, roots, minimisers and differential equations, called in the less usual ways."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy.optimize import minimize
from jax.test_util import check_grads

close = np.testing.assert_allclose
A = np.float32([[3, 1], [1, 2]])
b = np.float32([1, -2])
each_krylov = pytest.mark.parametrize("name", ["cg", "bicgstab", "gmres"])


@pytest.mark.parametrize("structure", ["pos", "sym", "her"])
def test_gradient_of_a_symmetric_solve_equals_that_of_a_general_one(structure):
    general = jax.grad(lambda m: jnp.linalg.solve(m, b)[0])(A)
    close(jax.grad(lambda m: jsp.linalg.solve(m, b, assume_a=structure)[0])(A), general, atol=1e-5)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("structure", ["pos", "sym", "her"])
def test_second_derivatives_of_a_stack_of_complex_symmetric_solves_are_general(structure, lower):
    imaginary = np.float32([[0, 1], [1 if structure == "sym" else -1, 0]])

    def hessian(**options):
        def total(change):
            stack = lax.complex(jnp.stack([A, 2 * A]) + change, np.stack([imaginary] * 2))
            return (jsp.linalg.solve(stack, b + 1j, **options) ** 2).imag.sum()

        return jax.hessian(total)(jnp.zeros((2, 2, 2)))

    close(hessian(assume_a=structure, lower=lower), hessian(), atol=1e-4)


@pytest.mark.parametrize("structure", ["pos", "sym", "her"])
def test_gradient_of_a_solve_that_is_given_one_triangle_lies_in_it(structure):
    expected = jax.grad(lambda m: jnp.linalg.solve(jnp.triu(m) + jnp.triu(m, 1).T, b)[0])(A)
    for unread in (0, np.nan):
        given = jnp.asarray(A).at[1, 0].set(unread)
        close(jax.grad(lambda m: jsp.linalg.solve(m, b, assume_a=structure)[0])(given), expected, atol=1e-5)


@pytest.mark.parametrize("has_transpose", [False, True])
def test_second_derivatives_of_a_symmetric_custom_linear_solve(has_transpose):
    def by_jacobian(matvec, b):
        return lax.stop_gradient(jnp.linalg.solve(jax.jacfwd(matvec)(b), b))

    def solve(a, b):
        return lax.custom_linear_solve(lambda x: a @ x, b, by_jacobian, by_jacobian if has_transpose else None, True)

    with jax.enable_x64():
        check_grads(solve, (A.astype(float), b.astype(float)), 2)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: lax.custom_root(lambda x: (x, x), 0.0, lambda f, x: x, lambda f, x: x), id="root tree"),
        pytest.param(lambda: lax.custom_root(lambda x: x, 0.0, lambda f, x: [x], lambda f, x: x), id="root solver"),
        pytest.param(lambda: lax.custom_linear_solve(lambda x: [x], 1.0, lambda f, x: x), id="matvec tree"),
        pytest.param(lambda: lax.custom_linear_solve(lambda x: x * b, 1.0, lambda f, x: x), id="matvec shape"),
        pytest.param(lambda: lax.custom_linear_solve(lambda x: x, 1.0, lambda f, x: [x]), id="linear solver"),
        pytest.param(lambda: lax.custom_linear_solve(jnp.copy, 1.0, lambda f, x: x, lambda f, x: [x]), id="transpose"),
    ],
)
def test_a_function_of_the_wrong_tree_is_refused(call, wrap):
    with pytest.raises((TypeError, ValueError)):
        wrap(call)()


def test_solvers_written_with_numpy_work_eagerly():
    forward, backward = (lambda _, r, a=a: np.linalg.solve(a, np.asarray(r)) for a in (A, A.T))
    close(lax.custom_linear_solve(lambda x: A @ np.asarray(x), b, forward, backward), [0.8, -1.4], rtol=1e-6)


@each_krylov
def test_a_krylov_solution_is_as_weak_as_b(name):
    solve = getattr(jsp.sparse.linalg, name)
    weak, strong = solve(lambda x: x, (1.0, jnp.float32(1)))[0]
    assert weak.weak_type and not strong.weak_type
    assert not solve(A, jnp.full(2, 1.0))[0].weak_type


def test_bfgs_on_a_steep_bowl():
    result = minimize(lambda x: jnp.mean((1e4 * x) ** 2), jnp.ones(2), method="BFGS")
    close(result.x, 0, atol=1e-4)


@pytest.mark.parametrize("size", [2, 6])
def test_bfgs_on_bowls_of_any_steepness(size):
    def lowest(steepness, skew, start):
        scales = steepness * skew ** jnp.linspace(0, -1, size)
        return minimize(lambda x: jnp.mean((scales * x) ** 2), start * jnp.cos(jnp.arange(size)), method="BFGS").x

    grid = np.meshgrid([1e2, 1e3, 1e4, 1e5, 1e7, 1e10, 1e14], [1.0, 3, 100], [1.0, 0.01, 300])
    close(jax.vmap(lowest)(*map(np.ravel, grid)), 0, atol=1e-4)


def test_odeint_takes_a_list_of_rates_for_an_array_state():
    path = odeint(lambda y, t: [y[1], -y[0]], jnp.array([1.0, 0.0]), jnp.array([0.0, 1.0]))
    close(path[1], [np.cos(1), -np.sin(1)], rtol=1e-4)


def test_odeint_takes_an_array_of_rates_for_a_list_state_and_differentiates_it():
    def position(rate):
        return odeint(lambda y, t: jnp.array([y[1], -rate * y[0]]), [1.0, 0.0], jnp.array([0.0, 1.0]))[0][1]

    close(jax.value_and_grad(position)(1.0), [np.cos(1), -np.sin(1) / 2], rtol=1e-4)


def test_odeint_refuses_the_wrong_number_of_rates():
    with pytest.raises(TypeError, match="like its state"):
        odeint(lambda y, t: [1.0, 2.0, 3.0], jnp.ones(2), jnp.array([0.0, 1.0]))


def test_check_grads_accepts_an_exact_bfloat16_derivative():
    for seed in range(6):
        x = np.random.RandomState(seed).normal(0, 3, 16).astype(jnp.bfloat16)
        check_grads(jnp.flip, (x,), 1, eps=1.0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_check_grads_refuses_a_wrong_narrow_derivative(dtype):
    doubled = jax.custom_jvp(lambda x: 2 * x)
    doubled.defjvp(lambda xs, ts: (2 * xs[0], 3 * ts[0]))
    with pytest.raises(AssertionError):
        check_grads(doubled, (jnp.ones((), dtype),), 1, eps=1.0)
