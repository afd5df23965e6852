"""Calls to NVIDIA's libraries."""
