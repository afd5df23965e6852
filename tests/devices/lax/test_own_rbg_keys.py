"""Each device draws from its own rbg key, although the examples of a `vmap` share the first."""

import jax
import pytest
from jax import P, random
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_each_device_uses_its_own(impl):
    def draw(key):
        return random.bits(random.split(key)[1], (3,))

    keys, mesh = random.split(random.key(0, impl=impl), 4), jax.sharding.Mesh(jax.devices()[:4], "i")
    mapped = jax.shard_map(lambda keys: draw(keys[0])[None], mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    for run in (jax.pmap(draw), jax.jit(mapped)):
        assert_array_equal(run(keys), [draw(key) for key in keys])
