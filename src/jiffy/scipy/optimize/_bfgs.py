"""`minimize`, which checks its arguments and chooses one of the two forms of BFGS. Old pickles name this file."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.api.derivatives.autodiff import value_and_grad
from jiffy._engine.base import dtypes
from jiffy._engine.base.source import api_boundary, here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy.numpy._promotion import INEXACT, promote_one, refuse_complex
from jiffy.numpy.linalg._arguments import check_choice
from jiffy.scipy.optimize._full_matrix import bfgs
from jiffy.scipy.optimize._limited_memory import lbfgs
from jiffy.scipy.optimize._search import (
    OptimizeResults,
)

_LIMITED = "L-BFGS-EXPERIMENTAL-DO-NOT-RELY-ON-THIS"


@api_boundary
def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise the scalar `fun(x, *args)` over the vector x, from `x0`.

    The options are `maxiter`, `gtol` (by default `tol`, or 1e-5) and the gradient's `norm`. The method "BFGS" adds
    `line_search_maxiter`. The method "l-bfgs-experimental-do-not-rely-on-this", which takes complex vectors too, adds
    `maxcor` (the steps that it remembers), `ftol` (the least decrease), `maxfun`, `maxgrad` and `maxls`.
    """
    check_choice("minimize", "method", str(method).upper(), ("BFGS", _LIMITED))
    is_limited = str(method).upper() == _LIMITED
    if not isinstance(args, tuple):
        raise TypeError(f"{here()}: minimize takes its args as a tuple, but got a {type(args).__name__}.")
    x = promote_one("minimize", x0, INEXACT)
    x = x if is_limited else refuse_complex("minimize", x)
    if x.ndim != 1:
        raise ValueError(f"{here()}: minimize needs a vector for x0, but got shape {x.shape}.")
    chosen: dict[str, Any] = {"maxiter": 200 * x.size, "norm": math.inf, "gtol": 1e-5 if tol is None else tol}
    limits = {"maxcor": 10, "ftol": 1e7 * 2.0**-52, "maxfun": math.inf, "maxgrad": math.inf, "maxls": 20}
    chosen |= limits if is_limited else {"line_search_maxiter": 10}
    for name, value in (options or {}).items():
        check_choice("minimize", "option", name, tuple(chosen))
        chosen[name] = chosen[name] if value is None else value

    # A complex vector is searched as its real parts and then its imaginary ones.
    size, is_complex = x.size, dtypes.kind(x.dtype) == "c"
    start = jnp.concatenate([x.real, x.imag]) if is_complex else x.astype(x.dtype)

    def whole(parts: Array) -> Array:
        return lax.complex(parts[:size], parts[size:]) if is_complex else parts

    def objective(at: Array) -> tuple[Array, Array]:
        value, gradient = value_and_grad(lambda parts: fun(whole(parts), *args))(at)
        return value.astype(start.dtype), gradient

    result = (lbfgs if is_limited else bfgs)(objective, start, **chosen)
    return result._replace(x=whole(result.x), jac=whole(result.jac).conj()) if is_complex else result
