import importlib
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import P, lax
from jiffy.sharding import AbstractMesh, Mesh, NamedSharding

(CPU,) = jiffy.devices()


def experimental(library, name):
    return importlib.import_module(f"{library.__name__}.experimental.{name}")


@pytest.mark.parametrize(
    "describe",
    [
        lambda j: (j.devices(), str(j.devices()[0]), j.device_count(), j.process_count(), j.default_backend()),
        lambda j: j.device_put(1).sharding,
        lambda j: j.typeof(np.ones((2, 3))).sharding,
        lambda j: (j.P("a", ("b",), ("c", "d"), (), None), j.P() + ("a",), j.P("a") == j.P("a", None)),
        lambda j: j.NamedSharding(j.make_mesh((1, 1), ("x", "y")), j.P("x", None)),
        lambda j: j.NamedSharding(j.sharding.AbstractMesh((2, 4), ("x", "y")), j.P(("x", "y"))).shard_shape((16, 3)),
        lambda j: (j.sharding.get_abstract_mesh(), j.sharding.get_abstract_mesh().empty),
        lambda j: j.device_get({"a": j.device_put(np.arange(2)), "b": 1.5, "c": "text"}),
        lambda j: experimental(j, "mesh_utils").create_device_mesh((1, 1)),
        lambda j: experimental(j, "multihost_utils").broadcast_one_to_all({"a": np.arange(2)}),
        lambda j: [
            experimental(j, "multihost_utils").process_allgather((1.5, np.ones(2, np.int32)), t) for t in (False, True)
        ],
        lambda j: [j.dtypes.itemsize_bits(t) for t in (bool, np.int16, np.float32, np.complex64)],
        lambda j: [j.dtypes.scalar_type_of(x) for x in (True, np.uint8(1), np.ones(2), 1j)],
    ],
)
def test_descriptions_match_jax(describe):
    assert repr(describe(jiffy)) == repr(describe(jax))


def test_device_put_copies_and_device_get_cannot_write():
    source = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    placed = jiffy.device_put({"x": source, "n": 2}, CPU)
    source[:] = 0
    fetched = jiffy.device_get(placed)["x"]
    assert_array_equal(fetched, np.arange(6).reshape(2, 3))
    assert placed["n"].weak_type and not fetched.flags.writeable
    copy = jiffy.device_put(placed["x"], may_alias=False)
    assert copy.unsafe_buffer_pointer() != placed["x"].unsafe_buffer_pointer()


def test_an_array_knows_its_device():
    x = jiffy.device_put(np.ones(3))
    assert x.device is x.device() is x.to_device(CPU).device is pickle.loads(pickle.dumps(CPU))
    assert [(shard.device, shard.data.shape) for shard in x.addressable_shards] == [(CPU, (3,))]
    assert any(live is x for live in jiffy.live_arrays())


def test_a_mesh_is_current_for_its_block():
    mesh = jiffy.make_mesh((1,), ("x",))
    with jiffy.set_mesh(mesh):
        assert jiffy.sharding.get_mesh() == mesh
        assert jiffy.device_put(np.ones(2), P("x")).sharding.is_equivalent_to(NamedSharding(mesh, P("x")), 1)
    assert jiffy.sharding.get_mesh().empty


def test_arrays_are_made_from_pieces():
    sharding, data = NamedSharding(Mesh([CPU], "x"), P("x")), np.arange(4)
    assert_array_equal(jiffy.make_array_from_callback((4,), sharding, data.__getitem__), data)
    assert_array_equal(jiffy.make_array_from_process_local_data(sharding, data, (4,)), data)
    assert_array_equal(np.from_dlpack(jiffy.dlpack.from_dlpack(data[::2])), [0, 2])


@pytest.mark.parametrize(
    "error, message, mistake",
    [
        (RuntimeError, "no GPU, because", lambda: jiffy.devices("gpu")),
        (ValueError, "jax.devices", lambda: jiffy.device_put(1, "cpu:0")),
        (ValueError, "jax.devices", lambda: jiffy.default_device(3).__enter__()),
        (ValueError, "needs 2 devices", lambda: jiffy.make_mesh((2,), ("x",))),
        (ValueError, "'y'", lambda: NamedSharding(Mesh([CPU], "x"), P("y"))),
        (ValueError, "more axes", lambda: jiffy.device_put(1, NamedSharding(Mesh([CPU], "x"), P("x")))),
        (ValueError, "divide", lambda: NamedSharding(AbstractMesh((2,), ("x",)), P("x")).shard_shape((3,))),
        (ValueError, "device count is 1", lambda: jiffy.pmap(jnp.sin)(jnp.ones(2))),
    ],
)
def test_mistakes_are_explained(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


def test_pmap_has_axes_static_arguments_and_collectives():
    def shifted(x, power, shift):
        return lax.psum(x, "i") ** power + shift + lax.axis_index("i")

    mapped = jiffy.pmap(shifted, "i", in_axes=(1, None, None), out_axes=1, static_broadcasted_argnums=1)
    assert mapped(np.float32([[1], [2]]), 3, 10.0).tolist() == [[11], [18]]


def test_shard_map_puts_the_mesh_axes_in_scope():
    @jiffy.shard_map(mesh=jiffy.make_mesh((1, 1), ("x", "y")), in_specs=P("x"), out_specs=P())
    def total(x):
        return lax.psum(jnp.sum(x * x), ("x", "y"))

    value, slopes = jiffy.jit(jiffy.value_and_grad(total))(jnp.arange(3.0))
    assert (value, slopes.tolist()) == (5, [0, 2, 4])


def test_ravel_pytree_restores_shapes_and_dtypes():
    tree = {"a": np.arange(6, dtype=np.int32).reshape(2, 3), "b": (1.5, np.zeros(0, np.float32))}
    flat, unravel = jiffy.flatten_util.ravel_pytree(tree)
    assert (flat.tolist(), flat.dtype) == ([0, 1, 2, 3, 4, 5, 1.5], np.float32)
    restored = unravel(flat * 2)
    assert (restored["a"].tolist(), restored["a"].dtype, restored["b"][0]) == ([[0, 2, 4], [6, 8, 10]], np.int32, 3)
    assert unravel == jiffy.flatten_util.ravel_pytree(tree)[1]
    assert jiffy.flatten_util.ravel_pytree([])[0].shape == (0,)
    with pytest.raises(ValueError, match="7 elements"):
        unravel(flat[1:])


def test_device_get_leaves_a_traced_value_alone():
    assert jiffy.jit(lambda x: jiffy.device_get(x) + 1)(1) == 2
