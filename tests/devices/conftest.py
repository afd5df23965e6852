"""In this group `jax` is jiffy, with four CPU devices."""

import os

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}

import jax  # noqa: E402

import jiffy  # noqa: E402

assert jax.Array is jiffy.Array, "`jax` is not jiffy here. Run: python -m jiffy run -m pytest tests/devices"
