"""What arrays and debugging functions say about shardings is true, or they refuse to say it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format

rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))
x = jax.device_put(jnp.arange(4.0), rows)


def test_inspecting_gives_the_sharding_of_a_known_array():
    seen = []

    def total(v):
        jax.debug.inspect_array_sharding(v, callback=seen.append)
        return v.sum()

    total(x), jax.grad(total)(x)
    assert seen == [rows, rows]


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_inspecting_follows_shardings_through_a_compiled_program_once_for_each_layout(kind):
    mesh, seen = jax.make_mesh((2, 2), ("a", "b"), (kind, kind)), []

    def look(v):
        jax.debug.inspect_array_sharding(v, callback=lambda sharding: seen.append(sharding.shard_shape(v.shape)))
        return v

    @jax.jit
    def f(v):
        turned = jax.lax.fori_loop(0, 3, lambda _, c: look(jnp.sin(c)), v.T)
        return jax.grad(lambda u: look(u.sum(0)).sum())(turned)

    grid = np.ones((4, 8), np.float32)
    for _ in range(3):
        f(jax.device_put(grid, jax.NamedSharding(mesh, jax.P("a", "b"))))
    assert seen == [(4, 2), (2,)]
    f(jax.device_put(grid, jax.NamedSharding(mesh, jax.P(None, "a")))), f(grid)
    assert seen[2:] == [(4, 4), (4,), (8, 4), (4,)]


def test_a_new_array_is_whole_on_each_device_of_the_current_mesh():
    with jax.set_mesh(mesh := jax.make_mesh((2, 2), ("a", "b"))):
        for y in (jnp.ones((2, 3)), jax.jit(lambda: jnp.ones((2, 3)))()):
            assert y.sharding == jax.NamedSharding(mesh, jax.P(None, None)) and y.is_fully_replicated
            assert [(s.device, s.data.device, s.data.shape) for s in y.addressable_shards] == [
                (device, device, (2, 3)) for device in mesh.devices.flat
            ]
        assert jax.device_put(y, jax.devices()[1]).sharding == jax.sharding.SingleDeviceSharding(jax.devices()[1])


def test_arrays_made_like_a_stand_in_have_its_mesh_axes():
    with jax.set_mesh(jax.make_mesh((4,), "d")):
        cut = jax.reshard(jnp.ones((4, 2)), jax.P("d"))
        assert jnp.zeros_like(jax.eval_shape(jnp.sin, cut)).sharding == cut.sharding
        assert jax.lax.broadcast_like(np.ones(2), cut).sharding == cut.sharding
        assert jax.jit(lambda v: jnp.ones_like(jax.ShapeDtypeStruct.like(v)))(cut).sharding == cut.sharding

        def pulled(v):
            return jax.vjp(jnp.sin, v)[1](jax.lax.full_like(jax.eval_shape(jnp.sin, v), 1))[0]

        np.testing.assert_allclose(jax.shard_map(pulled, out_specs=jax.P("d"))(cut), np.cos(np.ones((4, 2))), 1e-6)


def test_a_partly_manual_map_keeps_the_axes_that_its_body_asks_for():
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"))):
        body = lambda v: jax.reshard(v * 2, jax.P(None, "b"))  # noqa: E731
        f = jax.jit(jax.shard_map(body, in_specs=jax.P("a"), out_specs=jax.P("a"), axis_names={"a"}))
        y = f(jnp.arange(16.0).reshape(4, 4))
    assert y.sharding.spec == jax.P("a", "b")
    np.testing.assert_array_equal(y, 2 * np.arange(16.0).reshape(4, 4))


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
