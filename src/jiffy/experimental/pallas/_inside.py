"""What the body of a kernel calls: its place in the grid, control flow, temporary Refs and debugging."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import wraps
from typing import Any

from jiffy import debug, lax, numpy as jnp
from jiffy._engine.api.refs.ref import Ref, free_ref, freeze, new_ref
from jiffy._engine.base import dtypes, here
from jiffy._engine.base.config import Option, Reach
from jiffy._engine.core import Array, ShapedArray, shaped, state
from jiffy._engine.core.tracing import Tracer, named_axis
from jiffy.experimental import checkify
from jiffy.experimental.pallas._launch import unwritten
from jiffy.experimental.pallas._numbers import cdiv
from jiffy.tree_util import tree_map

enable_debug_checks = Option("jax_pallas_enable_debug_checks", False, reach=Reach.PROGRAMS)


@dataclass(frozen=True, eq=False)
class _Step:
    ids: Sequence[Array]
    sizes: Sequence[Any]


def at_step(ids: Sequence[Array], sizes: Sequence[Any]) -> AbstractContextManager[None]:
    """It poses as a named axis, since those are part of every trace's key: no helper keeps another kernel's ids."""
    return named_axis(_Step(ids, sizes), 1)


def _step(function: str, axis: int) -> _Step:
    step = next((name for name, _ in reversed(state.axes) if type(name) is _Step), None)
    if step is None:
        raise ValueError(f"{here()}: {function} can be called only inside a kernel of pallas_call.")
    if axis not in range(len(step.ids)):
        raise ValueError(f"{here()}: {function} got the axis {axis}, but the grid has {len(step.ids)} axes.")
    return step


def program_id(axis: int) -> Array:
    """Where the running step is along an axis of the grid."""
    return _step("program_id", axis).ids[axis]


def num_programs(axis: int) -> int | Array:
    """The size of an axis of the grid."""
    return _step("num_programs", axis).sizes[axis]


def when(condition: Any, /) -> Callable[[Callable[[], None]], None]:
    """A decorator that runs a function at once, if the condition holds."""

    def run(function: Callable[[], None]) -> None:
        if isinstance(condition, Tracer):
            lax.cond(condition, function, lambda: None)
        elif condition:
            function()

    return run


def loop(
    lower: Any, upper: Any, *, init_carry: Any = None, step: Any = 1, unroll: int | bool | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that runs a function at once, on each index of `range(lower, upper, step)`.

    With an `init_carry`, the function also takes the carry and gives the next, and the decorator gives the last.
    """
    if not isinstance(step, Tracer) and not step:
        raise ValueError(f"{here()}: the step of a loop cannot be 0.")

    def run(body: Callable[..., Any]) -> Any:
        def advance(number: Array, carry: Any) -> Any:
            index = lower + number * step
            if init_carry is not None:
                return body(index, carry)
            body(index)
            return None

        return lax.fori_loop(0, cdiv(upper - lower, step), advance, init_carry, unroll=unroll)

    return run


def type_of_memory(given: Any, where: str) -> ShapedArray:
    if not (hasattr(given, "shape") and hasattr(given, "dtype")) or isinstance(given, type):
        raise TypeError(f"{here()}: {where} may hold only what has a shape and a dtype, but got {given!r}.")
    return shaped(tuple(given.shape), dtypes.canonicalize_dtype(given.dtype, True))


def run_scoped(f: Callable[..., Any], *types: Any, collective_axes: Any = (), **kw_types: Any) -> Any:
    """Call `f` with a new Ref for each type, such as `tpu.VMEM(shape, dtype)`. They last until it returns."""
    if collective_axes != ():
        raise NotImplementedError(f"{here()}: jiffy does not support collective_axes, as it has no meshes of cores.")

    def allocate(given: Any) -> Ref:
        aval = type_of_memory(given, "run_scoped's types")
        return new_ref(unwritten(aval.dtype, aval.shape))

    args, kwargs = refs = tree_map(allocate, (types, kw_types))
    result = f(*args, **kwargs)
    tree_map(free_ref, refs)
    return result


def with_scoped(*types: Any, collective_axes: Any = (), **kw_types: Any) -> Callable[..., Any]:
    """A decorator. Each call of the function gets new Refs as from `run_scoped`, after its own arguments."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            def body(*refs: Any, **named: Any) -> Any:
                return function(*args, *refs, **kwargs, **named)

            return run_scoped(body, *types, collective_axes=collective_axes, **kw_types)

        return scoped

    return decorate


def run_state(f: Callable[[Any], None]) -> Callable[[Any], Any]:
    """From a function that updates a pytree of Refs, one that takes their first contents and gives their last."""

    def pure(values: Any) -> Any:
        refs = tree_map(new_ref, values)
        f(refs)
        return tree_map(freeze, refs)

    return pure


def empty(shape: Any, dtype: Any, *, out_sharding: Any = None) -> Array:
    """An array that is to be overwritten. It holds zeros."""
    return jnp.zeros(shape, dtype, out_sharding=out_sharding)


def empty_like(x: Any) -> Any:
    """`empty`, for the shape and the dtype of each leaf."""
    return tree_map(lambda leaf: empty(leaf.shape, leaf.dtype), x)


def empty_ref_like(x: Any) -> Ref:
    """A Ref to `empty_like(x)`."""
    return new_ref(empty_like(x))


def debug_print(fmt: str, *args: Any) -> None:
    """Print at run time. The values go in the `{}` of `fmt`, or after it if it has none."""
    has_fields = any(field is not None for _, field, _, _ in string.Formatter().parse(fmt))
    debug.print(fmt if has_fields else fmt + " {}" * len(args), *args)


def debug_check(condition: Any, message: str) -> None:
    """Under `enable_debug_checks`, raise at run time unless the condition holds. Otherwise do nothing."""
    if enable_debug_checks.value:
        checkify.check(condition, message.replace("{", "{{").replace("}", "}}"))
