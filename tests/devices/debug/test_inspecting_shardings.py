"""What arrays and debugging functions say about shardings is true, or they refuse to say it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format

rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))
x = jax.device_put(jnp.arange(4.0), rows)


def test_inspecting_gives_the_sharding_of_a_known_array_and_refuses_a_traced_one():
    seen = []

    def total(v):
        jax.debug.inspect_array_sharding(v, callback=seen.append)
        return v.sum()

    total(x), jax.grad(total)(x)
    assert seen == [rows, rows]
    with pytest.raises(NotImplementedError, match="no sharding yet"):
        jax.jit(total)(x)


@pytest.mark.parametrize("show", [jax.debug.print, jax.debug.log])
def test_a_partitioned_callback_needs_a_map(show):
    with pytest.raises(NotImplementedError, match="partitioned"):
        jax.jit(lambda v: show("{}", v, partitioned=True))(x)
    seen = []
    jax.pmap(lambda v: jax.debug.callback(seen.append, v, partitioned=True), "d")(x)
    assert sorted(map(float, seen)) == [0, 1, 2, 3]


def test_a_format_places_as_its_sharding_does():
    assert jax.device_put(np.ones(4), x.format).sharding == rows
    assert jax.jit(jnp.sin, out_shardings=Format(None, rows))(np.ones(4)).sharding == rows


def test_a_mesh_of_one_device_among_several():
    last = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[-1:], "d"), jax.P("d"))
    y = jax.device_put(x, last)
    assert y.sharding == last and y.device is (y + 1).device is jax.devices()[-1]


def test_a_struct_like_an_array_has_its_sharding():
    assert jax.ShapeDtypeStruct.like(x) == jax.ShapeDtypeStruct((4,), "float32", sharding=rows)
