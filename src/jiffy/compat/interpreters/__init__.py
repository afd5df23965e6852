"""`jax.interpreters`: the tables in which a library registers the rules of its own primitives."""

from jiffy.compat.interpreters import ad, batching, mlir, partial_eval, xla
