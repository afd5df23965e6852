"""In this group `jax` is jiffy. If it were JAX, the tests would pass without touching jiffy."""

import jax

import jiffy

assert jax.Array is jiffy.Array, "`jax` is not jiffy here. Run: python -m jiffy run -m pytest tests/dropin"
