"""Pallas kernels on a mesh."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.experimental import pallas as pl
from numpy.testing import assert_array_equal

X = np.arange(120, dtype=np.float32).reshape(20, 6)


def scaled(x, w, offset=lambda: 0):
    def kernel(x_ref, w_ref, o_ref):
        o_ref[...] = x_ref[...] * w_ref[...]
        pl.when(pl.program_id(0) == 0)(lambda: o_ref.set(o_ref[...] + offset()))

    rows = pl.BlockSpec((2, 6), lambda i: (i, 0))
    out = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, out, grid=pl.cdiv(len(x), 2), in_specs=[rows, pl.BlockSpec()], out_specs=rows)(x, w)


@pytest.mark.parametrize("check_vma", [False, True])
@pytest.mark.parametrize("knows_its_device", [False, True])
def test_in_shard_map(check_vma, knows_its_device):
    def local(x, w):
        return scaled(x, w, lambda: jax.lax.axis_index("i") if knows_its_device else 0)

    mesh = jax.sharding.Mesh(np.array(jax.devices()), "i")
    mapped = jax.shard_map(local, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"), check_vma=check_vma)
    row = np.arange(20)[:, None]
    for function in (mapped, jax.jit(mapped)):
        assert_array_equal(function(X, X[1]), X * X[1] + knows_its_device * (row // 5) * (row % 5 < 2))


def test_on_a_sharded_array():
    x = jax.device_put(X, jax.NamedSharding(jax.make_mesh((4,), ("i",)), P("i")))
    assert_array_equal(scaled(x, jnp.asarray(X[1])), X * X[1])
