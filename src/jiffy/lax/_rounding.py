"""Simulating narrower float formats."""

from __future__ import annotations

import operator

from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.primitives.basic import fewer_bits as precision
from jiffy._engine.primitives.basic.families import check_kind


def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to nearest even in a format with these widths and no subnormal numbers. The dtype stays."""
    x, exponent_bits, mantissa_bits = as_array(operand), operator.index(exponent_bits), operator.index(mantissa_bits)
    check_kind("reduce_precision", x.dtype, "f")
    if exponent_bits < 1 or mantissa_bits < 0:
        raise ValueError(f"{here()}: no float has {exponent_bits} exponent bits and {mantissa_bits} mantissa bits.")
    return precision.reduce_precision(x, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)
