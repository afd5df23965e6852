"""`jax.interpreters.pxla` is not supported. orbax and flax import it, for remote hosts and for extended dtypes."""

from jiffy.compat import unsupported

global_avals_to_results_handler = unsupported.function("pxla.global_avals_to_results_handler")
