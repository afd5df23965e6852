"""flax saves models through orbax, which leans on much of JAX's device machinery."""

import chex
import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
import pytest
from flax.training import checkpoints
from numpy.testing import assert_array_equal


@pytest.mark.filterwarnings("ignore:Sharding info not provided")
def test_flax_and_orbax_restore_their_checkpoints(tmp_path):
    state = {"w": jnp.arange(6.0).reshape(2, 3), "half": jnp.ones(2, jnp.bfloat16), "key": jax.random.key(3)}
    with ocp.CheckpointManager(tmp_path / "orbax") as manager:
        manager.save(1, args=ocp.args.StandardSave(state))
        manager.wait_until_finished()
        blank = jax.tree.map(ocp.utils.to_shape_dtype_struct, state)
        restored = manager.restore(1, args=ocp.args.StandardRestore(blank))
    assert jax.tree.map(jax.typeof, restored) == jax.tree.map(jax.typeof, state)
    assert jax.tree.all(jax.tree.map(lambda a, b: isinstance(a, jax.Array) and (a == b).all(), restored, state))

    checkpoints.save_checkpoint(tmp_path / "flax", {"w": state["w"]}, step=2)
    assert_array_equal(checkpoints.restore_checkpoint(tmp_path / "flax", None)["w"], state["w"])


def test_orbax_restores_an_array_over_the_devices_that_chex_asks_for(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")  # So that chex's change to it is undone.
    chex.set_n_cpu_devices(2)
    rows = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x"))
    state = {"w": jax.device_put(jnp.arange(8.0).reshape(4, 2), rows)}
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", state)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "saved", state)["w"]
    assert restored.sharding == rows
    assert_array_equal(restored, state["w"])
