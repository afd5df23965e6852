"""Exported functions on a mesh."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import serialize_executable
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose

X = np.arange(32, dtype="f").reshape(8, 4)


def mesh_of(name, kind=AxisType.Auto, size=4):
    return jax.make_mesh((size,), (name,), axis_types=(kind,))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_map_over_devices_runs_on_another_mesh_or_on_one_device(kind):
    mesh, other = mesh_of("x", kind), mesh_of("y")
    body = jax.shard_map(lambda x: jnp.sin(x) * lax.psum(x, "x"), mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    function, x = jax.jit(body), jax.device_put(X, NamedSharding(mesh, P("x")))
    loaded = export.deserialize(export.export(function)(x).serialize(vjp_order=1))
    (sharding,) = loaded.in_shardings_jax(other)
    assert loaded.nr_devices == 4 and sharding.spec[0] == "y"
    result = loaded.call(jax.device_put(X, sharding))
    assert result.sharding.is_equivalent_to(sharding, 2)
    for found in (result, loaded.call(X)):
        assert_allclose(found, function(x), rtol=1e-5)
    assert_allclose(jax.grad(lambda x: loaded.call(x).sum())(X), jax.grad(lambda x: body(x).sum())(x), atol=1e-4)
    with pytest.raises(ValueError, match="exported for a mesh"):
        loaded.out_shardings_jax(mesh_of("x", size=2))


def test_a_compiled_function_keeps_its_shardings():
    rows, columns = (NamedSharding(mesh_of("x"), spec) for spec in (P("x"), P(None, "x")))
    compiled = jax.jit(jnp.negative, in_shardings=rows, out_shardings=columns).lower(X).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    result = loaded(jax.device_put(X, rows))
    assert result.sharding.is_equivalent_to(columns, 2) and result.tolist() == (-X).tolist()
