"""Standing in for `jax`: the import hook, JAX's internal module paths and old spellings. Nothing below knows of it."""
