"""The operations that a GPU does in its own way."""
