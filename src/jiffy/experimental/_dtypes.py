"""A dtype whose tangents have another."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.avals import shaped
from jiffy._naming import stored


class primal_tangent(dtypes.extended):
    """The scalar type of these dtypes."""


@stored
@dataclass(frozen=True, repr=False)
class PrimalTangentDType(dtypes.ExtendedDType):
    primal: Any
    tangent: Any
    name: str
    type = primal_tangent
    _rules = SimpleNamespace(
        physical_element_aval=lambda dtype: shaped((), dtype.primal), tangent_dtype=lambda dtype: dtype.tangent
    )

    def __repr__(self) -> str:
        return self.name


def primal_tangent_dtype(primal_dtype: Any, tangent_dtype: Any, name: str | None = None) -> dtypes.ExtendedDType:
    """A dtype that converts to and from `primal_dtype` and has no arithmetic. Its tangents are of `tangent_dtype`."""
    primal, tangent = (dtypes.requested(each, "primal_tangent_dtype") for each in (primal_dtype, tangent_dtype))
    if dtypes.kind(primal) not in "iuf":
        raise TypeError(f"{here()}: primal_tangent_dtype needs an integer or float primal dtype, but got {primal}.")
    return PrimalTangentDType(primal, tangent, name or f"{primal}/{tangent}")
