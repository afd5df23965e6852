"""Calling handlers that were built against XLA's foreign function interface."""
