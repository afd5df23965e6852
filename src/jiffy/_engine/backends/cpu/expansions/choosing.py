"""Which operations the CPU writes in its own way. Each way is loaded when a program first needs it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from jiffy._engine.core.tracing import builtin_primitives


def expansion_of(primitive: Any) -> Callable[..., Any] | None:
    """A function of the target, the operands and the parameters, which may return NotImplemented."""
    name = primitive.name
    if builtin_primitives.get(name) != primitive:  # A library may use the same name.
        return None
    if name in ("dot_general", "conv_general_dilated"):
        from jiffy._engine.backends.cpu.expansions.products import expand_convolution, expand_dot

        return expand_dot if name == "dot_general" else expand_convolution
    if name in ("sort", "top_k"):
        from jiffy._engine.backends.cpu.expansions.sorts import expand_sort, expand_top

        return expand_sort if name == "sort" else expand_top
    if name == "fft":
        from jiffy._engine.backends.cpu.expansions.fourier import expand_fft

        return expand_fft
    if name == "gather":
        from jiffy._engine.backends.cpu.expansions.flat_indices import with_flat_indices

        return lambda target, *args, **params: with_flat_indices(primitive, *args, **params)
    if name == "triangular_solve":
        from jiffy._engine.backends.cpu.expansions.solves import expand_triangular_solve

        return expand_triangular_solve
    if name.partition("-")[0] == "scatter":
        from jiffy._engine.backends.cpu.expansions.scatters import expand_scatter

        return partial(expand_scatter, primitive)
    if name in ("reduce_window_sum", "reduce_window_max", "reduce_window_min"):
        from jiffy._engine.backends.cpu.expansions.pooling import expand_pool

        return partial(expand_pool, primitive)
    if name in ("sparse_product", "sparse_entry_rows"):
        from jiffy._engine.backends.cpu.sparse.calls import expand_entry_rows, expand_sparse_product

        return expand_sparse_product if name == "sparse_product" else expand_entry_rows
    return None
