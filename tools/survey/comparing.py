"""The one rule by which a job's results agree.

Each named result must have the same leaves, of the same shapes and dtypes. Integers and booleans must be equal. Floats
must share half their digits: no error above sqrt(eps) times the largest magnitude in that result, which is 3.5e-4 in
single precision and 1.5e-8 in double.
"""

from __future__ import annotations

import numpy as np


def _types(leaves: list[np.ndarray]) -> list[str]:
    return [f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves]


def _difference(ours: list[np.ndarray], theirs: list[np.ndarray]) -> str | None:
    if len(ours) != len(theirs):
        return f"{len(ours)} arrays for JAX's {len(theirs)}"
    for our_type, their_type in zip(_types(ours), _types(theirs)):
        if our_type != their_type:
            return f"{our_type} for JAX's {their_type}"
    scale = max((np.abs(leaf).max(initial=0) for leaf in theirs if leaf.dtype.kind in "fc"), default=0)
    if not any(leaf.size for leaf in theirs) or not all(np.isfinite(leaf).all() for leaf in theirs):
        return "JAX's result is empty or not finite, so the job shows nothing"
    for our, their in zip(ours, theirs):
        if their.dtype.kind not in "fc":
            if unequal := np.count_nonzero(our != their):
                return f"{unequal} of {their.size} {their.dtype} values differ"
        elif not (error := np.abs(our - their).max(initial=0)) <= np.sqrt(np.finfo(their.dtype).eps) * scale:
            return f"off by {error:.2g} in {scale:.2g}"
    return None


def disagreement(ours: dict[str, list[np.ndarray]], theirs: dict[str, list[np.ndarray]]) -> str | None:
    """What differs, or None."""
    found = [f"{name}: {text}" for name in theirs if (text := _difference(ours[name], theirs[name]))]
    return "; ".join(found) or None
