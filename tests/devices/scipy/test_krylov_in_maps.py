"""Krylov solvers inside a map: one system if the operator mixes the pieces, and otherwise one for each member."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.scipy.sparse import linalg
from numpy.testing import assert_allclose

LINE = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("d",))
GRID = jax.sharding.Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("d", "e"))
RNG = np.random.default_rng(0)
ROWS, B = RNG.normal(size=(8, 8)).astype("float32"), RNG.normal(size=8).astype("float32")
A = ROWS.T @ ROWS + 4 * np.eye(8, dtype="float32")
SOLUTION = np.linalg.solve(A, B)
each_method = pytest.mark.parametrize("method", [linalg.cg, linalg.bicgstab, linalg.gmres])
close = partial(assert_allclose, rtol=1e-3, atol=1e-5)


def by_rows(method, a, b, **options):
    return method(lambda v: a @ lax.all_gather(v, "d", tiled=True), b, **options)[0]


def test_cg_inside_a_map_takes_the_steps_of_the_whole_system():
    A, b = jnp.diag(jnp.arange(1.0, 5)) + 1, jnp.array([1.0, 0, 3, -1])
    solve = partial(by_rows, linalg.cg, maxiter=4)
    found = jax.shard_map(solve, mesh=LINE, in_specs=P("d"), out_specs=P("d"), check_vma=False)(A, b)
    assert_allclose(found, np.linalg.solve(A, b), rtol=1e-3)


@each_method
def test_a_system_cut_by_rows_and_its_gradient(method):
    solve = jax.shard_map(partial(by_rows, method), mesh=LINE, in_specs=P("d"), out_specs=P("d"))
    close(solve(A, B), SOLUTION)
    found = jax.jit(jax.grad(lambda a, b: (solve(a, b) ** 2).sum(), (0, 1)))(A, B)
    for got, wanted in zip(found, jax.grad(lambda a, b: (jnp.linalg.solve(a, b) ** 2).sum(), (0, 1))(A, B)):
        close(got, wanted)


@pytest.mark.parametrize("transform", [jax.pmap, jax.vmap])
def test_pmap_and_vmap_with_a_piece_of_b_that_is_zero(transform):
    b = B * (np.arange(8) < 4)
    found = transform(partial(by_rows, linalg.cg), axis_name="d")(A.reshape(2, 4, 8), b.reshape(2, 4))
    close(found.ravel(), np.linalg.solve(A, b))


def test_an_operator_that_exchanges_halos_inside_a_jitted_function():
    @jax.jit
    def stencil(v):
        before, after = lax.ppermute(v[-1:], "d", [(0, 1)]), lax.ppermute(v[:1], "d", [(1, 0)])
        return 3 * v - jnp.concatenate([before, v[:-1]]) - jnp.concatenate([v[1:], after])

    found = jax.shard_map(lambda b: linalg.cg(stencil, b, maxiter=8)[0], mesh=LINE, in_specs=P("d"), out_specs=P("d"))(
        B
    )
    close(found, np.linalg.solve(3 * np.eye(8) - np.eye(8, k=1) - np.eye(8, k=-1), B))


@pytest.mark.parametrize("checked", [True, False])
def test_a_replicated_vector_with_an_operator_summed_over_the_data(checked):
    def solve(rows, b):
        return linalg.cg(lambda v: lax.psum(rows.T @ (rows @ v), "d") + 4 * v, b)[0]

    mapped = jax.shard_map(solve, mesh=LINE, in_specs=(P("d"), P()), out_specs=P(), check_vma=checked)
    close(mapped(ROWS, B), SOLUTION)
    close(jax.grad(lambda b: mapped(ROWS, b) @ B)(B), SOLUTION)


def test_a_replicated_leaf_counts_once_beside_one_that_is_cut():
    def solve(rows, border, b, last):
        def matvec(x):
            whole = jnp.concatenate([lax.all_gather(x[0], "d", tiled=True), x[1]])
            return rows @ whole, lax.psum(border.T @ x[0], "d") + A[6:, 6:] @ x[1]

        return linalg.cg(matvec, (b, last), maxiter=3)[0]

    mapped = jax.shard_map(solve, mesh=LINE, in_specs=(P("d"), P("d"), P("d"), P()), out_specs=(P("d"), P()))
    close(jnp.concatenate(mapped(A[:6], A[:6, 6:], B[:6], B[6:])), linalg.cg(A, B, maxiter=3)[0])


@each_method
def test_each_device_has_its_own_system_if_only_coefficients_are_exchanged(method):
    def solve(rows, b):
        @jax.jit
        def matvec(v):
            return lax.all_gather(rows, "d", tiled=True) @ v * (1 + lax.axis_index("d"))

        return method(matvec, b)[0]

    found = jax.shard_map(solve, mesh=LINE, in_specs=P("d"), out_specs=P("d"))(A, np.concatenate([B, 1e-12 * B]))
    close(found.reshape(2, 8) * np.array([[1], [2e12]]), [SOLUTION] * 2)


def test_one_system_along_one_mesh_axis_and_several_along_another():
    def solve(a, b):
        return jax.vmap(partial(by_rows, linalg.cg, a))(b)

    sizes = np.array([[1], [1e-12], [1e9], [3]])
    found = jax.shard_map(solve, mesh=GRID, in_specs=(P("d"), P("e", "d")), out_specs=P("e", "d"))(A, sizes * B)
    close(found / sizes, [SOLUTION] * 4)
