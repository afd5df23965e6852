"""`jax.experimental.array_serialization`, which checkpointing libraries import."""
