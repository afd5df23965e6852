"""Arranging devices for a mesh."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jiffy._engine.topology.devices import Device, devices as all_devices

__all__ = ["create_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """The devices as an array of this shape. The two options concern a TPU's wiring, and a CPU has none."""
    devices = all_devices() if devices is None else devices
    if math.prod(mesh_shape) != len(devices):
        raise ValueError(f"A mesh of shape {tuple(mesh_shape)} cannot be made of {len(devices)} devices.")
    return np.array(devices, dtype=object).reshape(mesh_shape)
