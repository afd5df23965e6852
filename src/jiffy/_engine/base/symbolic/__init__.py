"""Sizes that are left open while a function is traced, for `jax.export` and `eval_shape`."""
