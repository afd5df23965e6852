"""NumPy's functions, on immutable arrays that can be compiled, differentiated and mapped."""

import typing as _typing

from jiffy._engine.base import dtypes as _dtypes
from jiffy._naming import attach as _attach
from jiffy.numpy._scalar_types import scalar_type as _scalar_type

_load, _dir, _names = _attach(globals())


def __getattr__(name: str) -> _typing.Any:
    """ml_dtypes is slow to import, and its releases differ in the types that they have."""
    if name == "__all__":
        return sorted({*_names, *_dtypes.installed_ml_dtypes()})
    if name in _dtypes.ML_DTYPE_NAMES and name in _dtypes.installed_ml_dtypes():
        return globals().setdefault(name, _scalar_type(name))
    return _load(name)


def __dir__() -> list[str]:
    return sorted({*_dir(), *_dtypes.installed_ml_dtypes()})
