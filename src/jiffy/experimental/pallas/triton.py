"""What ordinary kernels take from Pallas's Triton back end: masks, atomic updates and `dot`.

Steps that can reach the same element run one after another, so every update is atomic.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from jiffy import numpy as jnp
from jiffy._engine.api.refs.ref import Ref
from jiffy._engine.core import Array
from jiffy.experimental.pallas import _specs
from jiffy.experimental.pallas._hardware import refusing
from jiffy.experimental.pallas._masks import masked_exchange, masked_read, masked_update
from jiffy.experimental.pallas._numbers import dot

__all__ = [
    "CompilerParams", "approx_tanh", "atomic_add", "atomic_cas", "atomic_max", "atomic_min", "atomic_xchg",
    "debug_barrier", "dot", "load", "max_contiguous", "store",
]  # fmt: skip

__getattr__ = refusing(__name__, "atomic_and atomic_or atomic_xor elementwise_inline_asm")


@dataclass(frozen=True)
class CompilerParams(_specs.CompilerParams):
    """Options that tune Triton's compiler. They change nothing here."""

    num_warps: int | None = None
    num_stages: int | None = None


def load(
    ref: Ref,
    *,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
) -> Array:
    """The contents of a Ref such as `x_ref.at[index]`, with `other` where `mask` is not set."""
    return masked_read(ref, None, mask, other)


def store(ref: Ref, val: Any, *, mask: Any = None, eviction_policy: str | None = None) -> None:
    """Write to a Ref such as `x_ref.at[index]`, only where `mask` is set."""
    masked_update(ref, None, val, mask)


def atomic_add(x_ref_or_view: Ref, idx: Any, val: Any, *, mask: Any = None) -> Array:
    """Add to `ref[idx]`, and give what it held."""
    return masked_exchange(x_ref_or_view, idx, val, mask, "add")


def atomic_max(x_ref_or_view: Ref, idx: Any, val: Any, *, mask: Any = None) -> Array:
    """Raise `ref[idx]` to at least `val`, and give what it held."""
    return masked_exchange(x_ref_or_view, idx, val, mask, "max")


def atomic_min(x_ref_or_view: Ref, idx: Any, val: Any, *, mask: Any = None) -> Array:
    """Lower `ref[idx]` to at most `val`, and give what it held."""
    return masked_exchange(x_ref_or_view, idx, val, mask, "min")


def atomic_xchg(x_ref_or_view: Ref, idx: Any, val: Any, *, mask: Any = None) -> Array:
    """Write `ref[idx]`, and give what it held."""
    return masked_exchange(x_ref_or_view, idx, val, mask)


def atomic_cas(ref: Ref, cmp: Any, val: Any) -> Array:
    """Write `val` if the Ref holds `cmp`, and give what it held."""
    before = ref[...]
    masked_update(ref, None, val, before == cmp)
    return before


def approx_tanh(x: Array) -> Array:
    """`tanh`, at full accuracy."""
    return jnp.tanh(x)


def max_contiguous(x: Any, values: Any) -> Any:
    """`x`, which is promised to count up in runs. The compiler needs no such promise."""
    return x


def debug_barrier() -> None:
    """Wait for the other threads of this step. There are none."""
