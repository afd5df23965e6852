"""A program's own settings, and memory spaces."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import pytest


def test_each_value_is_traced_once():
    factor, traces = jax.make_user_context(2), []
    scaled = jax.jit(lambda x: traces.append(factor.value) or x * factor.value)
    for _ in range(3):
        assert scaled(1) == 2
        with factor(5), ThreadPoolExecutor(1) as pool:
            assert scaled(1) == 5 and factor.get_global() == 2 == pool.submit(scaled, 1).result()
    factor.set_global(7)
    assert scaled(1) == 7 and traces == [2, 5, 7]
    factor.set_global(2)
    with pytest.raises(TypeError, match="unhashable"), factor([]):
        pass
    assert factor.value == 2 and factor.name not in jax.config.values


def test_memory_spaces_are_targets_of_device_put():
    def loss(x):
        return (jax.device_put(jax.device_put(x, jax.memory.Space.Host), jax.memory.Space.Device) ** 2).sum()

    assert loss(jnp.arange(3.0)) == 5 and jax.jit(jax.grad(loss))(jnp.arange(3.0)).tolist() == [0, 2, 4]
