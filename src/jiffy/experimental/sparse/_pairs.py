"""Operations on the pairs of entries of two sparse arrays that agree along some axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.maps.vmap import vmap
from jiffy._engine.base import Shape, dtypes, here
from jiffy._engine.core import Array, as_array
from jiffy._engine.core.tracing import is_readable
from jiffy._engine.primitives.basic import elementwise as el
from jiffy.experimental.sparse._conversion import sparser
from jiffy.experimental.sparse._entries import (
    Entries,
    assembled,
    bcoo_sum_duplicates,
    compact,
    dense_type,
    entries,
    no_sharding,
)
from jiffy.experimental.sparse._formats import BCOO
from jiffy.experimental.sparse._indices import counting, masked, ravel, signed, take, unravel

MOST_BLIND_PAIRS = 1 << 20  # Past this, known indices are searched, and so decide how many entries the result has.
MOST_PAIRS = (1 << 31) - 1

Numbers = tuple[tuple[Shape, Shape], tuple[Shape, Shape]]


class Pairs(NamedTuple):
    left: Entries
    right: Entries
    is_real: Array
    were_searched: bool


def _check_count(count: int, remedy: str) -> None:
    if count > MOST_PAIRS:
        raise ValueError(f"{here()}: this sparse operation would form {count} pairs of entries. {remedy}")


def _searched(left: np.ndarray, right: np.ndarray) -> list[Array]:
    order = np.argsort(right, kind="stable")
    first, last = (np.searchsorted(right[order], left, side) for side in ("left", "right"))  # type: ignore[call-overload]
    counts = last - first
    _check_count(total := int(counts.sum()), "That is more than it can hold.")
    partners = order[np.arange(total) + np.repeat(first - (counts.cumsum() - counts), counts)]
    return [as_array(x.astype(np.int32)) for x in (np.repeat(np.arange(left.size), counts), partners)]


def pairs(left: Entries, right: Entries, axes: tuple[Sequence[int], Sequence[int]], sizes: Sequence[int]) -> Pairs:
    """The entries have no batch or dense axes. Traced indices might all agree, so then every pair gets a place."""
    keys = [
        masked(ravel([side.columns[n] for n in own], sizes, side.is_real.shape), side.is_real, padding)
        for side, own, padding in zip((left, right), axes, (-1, -2))
    ]
    count = keys[0].size * keys[1].size
    were_searched = count > MOST_BLIND_PAIRS and all(map(is_readable, keys))
    if were_searched:
        chosen = _searched(*map(np.asarray, keys))
    else:
        _check_count(count, "Its indices are traced, so any might match. Do it outside jit and vmap, or in parts.")
        chosen = unravel(counting((count,)), [key.size for key in keys])
    left, right = (
        Entries(take(side.data, at), [take(x, at) for x in side.columns], take(side.is_real, at))
        for side, at in zip((left, right), chosen)
    )
    return Pairs(left, right, el.eq(*map(take, keys, chosen)), were_searched)


def _without(axes: Shape, gone: int) -> Shape:
    return tuple([axis - (axis > gone) for axis in axes if axis != gone])


def sparse_times_sparse(lhs: BCOO, rhs: BCOO, numbers: Numbers) -> BCOO:
    """For operands of one dtype. The leading axes of the result stay batch axes, for as long as they were."""
    operands = lhs, rhs
    summed, batch = numbers
    free = [[n for n in range(x.ndim) if n not in summed[side] + batch[side]] for side, x in enumerate(operands)]
    sources: list[Any] = [*zip(*batch), *[(n, None) for n in free[0]], *[(None, n) for n in free[1]]]
    if sources and all(n is None or n < x.n_batch for n, x in zip(sources[0], operands)):
        rest: Any = tuple(
            tuple(axes if n is None else _without(axes, n) for axes, n in zip(pair, sources[0])) for pair in numbers
        )
        return vmap(lambda a, b: sparse_times_sparse(a, b, rest), sources[0])(lhs, rhs)
    axes = summed[0] + batch[0], summed[1] + batch[1]
    found = pairs(entries(sparser(lhs)), entries(sparser(rhs)), axes, [lhs.shape[n] for n in axes[0]])
    columns = [found.right.columns[m] if n is None else found.left.columns[n] for n, m in sources]
    shape = [rhs.shape[m] if n is None else lhs.shape[n] for n, m in sources]
    terms = assembled(found.left.data * found.right.data, columns, found.is_real, shape, lhs.indices.dtype)
    return bcoo_sum_duplicates(terms, None if found.were_searched else min(terms.nse, terms.size))


def _every_element(x: Array) -> BCOO:
    return sparser(BCOO((x[None], jnp.zeros((1, 0), dtypes.int32)), shape=x.shape))


def bcoo_conv_general_dilated(
    lhs: Any,
    rhs: Any,
    *,
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> BCOO:
    """As `lax.conv_general_dilated` without groups. Either operand may be dense, and the result is sparse."""
    no_sharding(out_sharding)
    if feature_group_count != 1 or batch_group_count != 1:
        raise NotImplementedError(f"{here()}: jiffy does not support groups in a sparse convolution.")
    lhs, rhs = (x._checked() if isinstance(x, BCOO) else _every_element(jnp.asarray(x)) for x in (lhs, rhs))
    given = window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers, 1, 1, precision
    result = dense_type(lambda a, b: lax.conv_general_dilated(a, b, *given, preferred_element_type), lhs, rhs)
    image, kernel, out = lax.conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    gaps, kernel_gaps = ([1] * (lhs.ndim - 2) if d is None else list(map(int, d)) for d in (lhs_dilation, rhs_dilation))
    if isinstance(padding, str):
        spans = [(rhs.shape[axis] - 1) * gap + 1 for axis, gap in zip(kernel[2:], kernel_gaps)]
        padding = lax.padtype_to_pads([lhs.shape[axis] for axis in image[2:]], spans, window_strides, padding)
    sides = [entries(sparser(x)) for x in (lhs, rhs)]
    left, right, is_real, _ = pairs(sides[0], sides[1], (image[1:2], kernel[1:2]), [lhs.shape[image[1]]])
    columns = {out[0]: left.columns[image[0]], out[1]: right.columns[kernel[0]]}
    for n, (axis, stride) in enumerate(zip(out[2:], map(int, window_strides))):
        reach = lhs.shape[image[2 + n]] * gaps[n] + abs(low := int(padding[n][0]))
        at = el.add(el.mul(signed(left.columns[image[2 + n]], reach), gaps[n]), low)
        at = el.sub(at, el.mul(el.convert(right.columns[kernel[2 + n]], at.dtype), kernel_gaps[n]))
        columns[axis] = el.div(at, stride)
        is_real &= el.ge(at, 0) & el.eq(el.rem(at, stride), 0) & el.lt(columns[axis], result.shape[axis])
    data = left.data.astype(result.dtype) * right.data.astype(result.dtype)
    return compact(assembled(data, [columns[n] for n in range(lhs.ndim)], is_real, result.shape, lhs.indices.dtype))
