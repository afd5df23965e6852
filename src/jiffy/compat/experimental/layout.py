"""`jax.experimental.layout` is not supported: every array is stored in row-major order."""

from jiffy.compat import unsupported

Format = unsupported.class_("jax.experimental.layout.Format")
Layout = unsupported.class_("jax.experimental.layout.Layout")
