"""`jax.extend`: the interface for libraries that define primitives or walk programs."""

from jiffy.compat.extend import backend, core, linear_util, source_info_util
