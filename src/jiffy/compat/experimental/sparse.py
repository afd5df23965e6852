"""`jax.experimental.sparse` is not supported."""

from jiffy.compat import unsupported

_ADVICE = "Use dense arrays, or index arrays with jax.ops.segment_sum."

BCOO = unsupported.class_("jax.experimental.sparse.BCOO", _ADVICE)
BCOO.fromdense = BCOO.from_scipy_sparse = unsupported.function("jax.experimental.sparse.BCOO", _ADVICE)
