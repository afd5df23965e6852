"""Primitives that hold a program or a Python function."""
