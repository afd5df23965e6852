"""Random sparse arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax, random
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.core import Array
from jiffy._engine.core.avals import as_shape
from jiffy.experimental.sparse._conversion import layout
from jiffy.experimental.sparse._entries import bcoo_sort_indices, groups
from jiffy.experimental.sparse._formats import BCOO
from jiffy.experimental.sparse._indices import requested_index_type, side_by_side, unravel

MOST_SHUFFLED = 1 << 24  # More places than this are not shuffled to choose a few.


def _redrawn(key: Array, sizes: Shape, nse: int, unique: bool) -> list[Array]:
    """Each index is drawn by itself, and a repeated entry is drawn again. The cost does not depend on the sizes."""

    def draw(state: tuple[Array, list[Array], Array]) -> tuple[Array, list[Array], Array]:
        key, *keys = random.split(state[0], len(sizes) + 1)
        fresh = [random.randint(own, (nse,), 0, size) for own, size in zip(keys, sizes)]
        columns = [jnp.where(state[2], old, new) for old, new in zip(state[1], fresh)]
        if not unique:
            return key, columns, jnp.ones(nse, bool)
        found = groups(columns, jnp.ones(nse, bool), sizes)
        return key, columns, found.unsorted(found.is_first)

    init = key, [jnp.zeros(nse, int)] * len(sizes), jnp.zeros(nse, bool)
    return lax.while_loop(lambda state: ~state[2].all(), draw, init)[1]


def random_bcoo(
    key: Array,
    shape: Sequence[int],
    *,
    dtype: Any = jnp.float_,
    indices_dtype: Any = None,
    nse: int | float = 0.2,
    n_batch: int = 0,
    n_dense: int = 0,
    unique_indices: bool = True,
    sorted_indices: bool = False,
    generator: Callable[..., Array] = random.uniform,
    **kwds: Any,
) -> BCOO:
    """`nse` entries in random places, or that share of the places if it is between 0 and 1.

    The values are `generator(key, shape=..., dtype=dtype, **kwds)`.
    """
    batch, sizes, dense = layout(shape := as_shape(shape), n_batch, n_dense)
    places = math.prod(sizes)
    count = math.ceil(nse * places) if 0 < nse < 1 else int(nse)
    if not 0 <= count <= places or count < nse:
        raise ValueError(
            f"{here()}: nse is {nse}, but must be a share, or a count of at most the {places} sparse places."
        )
    index = requested_index_type(dtypes.default_int() if indices_dtype is None else indices_dtype, sizes)

    def indices(key: Array) -> Array:
        if not sizes or not count:
            return jnp.zeros((count, len(sizes)), index)
        if places > (max(MOST_SHUFFLED, 4 * count) if unique_indices else dtypes.highest(dtypes.default_int())):
            return side_by_side(_redrawn(key, sizes, count, unique_indices), (count,), index)
        flat = random.choice(key, places, (count,), replace=not unique_indices)
        return side_by_side(unravel(flat, sizes), (count,), index)

    keys = random.split(key, 1 + math.prod(batch))
    chosen = vmap(indices)(keys[1:]).reshape(*batch, count, len(sizes))
    data = generator(keys[0], shape=(*batch, count, *dense), dtype=dtypes.canonicalize_dtype(dtype), **kwds)
    mat = BCOO((data, chosen), shape=shape)
    return bcoo_sort_indices(mat) if sorted_indices else mat
