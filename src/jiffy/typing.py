"""Types for annotating functions that take arrays and dtypes."""

from typing import Any, Protocol, Union

import numpy as np

from jiffy._engine.core.array import Array

__all__ = ["ArrayLike", "DTypeLike"]


class SupportsDType(Protocol):
    @property
    def dtype(self) -> np.dtype: ...


# `Union`, because run-time checkers such as jaxtyping take these apart and expect it.
ArrayLike = Union[Array, np.ndarray, np.bool_, np.number, bool, int, float, complex]  # noqa: UP007
DTypeLike = Union[str, type[Any], np.dtype, SupportsDType]  # noqa: UP007
