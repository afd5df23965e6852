"""The two halves of reverse mode, as functions that are compiled apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.api.derivatives.autodiff import select_arguments, vjp
from jiffy._engine.api.functions import check_callable, looks_like


def fwd_and_bwd(
    fun: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool = False, jitted: bool = True
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`forward(*args)` gives the result, the residuals and any `aux`. `backward(residuals, cotangent)` gives gradients.

    Those are for the arguments at `argnums`. Unless `jitted` is off, each half is compiled once for all its calls.
    """
    check_callable(fun, "fwd_and_bwd")

    def forward(*args: Any, **kwargs: Any) -> Any:
        restricted, inputs, tree, _ = select_arguments(fun, argnums, args, kwargs)
        return vjp(restricted, *tree.unflatten(inputs), has_aux=has_aux)

    def backward(residuals: Callable[[Any], Any], cotangent: Any) -> Any:
        gradients = residuals(cotangent)
        return gradients[0] if hasattr(argnums, "__index__") else gradients

    named = looks_like(fun, forward)
    return (jit(named), jit(backward)) if jitted else (named, backward)
