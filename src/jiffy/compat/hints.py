"""Advice to XLA on where and how to compute. None of it changes a value, and jiffy's compiler decides for itself."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jiffy._engine.base.source import here
from jiffy._engine.topology.sharding import Layout
from jiffy.numpy import shape
from jiffy.tree_util import tree_leaves, tree_map


class Inline(enum.Enum):
    """When XLA merges a compiled function into its caller. jiffy always does."""

    JAX_EARLY = "jax_early"
    JAX_LATE = "jax_late"
    XLA_EARLY = "xla_early"
    XLA_LATE = "xla_late"
    AUTO = "auto"


class CompilerEffortLevel(enum.IntEnum):
    """How long XLA may spend on optimising. jiffy has one level."""

    UNKNOWN = 0
    O0 = 9
    O1 = 19
    O2 = 29
    O3 = 39


@contextmanager
def _unchanged() -> Iterator[None]:
    yield


def set_xla_metadata(x: Any = None, **kwargs: Any) -> Any:
    """Label a value, or as a context manager or decorator the operations inside, for XLA's passes."""
    return _unchanged() if x is None else x


def compute_on(compute_type: str) -> Any:
    """A context manager, or decorator, that names the processor for the operations inside."""
    if not re.fullmatch(r"device|device_host|tpu_sparsecore|gpu_stream:\d+", str(compute_type)):
        raise ValueError(
            f"{here()}: compute_on takes 'device', 'device_host', 'tpu_sparsecore' or 'gpu_stream:N', "
            f"but got {compute_type!r}."
        )
    return _unchanged()


def shard_alike(x: Any, y: Any) -> tuple[Any, Any]:
    """Two trees of equal shapes, which the compiler may lay over devices in the same way."""

    def check(left: Any, right: Any) -> None:
        if shape(left) != shape(right):
            raise ValueError(f"{here()}: shard_alike needs equal shapes, but got {shape(left)} and {shape(right)}.")

    tree_map(check, x, y)
    return x, y


def with_layout_constraint(x: Any, layouts: Any) -> Any:
    """`x`, which is row-major already: no other `Layout` can be made."""

    def check(layout: Any, arrays: Any) -> None:
        if not isinstance(layout, Layout):
            raise ValueError(f"{here()}: with_layout_constraint takes Layouts, but got a {type(layout).__name__}.")
        if any(len(shape(each)) != len(layout.major_to_minor) for each in tree_leaves(arrays)):
            raise ValueError(f"{here()}: {layout} does not have one entry for each axis of its array.")

    tree_map(check, layouts, x)
    return x
