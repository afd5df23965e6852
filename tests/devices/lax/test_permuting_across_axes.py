"""Along a tuple of mesh axes, `ppermute` and `pshuffle` number the devices in the mesh's order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

GRID, CUT = jax.sharding.Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("x", "y")), jax.P(("x", "y"))
RING = [(n, (n + 1) % 4) for n in range(4)]
each_order = pytest.mark.parametrize("names", [("x", "y"), ("y", "x")])


def on_the_grid(f):
    return jax.shard_map(f, mesh=GRID, in_specs=CUT, out_specs=CUT)


@each_order
def test_ppermute_along_a_tuple_of_axes(names):
    assert on_the_grid(lambda v: lax.ppermute(v, names, RING))(jnp.arange(4)).tolist() == [3, 0, 1, 2]


@each_order
def test_pshuffle_along_a_tuple_of_axes(names):
    assert jax.jit(on_the_grid(lambda v: lax.pshuffle(v, names, [1, 2, 3, 0])))(jnp.arange(4)).tolist() == [1, 2, 3, 0]


@each_order
def test_a_backward_rule_numbers_the_devices_as_the_forward_pass_does(names):
    shift = jax.custom_vjp(lambda v: lax.ppermute(v, names, RING))
    shift.defvjp(lambda v: (shift(v), None), lambda _, g: (lax.ppermute(g, names, [pair[::-1] for pair in RING]),))
    for f in (shift, shift.fun):
        assert jax.grad(lambda v, f=f: on_the_grid(f)(v) @ jnp.arange(4.0))(jnp.ones(4)).tolist() == [1, 2, 3, 0]
