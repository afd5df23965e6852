"""A compiled call that takes and returns a nested dict of 100 small arrays."""

import jax
import jax.numpy as jnp
import numpy as np

KIND = "call"
X64 = False


def build():
    rng = np.random.default_rng(0)
    tree = {
        f"layer{i}": {name: jnp.asarray(rng.standard_normal(8, np.float32)) for name in ("w", "b")} for i in range(50)
    }
    return jax.jit(lambda tree: jax.tree.map(lambda x: x * 0.5, tree)), (tree,)
