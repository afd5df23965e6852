"""Drawing which devices hold which piece of an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.base.source import here
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.topology.sharding import Sharding
from jiffy._engine.trees.flattening import tree_leaves


def visualize_sharding(
    shape: Sequence[int],
    sharding: Sharding,
    *,
    use_color: bool = True,
    scale: float = 1.0,
    min_width: int = 9,
    max_width: int = 80,
    color_map: Any = None,
) -> None:
    """Print a grid with a cell for each piece of a vector or matrix. Only `min_width` changes its plain style."""
    if len(shape) not in (1, 2):
        raise ValueError(f"{here()}: a sharding can be drawn for one or two axes, but the shape is {tuple(shape)}.")
    holders: dict[tuple[int, ...], list[Any]] = {}
    for device, index in sharding.devices_indices_map(tuple(shape)).items():
        holders.setdefault((0, *(span.start or 0 for span in index))[-2:], []).append(device)
    cells = {at: f"{own[0].platform.upper()} {','.join(str(d.id) for d in own)}" for at, own in holders.items()}
    rows, columns = (sorted(set(starts)) for starts in zip(*cells))
    width = max(min_width, *(len(text) + 2 for text in cells.values()))
    rule = "+" + ("-" * width + "+") * len(columns)
    print(rule)
    for row in rows:
        print("|" + "".join(cells[row, column].center(width) + "|" for column in columns) + "\n" + rule)


def visualize_array_sharding(arr: Any, **kwargs: Any) -> None:
    """`visualize_sharding` for each array in a pytree."""
    for leaf in map(as_array, tree_leaves(arr)):
        if isinstance(leaf, Tracer):
            print(f"A traced {leaf.aval.str_short()} has no sharding yet. Draw a result of the function instead.")
        else:
            visualize_sharding(leaf.shape, leaf.sharding, **kwargs)
