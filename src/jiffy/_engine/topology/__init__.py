"""Devices, their numbers, meshes and shardings, as plain values."""
