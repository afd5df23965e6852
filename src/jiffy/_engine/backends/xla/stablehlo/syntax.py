"""How MLIR's text spells types, constants, attributes and strings."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jiffy._engine.base import DType, dtypes
from jiffy._engine.core import ShapedArray

MOST_READABLE_ELEMENTS = 16  # A larger constant is written as its bytes.


def element_type(dtype: DType) -> str:
    """A key is its 64 bits, and float0, which holds nothing, takes the smallest type there is."""
    if dtypes.is_wide_key(dtype):
        raise NotImplementedError(f"StableHLO has no type for {dtype}. Use a generator whose keys fit in 64 bits.")
    dtype = dtypes.storage(dtype)
    kind, name = dtypes.kind(dtype), dtype.name
    if kind in "b0":
        return "i1"
    if kind == "c":
        return f"complex<{element_type(dtypes.to_real(dtype))}>"
    if kind in "iu":
        return name.replace("int", "i")
    width, _, layout = name.replace("float", "f").partition("_")
    return width + layout.upper()


def tensor_type(aval: ShapedArray) -> str:
    return f"tensor<{''.join([f'{size}x' for size in aval.shape])}{element_type(aval.dtype)}>"


def tensor_types(avals: Iterable[ShapedArray]) -> str:
    return ", ".join(map(tensor_type, avals))


def _number(x: np.ndarray) -> str:
    kind = dtypes.kind(x.dtype)
    if kind == "b":
        return "true" if x else "false"
    if kind in "iu":
        return str(int(x))
    if kind == "c":
        return f"({_number(x.real)}, {_number(x.imag)})"
    if not np.isfinite(float(x)):
        return f"0x{int(x.view(f'u{x.itemsize}')):X}"
    # Nine digits tell any two float32s apart. MLIR wants a point in every float.
    digits, e, exponent = (repr(float(x)) if x.itemsize == 8 else f"{float(x):.9g}").partition("e")
    return digits + ".0" * ("." not in digits) + e + exponent


def _nested(x: np.ndarray) -> str:
    return f"[{', '.join([_nested(x[n, ...]) for n in range(len(x))])}]" if x.ndim else _number(x)


def dense(value: np.ndarray) -> str:
    """The contents of a constant."""
    if not value.size:
        return "dense<>"
    if not value.itemsize:
        return "dense<false>"
    # How the bytes of types narrower than a byte are packed has changed between versions of MLIR.
    fills_bytes = value.itemsize > 1 or value.dtype.kind in "iu"
    if value.size > MOST_READABLE_ELEMENTS and fills_bytes:
        return f'dense<"0x{value.tobytes().hex()}">'
    return f"dense<{_nested(value)}>"


def listed(values: Iterable[Any]) -> str:
    return f"[{', '.join([str(int(value)) for value in values])}]"


def integers(values: Iterable[Any]) -> str:
    inside = listed(values)[1:-1]
    return f"array<i64: {inside}>" if inside else "array<i64>"


def pairs(values: Iterable[Iterable[int]]) -> str:
    rows = list(map(listed, values))
    return f"dense<{'[' + ', '.join(rows) + ']' if rows else ''}> : tensor<{len(rows)}x2xi64>"


def attribute(value: Any) -> str:
    """A string is taken to be MLIR already."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return f"{int(value)} : i64" if isinstance(value, (int, np.integer)) else integers(value)


def structure(name: str, **fields: Any) -> str:
    """An attribute made of named axes and lists of axes."""
    parts = [f"{key} = {value if type(value) is int else listed(value)}" for key, value in fields.items()]
    return f"#stablehlo.{name}<{', '.join(parts)}>"


def choice(name: str, value: str) -> str:
    return f"#stablehlo<{name} {value}>"


def quoted(text: str) -> str:
    """Any text as a string literal."""
    raw = text.encode(errors="backslashreplace")
    return (
        '"' + "".join([chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in raw]) + '"'
    )
