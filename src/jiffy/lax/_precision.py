"""Requests for precision. Without one, products are taken at full precision."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from jiffy._engine.base import dtypes
from jiffy._engine.base.config import settings
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array
from jiffy._engine.primitives.basic.elementwise import convert
from jiffy._engine.topology.devices import roster

PrecisionLike = Any
_PRECISION_NAMES: dict[Any, int] = {
    **dict.fromkeys((None, "default", "fastest", "bfloat16"), 0),
    **dict.fromkeys(("high", "bfloat16_3x", "tensorfloat32"), 1),
    **dict.fromkeys(("highest", "float32"), 2),
}


class Precision(enum.Enum):
    """The least precision that a product may use. Its lower-case names convert too."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return cls(_PRECISION_NAMES[value]) if value in _PRECISION_NAMES else None

    def __repr__(self) -> str:
        return f"Precision.{self.name}"

    def __str__(self) -> str:
        return self.name


class DotAlgorithm(NamedTuple):
    """The dtypes that a product's operands are rounded to, and the least precise one that it may sum in."""

    lhs_precision_type: Any
    rhs_precision_type: Any
    accumulation_type: Any
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


class DotAlgorithmPreset(enum.Enum):
    """Common algorithms, named LEFT_RIGHT_SUM."""

    DEFAULT = enum.auto()
    ANY_F8_ANY_F8_F32 = enum.auto()
    ANY_F8_ANY_F8_F32_FAST_ACCUM = enum.auto()
    ANY_F8_ANY_F8_ANY = enum.auto()
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = enum.auto()
    F16_F16_F16 = enum.auto()
    F16_F16_F32 = enum.auto()
    BF16_BF16_BF16 = enum.auto()
    BF16_BF16_F32 = enum.auto()
    BF16_BF16_F32_X3 = enum.auto()
    BF16_BF16_F32_X6 = enum.auto()
    BF16_BF16_F32_X9 = enum.auto()
    TF32_TF32_F32 = enum.auto()
    TF32_TF32_F32_X3 = enum.auto()
    F32_F32_F32 = enum.auto()
    F64_F64_F64 = enum.auto()


_PRESET_DTYPES = {"F16": "float16", "BF16": "bfloat16", "TF32": "float32", "F32": "float32", "F64": "float64"}


def allows_tf32(precision: Any) -> bool:
    """Whether this `precision`, or else the default that has been set, is met by a GPU's 10-bit mantissas."""
    precision = settings.default_matmul_precision if precision is None else precision
    if precision is None or not roster.has_accelerator:
        return False
    levels = precision if type(precision) in (tuple, list) else (precision,)
    names = [str(getattr(level, "name", level)).lower() for level in levels]
    return all(_PRECISION_NAMES.get(name, 2) < 2 or name == "tf32_tf32_f32" for name in names)


def with_precision(lhs: Array, rhs: Array, precision: Any) -> tuple[Array, Array]:
    """Check a `precision` argument, and round the operands if it is an algorithm that says so."""
    if isinstance(precision, str) and precision in DotAlgorithmPreset.__members__:
        precision = DotAlgorithmPreset[precision]
    if isinstance(precision, DotAlgorithmPreset):
        name = _PRESET_DTYPES.get(precision.name.partition("_")[0])
        if name is None or precision.name[-2] == "X":
            return lhs, rhs
        precision = DotAlgorithm(name, name, name)
    if isinstance(precision, DotAlgorithm):
        if precision.num_primitive_operations > 1:
            return lhs, rhs
        return convert(lhs, dtypes.to_dtype(precision[0])), convert(rhs, dtypes.to_dtype(precision[1]))
    for level in precision if isinstance(precision, (tuple, list)) and len(precision) == 2 else (precision,):
        if not isinstance(level, Precision) and not (isinstance(level, str | None) and level in _PRECISION_NAMES):
            raise ValueError(
                f"{here()}: precision must be None, a Precision or its name, a pair of those, or an algorithm, "
                f"but got {precision!r}."
            )
    return lhs, rhs
