"""Operations that take another route once their operands are large give the same results on it."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from test_structure import Built, f32

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

ROWS = {
    "distinct": lambda rng, n: rng.normal(size=(3, n)).astype("f4"),
    "tied": lambda rng, n: rng.integers(-9, 9, (3, n)).astype("i4"),
    "a few ties": lambda rng, n: rng.integers(0, n // 3, (3, n)).astype("u4"),
    "rising": lambda rng, n: np.arange(3.0 * n, dtype="f4").reshape(3, n),
    "all lowest": lambda rng, n: np.zeros((3, n), "u4"),
    "a late NaN": lambda rng, n: np.append(rng.normal(size=(3, n - 1)), [[np.nan]] * 3, 1).astype("f4"),
    "zeros of both signs": lambda rng, n: rng.choice([0.0, -0.0, -1.0], (3, n)).astype("f4"),
}


@pytest.mark.parametrize("k, length", [(2, 257), (7, 5003), (16, 2049), (40, 9001)])
@pytest.mark.parametrize("name", ROWS)
def test_the_largest_of_a_long_row_come_in_order_with_the_first_of_equals_first(name, k, length):
    x = ROWS[name](np.random.default_rng(0), length)
    expected = np.argsort(-np.nan_to_num(x.astype(float), nan=np.inf), kind="stable")[:, :k]
    for run in (lax.top_k, jiffy.jit(lax.top_k, static_argnums=1)):
        values, places = run(x, k)
        np.testing.assert_array_equal(places, expected)
        np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("left_side, transpose_a", [(True, False), (True, True), (False, True)])
def test_a_triangular_solve_of_many_sides_is_cut_for_threads(left_side, transpose_a):
    rng = np.random.default_rng(0)
    a, b = np.tril(rng.normal(size=(60, 60)) + 20 * np.eye(60)).astype("f4"), rng.normal(size=(60, 701)).astype("f4")

    def solve(a, b):
        return lax.linalg.triangular_solve(a, b, left_side=left_side, lower=True, transpose_a=transpose_a)

    found = jiffy.jit(solve)(a, b if left_side else b.T)
    expected = scipy.linalg.solve_triangular(a, b, lower=True, trans=int(transpose_a == left_side))
    np.testing.assert_allclose(found if left_side else found.T, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", "fF")
@pytest.mark.parametrize("left, right", [(False, False), (True, False), (True, True)])
def test_compiled_eig_of_a_stack_is_eager_eig(dtype, left, right):
    parts = np.random.default_rng(0).normal(size=(2, 30, 7, 7))
    x = (parts[0] + 1j * parts[1] if dtype == "F" else parts[0]).astype(dtype)
    x[3, 0, 0] = np.nan

    def eig(x):
        return lax.linalg.eig(x, compute_left_eigenvectors=left, compute_right_eigenvectors=right)

    assert "call i32 @jiffy_call_host" not in Built(eig, x).text
    for compiled, eager in zip(jiffy.jit(eig)(x), eig(x)):
        np.testing.assert_allclose(compiled, eager, atol=1e-4)


@pytest.mark.parametrize("terms", [16, 17, 33, 40])
def test_a_long_polynomial_takes_several_terms_at_a_step(terms):
    p, x = np.random.default_rng(0).normal(size=terms).astype("f4"), np.linspace(-1, 1, 9, dtype="f4")
    np.testing.assert_allclose(jiffy.jit(jnp.polyval)(p, x), np.polyval(p.astype(float), x), atol=1e-5)
    assert [step.trips for step in Built(jnp.polyval, p, x).steps if hasattr(step, "trips")] == [2] * (terms > 32)


def test_sine_and_cosine_integrals_have_no_loop():
    x = np.concatenate([np.linspace(3.9, 30, 500), np.geomspace(30, 1e12, 50)])
    with jiffy.enable_x64():
        assert not Built(jiffy.scipy.special.sici, x).in_loops
        (si, ci), expected = jiffy.jit(jiffy.scipy.special.sici)(x), scipy.special.sici(x)
    np.testing.assert_allclose([si, np.asarray(ci) * x], [expected[0], expected[1] * x], 0, 5e-15)


def test_a_left_operand_made_from_nothing_is_made_once():
    assert Built(lambda x: jnp.eye(600) @ x, f32(600, 500)).temporary_bytes >= 4 * 600 * 600
