from jiffy.compat import unsupported

AbstractRef = unsupported.class_("jax.ref.AbstractRef", unsupported.USE_ARRAYS)
