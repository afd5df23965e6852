"""A program written for many devices finds its mesh in its results when there is only one."""

import jax
import jax.numpy as jnp
import numpy as np

mesh = jax.make_mesh((1,), "data")
rows, whole = jax.NamedSharding(mesh, jax.P("data")), jax.NamedSharding(mesh, jax.P())


def test_results_stay_on_the_mesh_of_the_arguments_at_every_call():
    step = jax.jit(lambda v: (v + 1, v.sum()), donate_argnums=0)
    for _ in range(3):
        step(jnp.zeros(4))  # A plan for plain arrays must not take the others.
    x = jax.device_put(np.zeros(4, np.float32), rows)
    for n in range(4):
        x, total = step(x)
        assert (x.sharding, total.sharding, total) == (rows, whole, 4 * n)


def test_results_have_their_out_shardings_at_every_call():
    counter = jax.new_ref(0)

    def start():
        counter[...] += 1
        return {"w": jnp.ones(4), "n": counter[...]}, jnp.zeros(2)

    for f, first in ((start, 1), (lambda: ({"w": jnp.ones(4), "n": jnp.ones((), int)}, jnp.zeros(2)), None)):
        jitted = jax.jit(f, out_shardings=({"w": rows, "n": whole}, None))
        for n in range(4):
            state, other = jitted()
            assert (state["w"].sharding, state["n"].sharding) == (rows, whole)
            assert state["n"] == (first + n if first else 1) and other.devices() == set(mesh.devices.flat)


def test_new_arrays_report_the_current_mesh():
    with jax.set_mesh(mesh):
        assert (jnp.ones((2, 2)) * 2).sharding.spec == jax.P(None, None)
        assert jax.lax.pcast(jnp.ones(2), "data", to="varying").sharding.mesh == mesh
