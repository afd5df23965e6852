"""Everyday communication between the processes of a job. Every process must make the same calls in the same order."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from jiffy._engine.runtime.placing.pieces import make_array_from_process_local_data, process_local_data
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.topology.devices import process_index, roster
from jiffy._engine.topology.mesh import PartitionSpec
from jiffy._engine.topology.sharding import NamedSharding
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten, tree_leaves, tree_map

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "global_array_to_host_local_array",
    "host_local_array_to_global_array",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]


def _from_everyone(x: Any) -> np.ndarray:
    return np.array(x)[None] if roster.job is None else roster.job.checked_gather(np.asarray(x))


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise `AssertionError` unless every process has the same values."""
    for values in map(_from_everyone, tree_leaves(in_tree)):
        if not (values == values[0]).all():
            raise AssertionError(f"{fail_message} The processes have the values {values}.".strip())


def sync_global_devices(name: str) -> None:
    """Wait until every process has got here, with the same name. A background thread may call it at any time."""
    if roster.job is None or not roster.job.meet_aside(f"sync_global_devices {name}"):
        assert_equal(np.uint32(zlib.crc32(name.encode())), f"Not every process is at {name!r}.")


def reached_preemption_sync_point(step_id: int) -> bool:
    """Whether the processes have agreed to stop at this step. Never, since jiffy listens for no preemption notice."""
    return False


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The values of the source process, by default the first, as NumPy arrays."""
    (sources,) = _from_everyone(process_index() == 0 if is_source is None else bool(is_source)).nonzero()
    if len(sources) != 1:
        raise ValueError(f"A broadcast needs exactly one process as its source, but has {sources.tolist()}.")
    if roster.job is None:
        return tree_map(np.array, in_tree)
    return tree_map(lambda x: roster.job.broadcast(np.asarray(x), int(sources[0])), in_tree)


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Every process's values as NumPy arrays: stacked on a new first axis, or if `tiled`, joined along the first.

    An array that already spans the processes comes back whole.
    """

    def gathered(x: Any) -> np.ndarray:
        if not getattr(x, "is_fully_addressable", True):
            return np.asarray(device_put(x, NamedSharding(x.sharding.mesh, PartitionSpec())))
        values = _from_everyone(x)
        if tiled and values.ndim > 1:
            return values.reshape(len(values) * values.shape[1], *values.shape[2:])
        return values[0, ...] if tiled and len(values) == 1 else values

    return tree_map(gathered, in_tree)


def _with_shardings(tree: Any, mesh: Any, specs: Any, convert: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    shardings = (NamedSharding(mesh, spec or PartitionSpec()) for spec in broadcast_prefix(specs, tree, is_none))
    return structure.unflatten(map(convert, leaves, shardings))


def host_local_array_to_global_array(local_inputs: Any, global_mesh: Any, pspecs: Any) -> Any:
    """Arrays that span the processes, from each one's own part."""
    return _with_shardings(local_inputs, global_mesh, pspecs, lambda x, s: make_array_from_process_local_data(s, x))


def global_array_to_host_local_array(global_inputs: Any, global_mesh: Any, pspecs: Any) -> Any:
    """This process's own part of each array."""
    return _with_shardings(global_inputs, global_mesh, pspecs, lambda x, s: process_local_data(device_put(x, s)))
