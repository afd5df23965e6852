"""The list of probes, and the checks they make. A probe returns what it found, or raises to fail."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

PROBES: dict[str, Callable[[], str]] = {}


def probe(function: Callable[[], str]) -> Callable[[], str]:
    PROBES[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function


def require(condition: Any, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def require_equal(found: Any, expected: Any, what: str) -> None:
    """Exact equality, in which NaN equals NaN and 0.0 differs from -0.0."""
    found, expected = (np.ravel(x) for x in np.broadcast_arrays(cupy.asnumpy(found), expected))
    same = ((found == expected) & (np.signbit(found) == np.signbit(expected))) | (np.isnan(found) & np.isnan(expected))
    at = int(np.argmin(same))
    require(same.all(), f"{what}: {np.sum(~same)} of {same.size} differ, first {found[at]} for {expected[at]} at {at}")


def require_close(found: Any, expected: Any, tolerance: float, what: str) -> float:
    """Check the relative error in the 2-norm, and return it."""
    error = float(np.linalg.norm(cupy.asnumpy(found) - expected) / np.linalg.norm(expected))
    require(error <= tolerance, f"{what}: relative error {error:.1e} is above {tolerance:.0e}")
    return error


def refusal(kind: type[Exception], action: Callable[[], Any], what: str) -> str:
    """The start of the error that `action` must raise."""
    try:
        action()
    except kind as error:
        return f"{type(error).__name__}({str(error).partition(':')[0][:80]})"
    raise AssertionError(f"{what} was not refused")
