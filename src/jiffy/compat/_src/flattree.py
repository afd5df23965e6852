"""How JAX 0.11 groups the operands and results of a `scan`, in its parameters `ft_in` and `ft_out`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any


class FlatTree:
    """Values in a row. If it was packed, `elts` are its groups."""

    def __init__(self, vals: Iterable[Any], elts: Sequence[FlatTree] = ()) -> None:
        self.vals, self.elts = tuple(vals), tuple(elts)

    def update(self, vals: Iterable[Any]) -> FlatTree:
        """The same groups, of other values."""
        given = [new for _, new in zip(self.vals, vals, strict=True)]
        rest = iter(given)
        return FlatTree(given, [group.update([next(rest) for _ in group]) for group in self.elts])

    def unpack(self) -> tuple[FlatTree, ...]:
        return self.elts

    def __iter__(self) -> Iterator[Any]:
        return iter(self.vals)

    def __len__(self) -> int:
        return len(self.vals)


def nones(count: int) -> FlatTree:
    return FlatTree([None] * count)


def pack(groups: Sequence[FlatTree]) -> FlatTree:
    return FlatTree([value for group in groups for value in group], groups)


def of_scan(params: dict[str, Any]) -> dict[str, FlatTree]:
    body, consts, carries = params["jaxpr"], params["num_consts"], params["num_carry"]
    operands, results = (consts, carries, len(body.invars) - consts - carries), (carries, len(body.outvars) - carries)
    return {"ft_in": pack(list(map(nones, operands))), "ft_out": pack(list(map(nones, results)))}
