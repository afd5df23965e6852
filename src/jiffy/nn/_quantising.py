"""A product whose operands are rounded, block by block, to a small float format with a scale for each block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.custom.custom_derivatives import custom_vjp
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._naming import stored

_EXPONENT, _MANTISSA = 0x7F800000, 0x007FFFFF  # Of a float32.


@stored
@dataclass
class BlockScaleConfig:
    """How to round one operand. `global_scale`, if there is one, multiplies all the blocks' scales."""

    mode: str
    block_size: int
    data_type: Any
    scale_type: Any
    global_scale: Any


def get_scaled_dot_general_config(mode: str, global_scale: ArrayLike | None = None) -> BlockScaleConfig:
    """For `scaled_dot_general`: "mxfp8" is 8-bit floats in blocks of 32, and "nvfp4" 4-bit ones in blocks of 16."""
    if mode == "nvfp4":
        scale = jnp.ones(1, dtypes.float32) if global_scale is None else global_scale
        return BlockScaleConfig(mode, 16, dtypes.named("float4_e2m1fn").type, dtypes.named("float8_e4m3fn").type, scale)
    if mode != "mxfp8":
        raise ValueError(f"{here()}: the mode of quantisation is 'mxfp8' or 'nvfp4', but got {mode!r}.")
    if global_scale is not None:
        raise ValueError(f"{here()}: only the mode 'nvfp4' has a global_scale.")
    return BlockScaleConfig(mode, 32, dtypes.named("float8_e4m3fn").type, dtypes.named("float8_e8m0fnu").type, None)


class _Format(NamedTuple):
    """The static part of a configuration."""

    mode: str
    block_size: int
    data_type: Any
    scale_type: Any


def _largest(dtype: Any) -> float:
    return float(dtypes.finfo(dtype).max)


def _through(x: Array, dtype: Any) -> Array:
    return jnp.clip(x, -_largest(dtype), _largest(dtype)).astype(dtype).astype(dtypes.float32)


def _rounded(x: Array, form: _Format, overall: Array) -> Array:
    """The nearest values that the format has, in blocks along the last axis."""
    if x.shape[-1] % form.block_size:
        raise ValueError(
            f"{here()}: {form.mode} needs each length that a product sums over, in its gradient too, to be a multiple "
            f"of {form.block_size}, but got {x.shape[-1]}."
        )
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // form.block_size, form.block_size) / overall
    scales = abs(blocks).max(-1, keepdims=True) / _largest(form.data_type)
    if form.mode == "mxfp8":  # Up to a power of two.
        scales = ((scales.view(dtypes.int32) + _MANTISSA) & _EXPONENT).view(dtypes.float32)
    else:
        scales = _through(scales, form.scale_type)
    return (_through(blocks / jnp.where(scales > 0, scales, 1), form.data_type) * scales * overall).reshape(x.shape)


def _product(x: Array, y: Array) -> Array:
    return lax.dot_general(x, y, (((2,), (2,)), ((0,), (0,))))


@partial(custom_vjp, nondiff_argnums=(0,))
def _quantised(forms: Sequence[_Format], x: Array, y: Array, scales: Sequence[Array]) -> Array:
    return _product(*map(_rounded, (x, y), forms, scales))


def _backward(forms: Sequence[_Format], saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    """Rounding counts as the identity. With mxfp8 these products round too; with nvfp4 what saturated gets nothing."""
    *operands, scales = saved

    def gradient(own: int, incoming: Array) -> Array:
        other, form = operands[1 - own].mT, forms[own]
        if form.mode == "mxfp8":
            return _product(_rounded(incoming, forms[2], scales[2]), _rounded(other, forms[1 - own], scales[1 - own]))
        limit = scales[own] * _largest(form.data_type) * _largest(form.scale_type)
        return jnp.where(abs(operands[own]) <= limit, _product(incoming, other), 0)

    return gradient(0, cotangent), gradient(1, cotangent.mT), None


_quantised.defvjp(lambda forms, *operands: (_quantised(forms, *operands), operands), _backward)


def quantised_product(x: Array, y: Array, configs: Sequence[BlockScaleConfig]) -> Array:
    """Contract float32 arrays (B, M, K) and (B, N, K). The configurations are for each, and for the cotangent."""
    if len(configs) != 3 or len({config.mode for config in configs}) != 1:
        raise ValueError(f"{here()}: scaled_dot_general needs three configs of one mode: for lhs, rhs and gradients.")
    forms = tuple([_Format(each.mode, each.block_size, each.data_type, each.scale_type) for each in configs])
    scales = [jnp.asarray(1 if each.global_scale is None else each.global_scale, dtypes.float32) for each in configs]
    return _quantised(forms, x, y, [scale.reshape(()) for scale in scales])
