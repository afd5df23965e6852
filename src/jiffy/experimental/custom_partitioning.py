"""Functions that come with a rule for running on shards.

Such a rule gives the same result as the function itself, by another route. jiffy traces whole arrays and splits
programs by itself, so it runs the function, and never needs the rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.base import here

__all__ = ["BATCHING", "ArrayMapping", "CompoundFactor", "SdyShardingRule", "custom_partitioning"]

BATCHING = "…"  # In a mapping, it stands for any number of leading axes.


class CompoundFactor(tuple[str, ...]):
    """The factors that one axis is the product of."""

    def __new__(cls, *factors: str) -> CompoundFactor:
        return super().__new__(cls, factors)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)


class ArrayMapping(tuple[str | CompoundFactor, ...]):
    """A factor for each axis of an array."""

    def __new__(cls, *dim_mappings: str | CompoundFactor) -> ArrayMapping:
        return super().__new__(cls, dim_mappings)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)


class SdyShardingRule:
    """Which axes of the operands and the results are split alike."""

    def __init__(
        self,
        operand_mappings: Sequence[ArrayMapping],
        result_mappings: Sequence[ArrayMapping],
        *,
        reduction_factors: Sequence[str] = (),
        need_replication_factors: Sequence[str] = (),
        permutation_factors: Sequence[str] = (),
        **factor_sizes: int,
    ) -> None:
        self.operand_mappings, self.result_mappings, self.factor_sizes = operand_mappings, result_mappings, factor_sizes
        self.reduction_factors, self.permutation_factors = reduction_factors, permutation_factors
        self.need_replication_factors = need_replication_factors


class custom_partitioning:
    """A decorator. The function is called as it is, so `static_argnums` reach it unchanged like any other argument."""

    def __init__(self, fun: Callable[..., Any], static_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self.fun, self.static_argnums = fun, static_argnums
        self.partition: Callable[..., Any] | None = None

    def def_partition(
        self,
        partition: Callable[..., Any],
        infer_sharding_from_operands: Callable[..., Any] | None = None,
        propagate_user_sharding: Callable[..., Any] | None = None,
        decode_shardings: bool = True,
        sharding_rule: SdyShardingRule | str | Callable[..., Any] | None = None,
        *,
        reduction_factors: Sequence[str] = (),
        need_replication_factors: Sequence[str] = (),
        permutation_factors: Sequence[str] = (),
        **factor_sizes: int,
    ) -> Callable[..., Any]:
        """Accept the rules, and give back `partition`. None of them is called."""
        if not callable(partition):
            raise TypeError(f"{here()}: the partition rule must be callable, but is a {type(partition).__name__}.")
        self.partition, self.sharding_rule, self.decode_shardings = partition, sharding_rule, decode_shardings
        self.infer_sharding_from_operands = infer_sharding_from_operands
        self.propagate_user_sharding = propagate_user_sharding
        return partition

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fun(*args, **kwargs)
