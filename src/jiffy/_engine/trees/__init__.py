"""Pytrees: nested containers, their structures and the registry of their types."""
