"""Single-program, multiple-device code on four CPU devices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

A = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)


def grid():
    return Mesh(np.array(jax.devices()).reshape(2, 2), ("rows", "columns"))


def test_pmap_collectives():
    @partial(jax.pmap, axis_name="i")
    def exchange(x):
        ring = [(k, (k + 1) % 4) for k in range(4)]
        return lax.psum(x, "i"), lax.ppermute(x, "i", ring), lax.all_to_all(x, "i", 0, 0), lax.axis_index("i")

    x = A[:4, :4]
    total, passed, swapped, index = exchange(x)
    assert_allclose(total, np.tile(x.sum(0), (4, 1)), rtol=1e-5)
    assert_array_equal(passed, np.roll(x, 1, 0))
    assert_array_equal(swapped, x.T)
    assert index.tolist() == [0, 1, 2, 3]


def test_data_parallel_gradient_equals_the_whole_batch_gradient():
    slope = jax.grad(lambda w, x: jnp.mean(jnp.tanh(x @ w) ** 2))
    shared = jax.pmap(lambda w, x: lax.pmean(slope(w, x), "i"), "i", in_axes=(None, 0))(A[0], A.reshape(4, 2, 8))
    assert_allclose(shared[3], slope(A[0], A), rtol=1e-4, atol=1e-6)


def test_shard_map_matrix_product_and_its_gradient():
    @partial(jax.shard_map, mesh=grid(), in_specs=(P("rows", "columns"), P("columns")), out_specs=P("rows"))
    def product(a, b):
        return lax.psum(a @ b, "columns")

    assert_allclose(jax.jit(product)(A, A.T), A @ A.T, atol=1e-5)
    assert_allclose(jax.grad(lambda b: jnp.sum(product(A, b) ** 2))(A.T), 2 * A.T @ A @ A.T, atol=1e-3)


def test_the_gradient_of_a_replicated_value_is_summed_in_shard_map_and_not_in_pmap():
    slope = jax.grad(lambda w, x: jnp.sum(w * x))
    w, x = jnp.ones(1), jnp.arange(1.0, 5.0)
    line = Mesh(np.array(jax.devices()), ("i",))
    mapped = partial(jax.shard_map, slope, mesh=line, in_specs=(P(), P("i")), out_specs=P("i"))
    assert mapped()(w, x).tolist() == [10, 10, 10, 10]
    assert mapped(check_vma=False)(w, x).tolist() == [1, 2, 3, 4]
    assert jax.pmap(slope, in_axes=(None, 0))(w, x).ravel().tolist() == [1, 2, 3, 4]


def test_jit_takes_and_returns_sharded_arrays():
    by_rows = NamedSharding(grid(), P("rows", None))
    x = jax.device_put(A, NamedSharding(grid(), P("rows", "columns")))
    assert [shard.data.shape for shard in x.addressable_shards] == [(4, 4)] * 4
    y = jax.jit(lambda x: jnp.sin(x) @ x.T, out_shardings=by_rows)(x)
    assert y.sharding == by_rows
    assert_allclose(y, np.sin(A) @ A.T, atol=1e-5)
