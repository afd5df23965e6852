"""Devices, meshes and shardings, as plain values."""
