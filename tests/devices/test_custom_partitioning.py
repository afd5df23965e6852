from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning


@partial(custom_partitioning, static_argnums=(2,))
def product(x, y, transposed):
    return (x @ y).T if transposed else x @ y


def partition(transposed, mesh, arg_shapes, result_shape):
    def on_shards(x, y):
        return jax.lax.psum(product.fun(x, y, transposed), "i")

    return mesh, on_shards, jax.NamedSharding(mesh, jax.P()), tuple(shape.sharding for shape in arg_shapes)


operands = ArrayMapping("m", "k"), ArrayMapping("k", "n")
product.def_partition(partition, sharding_rule=SdyShardingRule(operands, (ArrayMapping("n", "m"),)))


@pytest.mark.parametrize("devices", [1, 4])
def test_the_result_is_that_of_the_function_however_the_operands_are_split(devices):
    mesh = jax.sharding.Mesh(jax.devices()[:devices], ("i",))
    x, y = np.arange(16.0).reshape(2, 8), np.arange(24.0).reshape(8, 3)
    shardings = jax.NamedSharding(mesh, jax.P(None, "i")), jax.NamedSharding(mesh, jax.P("i"))
    found = jax.jit(lambda x, y: jnp.negative(product(x, y, transposed=True)), in_shardings=shardings)(x, y)
    np.testing.assert_array_equal(found, -(x @ y).T)
    assert found.devices() == set(mesh.devices.flat)
