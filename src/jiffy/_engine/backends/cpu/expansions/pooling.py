"""Pooling with no padded copy, where one test for the padding serves a whole vector."""

from __future__ import annotations

import math
from typing import Any

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.compiler.graph.nodes import compiler_primitive
from jiffy._engine.core import Array
from jiffy._engine.kernel import folds
from jiffy._engine.kernel.forms import View
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import scalar_like
from jiffy._engine.primitives.products.windows import ReduceWindow, sliding_windows

LARGEST_WINDOW = 9  # It is written out, so that the tests are outside the innermost loop.

_padded_view_p = compiler_primitive("padded_view", type_rule=views.pad_p.type_rule, form=View(views.pad_p.form.element))


def expand_pool(pool: ReduceWindow, target: CpuTarget, x: Array, **params: Any) -> Any:
    window, strides = params["window_dimensions"], params["window_strides"]
    config = tuple([(*pair, step - 1) for pair, step in zip(params["padding"], params["base_dilation"])])
    if (
        not x.size
        or x.itemsize < 4
        or not any(map(any, config))
        or any(config[-1])
        or x.shape[-1] * x.itemsize < target.vector_bytes
    ):
        return NotImplemented
    if math.prod(window) > LARGEST_WINDOW or max(window) > folds.UNROLLED_FOLD:
        return NotImplemented
    padded = _padded_view_p.bind(x, scalar_like(folds.identity(pool.whole.op, x.dtype), x.dtype), padding_config=config)
    result = sliding_windows(padded, window, strides, params["window_dilation"])
    for axis in reversed(range(x.ndim)):
        result = pool.whole(result, (axis,))
    return result
