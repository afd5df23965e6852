"""Arrays in NumPy's `.npy` and `.npz` files."""

from __future__ import annotations

from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array, ArrayLike


def _on_host(value: Any) -> Any:
    """Converted before the file is opened, so that a tracer or a key raises without emptying an existing file."""
    return np.asarray(value) if isinstance(value, Array) else value


def save(file: Any, arr: ArrayLike, allow_pickle: bool = True) -> None:
    """Write one array to a `.npy` file."""
    np.save(file, np.asanyarray(arr), allow_pickle=allow_pickle)


def savez(file: Any, *args: ArrayLike, allow_pickle: bool = True, **kwds: ArrayLike) -> None:
    """Write several arrays to a `.npz` file, under their keywords or as `arr_0`, `arr_1` and so on."""
    # NumPy before 2.2 would store this option as one more array.
    options: dict[str, Any] = {} if allow_pickle else {"allow_pickle": False}
    np.savez(file, *map(_on_host, args), **options, **{name: _on_host(value) for name, value in kwds.items()})


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Read a `.npy` file as an array. Archives, and contents that are not numbers, come back as NumPy gives them."""
    contents = np.load(file, *args, **kwargs)
    if not isinstance(contents, np.ndarray):
        return contents
    if contents.dtype == np.dtype("V2"):  # The format has no name for bfloat16, and records only its width.
        contents = contents.view(dtypes.named("bfloat16"))
    return contents if dtypes.kind(contents.dtype) == "?" else jnp.asarray(contents)
