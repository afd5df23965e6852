"""Operations that tell a compiler where or how to run something, and leave values as they are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from jiffy._engine.base.config import export_platforms
from jiffy._engine.base.sizes import Shape
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Tracer, eval_trace, state
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.primitives.basic.elementwise import convert_element_type
from jiffy._engine.runtime.placing.placement import PlacedArray
from jiffy._engine.runtime.placing.transfers import device_put, reshard
from jiffy._engine.topology.devices import default_backend
from jiffy._engine.topology.sharding import as_far_as_it_divides, is_spread
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten

T = TypeVar("T")


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """The same pytree, laid out as `shardings` says. Under `jit`, an axis that does not divide is left whole."""
    leaves, tree = tree_flatten(x)
    layouts = broadcast_prefix(shardings, x, is_none)
    if state.trace is not eval_trace:
        layouts = [as_far_as_it_divides(layout, typeof(leaf).shape) for leaf, layout in zip(leaves, layouts)]
    return tree.unflatten(map(device_put, leaves, layouts))


def placed_like(x: Any, shape: Shape) -> Any:
    """Where an array goes that is made in the image of `x`, if that is committed to a device or a sharding."""
    is_placed = type(x) is PlacedArray and x.committed and (shape == x.shape or not is_spread(x.device))
    if isinstance(x, (Tracer, ShapeDtypeStruct)) and shape == x.shape:
        return typeof(x).cut
    return x.device if is_placed else None


def laid_out(result: T, out_sharding: Any) -> T:
    """What a function that takes `out_sharding` returns. A call costs less than a decorator would in eager mode."""
    return result if out_sharding is None else reshard(result, out_sharding)


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function given for the platform in use, such as `cpu=`, or else `default`."""
    chosen, *others = [per_platform.get(name, default) for name in export_platforms.value or [default_backend()]]
    if any(other is not chosen for other in others):
        raise NotImplementedError(
            f"{here()}: an exported function is one program, but platform_dependent differs among "
            f"{export_platforms.value}. Export it for each of them."
        )
    if chosen is None:
        given, wanted = sorted(per_platform), (*export_platforms.value, default_backend())[0]
        raise NotImplementedError(f"{here()}: platform_dependent has {given}, but no {wanted!r} or default.")
    return chosen(*args)


def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """Name an operation that a back end might replace with its own. None does, so `decomposition` is what runs."""

    @functools.wraps(decomposition)
    def call(*args: Any, **kwargs: Any) -> Any:
        return decomposition(*args, **kwargs)

    return call


def stage(x: ArrayLike, /) -> Array:
    """The value as an array, which under `jit` is traced even if it is a constant."""
    x = as_array(x)
    return convert_element_type.bind(x, new_dtype=x.dtype, weak_type=x.weak_type)
