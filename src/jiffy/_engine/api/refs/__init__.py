"""Mutable arrays, and how they are passed to transformed functions."""
