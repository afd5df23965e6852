"""A call's keyword arguments, as the constants that its handler reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.primitives.calls.foreign import TYPE_NUMBERS, Attribute


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _attribute(name: str, value: Any) -> Attribute:
    if not isinstance(name, str):
        raise TypeError(f"{here()}: the name of an attribute must be a string, but got {name!r}.")
    if isinstance(value, str | bytes):
        return Attribute(name.encode(), "string", None, bytes(as_bytes(value)))
    if isinstance(value, Mapping):
        return Attribute(name.encode(), "dictionary", None, as_attributes(value))
    if isinstance(value, Tracer):
        raise TypeError(
            f"{here()}: the attribute {name!r} is traced, but attributes are constants. Make it an operand."
        )
    array = np.asarray(value)
    if array.dtype.name not in TYPE_NUMBERS:
        raise TypeError(
            f"{here()}: the attribute {name!r} must be a number, an array, a string or a dictionary, but is {value!r}."
        )
    array = array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
    return Attribute(name.encode(), "array" if array.ndim else "scalar", array.dtype, array.tobytes())


def as_attributes(named: Mapping[str, Any]) -> tuple[Attribute, ...]:
    """Python's numbers have 64 bits, whatever `jax_enable_x64` says. Handlers search by name, so they are sorted."""
    return tuple(sorted([_attribute(name, value) for name, value in named.items()], key=lambda each: each.name))
