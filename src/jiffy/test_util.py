"""Checking derivatives against central differences, along random directions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.api.derivatives.autodiff import jvp, vjp
from jiffy._engine.base import dtypes
from jiffy._engine.core.concrete import as_array
from jiffy._engine.trees.flattening import tree_leaves, tree_map

__all__ = ["check_grads", "check_jvp", "check_vjp"]

_STEP = 1e-4
# The tolerance for a float whose mantissa has up to this many bits.
_TOLERANCES = ((1, 1.0), (7, 1e-1), (10, 1e-2), (23, 2e-3), (52, 1e-5))


def _is_inexact(x: Any) -> bool:
    return dtypes.is_inexact(as_array(x).dtype)


def _as_tangent(x: Any) -> Any:
    return x if _is_inexact(x) else np.zeros(np.shape(x), dtypes.float0)


def _random_tangent(rng: np.random.RandomState, x: Any) -> np.ndarray:
    x = as_array(x)
    if not _is_inexact(x):
        return _as_tangent(x)
    imaginary = 1j * rng.standard_normal(x.shape) if dtypes.kind(x.dtype) == "c" else 0
    return np.asarray(rng.standard_normal(x.shape) + imaginary, x.dtype)


def _difference(f: Callable[..., Any], args: Any, direction: Any, eps: float) -> Any:
    def at(step: float) -> Any:
        moved = tree_map(lambda x, dx: as_array(x) + step * as_array(dx) if _is_inexact(x) else x, args, direction)
        return f(*moved)

    return tree_map(lambda a, b: (as_array(a) - b) / (2 * eps) if _is_inexact(a) else a, at(eps), at(-eps))


def _inner_product(xs: Any, ys: Any) -> float:
    pairs = [pair for pair in zip(tree_leaves(xs), tree_leaves(ys), strict=True) if all(map(_is_inexact, pair))]
    return float(sum(np.sum(np.asarray(x, np.complex128) * np.asarray(y, np.complex128)).real for x, y in pairs))


def _tolerance(given: Any, values: Any) -> float:
    """The user's tolerance, which may be a dict by dtype, or one that suits the least precise of the values."""
    kinds = [as_array(x).dtype for x in tree_leaves(values) if _is_inexact(x)] or [dtypes.float64]
    dtype = min(kinds, key=lambda dtype: dtypes.finfo(dtype).nmant)
    if isinstance(given, dict):
        given = {dtypes.to_dtype(key): value for key, value in given.items()}.get(dtype)
    return next(usual for bits, usual in _TOLERANCES if dtypes.finfo(dtype).nmant <= bits) if given is None else given


def _assert_close(actual: Any, expected: Any, atol: float, rtol: float, what: str) -> None:
    # Rounding errors grow with the number of elements, as in JAX's checks, whose tolerances carry over.
    for a, b in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if _is_inexact(b):
            wide, scale = np.complex128 if np.iscomplexobj(b) else np.float64, max(np.size(b), 1)
            np.testing.assert_allclose(
                np.asarray(a, wide), np.asarray(b, wide), rtol * scale, atol * scale, err_msg=what
            )


def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[Any],
    atol: Any = None,
    rtol: Any = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise `AssertionError` unless `f_jvp(args, tangents)` gives the value and the derivative of `f`."""
    direction = tree_map(functools.partial(_random_tangent, np.random.RandomState(0)), args)
    value, tangent = f_jvp(args, direction)
    atol, rtol = _tolerance(atol, value), _tolerance(rtol, value)
    _assert_close(value, f(*args), atol, rtol, f"{err_msg} primal")
    _assert_close(tangent, _difference(f, args, direction, eps), atol, rtol, f"{err_msg} tangent")


def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[Any],
    atol: Any = None,
    rtol: Any = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise `AssertionError` unless `f_vjp(*args)` gives the value of `f` and the transpose of its derivative."""
    random_tangent = functools.partial(_random_tangent, np.random.RandomState(0))
    value, pull_back = f_vjp(*args)
    direction, cotangent = tree_map(random_tangent, args), tree_map(random_tangent, value)
    atol, rtol = _tolerance(atol, (args, value)), _tolerance(rtol, (args, value))
    _assert_close(value, f(*args), atol, rtol, f"{err_msg} primal")
    expected = _inner_product(_difference(f, args, direction, eps), cotangent)
    _assert_close(_inner_product(direction, pull_back(cotangent)), expected, atol, rtol, f"{err_msg} cotangent")


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Any = None,
    rtol: Any = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless every derivative up to `order`, in every mix of `modes`, matches differences."""
    modes = (modes,) if isinstance(modes, str) else modes
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f"modes must hold 'fwd', 'rev' or both, but got {modes!r}.")

    def check(g: Callable[..., Any], inputs: tuple[Any, ...], remaining: int, path: str) -> None:
        def pulled_back(*xs: Any) -> Any:
            value, pull_back = vjp(g, *xs)
            return pull_back(tree_map(_as_tangent, value))

        if "fwd" in modes:
            check_jvp(g, functools.partial(jvp, g), inputs, atol, rtol, eps or _STEP, f"JVP{path}")
            if remaining > 1:
                tangents = tree_map(_as_tangent, inputs)
                check(functools.partial(jvp, g), (inputs, tangents), remaining - 1, f" of JVP{path}")
        if "rev" in modes:
            check_vjp(g, functools.partial(vjp, g), inputs, atol, rtol, eps or _STEP, f"VJP{path}")
            if remaining > 1:
                check(pulled_back, inputs, remaining - 1, f" of VJP{path}")

    check(f, tuple(args), order, "")
