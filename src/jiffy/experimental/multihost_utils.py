"""Communication between processes. There is one process, so each function does what it would for that one."""

from __future__ import annotations

from typing import Any

import numpy as np

from jiffy._engine.core.pytree import tree_map

__all__ = ["broadcast_one_to_all", "process_allgather", "reached_preemption_sync_point", "sync_global_devices"]


def sync_global_devices(name: str) -> None:
    """Wait until every process has got here."""


def reached_preemption_sync_point(step_id: int) -> bool:
    """Whether the processes have agreed to stop at this step. Only a cluster's coordinator can ask them to."""
    return False


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The source process's values, as NumPy arrays."""
    if is_source is False:
        raise ValueError("There is one process, so it must be the source of a broadcast.")
    return tree_map(np.array, in_tree)


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Every process's values as NumPy arrays: stacked on a new first axis, or if `tiled`, joined along the first."""
    return tree_map(lambda x: x if tiled else x[None], broadcast_one_to_all(in_tree))
