"""The spellings that JAX has dropped and tutorials still teach: `jnp.DeviceArray` and `jax.tree_map`."""

from jiffy._engine.core.array import Array
from jiffy.tree_util import tree_map as tree_map

DeviceArray = Array
