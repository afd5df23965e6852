"""Arranging devices for a mesh."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jiffy._engine.topology.devices import Device, devices as all_devices

__all__ = ["create_device_mesh", "create_hybrid_device_mesh"]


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


def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """A grid of `dcn_mesh_shape` blocks, each a group of devices in `mesh_shape`.

    A group is a process's devices. Without `process_is_granule`, devices that have a `slice_index` are grouped by that.
    """
    groups: dict[int, list[Device]] = {}
    for device in all_devices() if devices is None else devices:
        key = device.process_index if process_is_granule else getattr(device, "slice_index", device.process_index)
        groups.setdefault(key, []).append(device)
    if len(mesh_shape) != len(dcn_mesh_shape) or math.prod(dcn_mesh_shape) != len(groups):
        raise ValueError(
            f"{len(groups)} groups of devices, each of shape {tuple(mesh_shape)}, cannot make a grid of shape "
            f"{tuple(dcn_mesh_shape)}."
        )
    keys, rank = sorted(groups) if should_sort_granules_by_key else groups, len(mesh_shape)
    blocks = np.stack([create_device_mesh(mesh_shape, groups[key]) for key in keys])
    paired = [axis for outer in range(rank) for axis in (outer, rank + outer)]
    shape = [outer * inner for outer, inner in zip(dcn_mesh_shape, mesh_shape)]
    return blocks.reshape((*dcn_mesh_shape, *mesh_shape)).transpose(paired).reshape(shape)
