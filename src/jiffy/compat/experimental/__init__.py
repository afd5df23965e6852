"""The parts of `jax.experimental` that are old spellings, or that libraries only need to import."""
