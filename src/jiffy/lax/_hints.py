"""Operations that tell a compiler where or how to run something, and leave values as they are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from jiffy._engine.base import dtypes, here
from jiffy._engine.base.config import export_platforms
from jiffy._engine.base.sizes import Shape
from jiffy._engine.core import Primitive, shaped
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.concrete import as_array, constant
from jiffy._engine.core.tracing import Tracer, eval_trace, state
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.primitives.basic.elementwise import convert_element_type
from jiffy._engine.runtime.placing.placement import PlacedArray
from jiffy._engine.runtime.placing.transfers import device_put, reshard
from jiffy._engine.topology.devices import default_backend
from jiffy._engine.topology.sharding import as_far_as_it_divides, is_spread
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten

T = TypeVar("T")

# Only a program that is being exported for several platforms has it.
platform_index_p = Primitive("platform_index", type_rule=lambda platforms: shaped((), dtypes.int32))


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
    if (isinstance(x, (Tracer, ShapeDtypeStruct)) or (is_placed and hasattr(x, "_label"))) and shape == x.shape:
        return x.sharding if is_placed else typeof(x).cut
    return x.device if is_placed else None


def laid_out(result: T, out_sharding: Any) -> T:
    """What a function that takes `out_sharding` returns. A call costs less than a decorator would in eager mode."""
    return result if out_sharding is None else reshard(result, out_sharding)


def target_platforms() -> tuple[str, ...]:
    """Those that the program which is being traced may run on."""
    return export_platforms.value or (default_backend(),)


def platform_index(platforms: tuple[str, ...]) -> Array:
    """The place among `platforms` of the one that the program runs on. Any other counts as the first."""
    places = {platforms.index(name) if name in platforms else 0 for name in target_platforms()}
    return constant(places.pop(), dtypes.int32) if len(places) == 1 else platform_index_p.bind(platforms=platforms)


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function given for the platform in use, such as `cpu=`, or else `default`."""
    if "cuda" in per_platform:
        per_platform["gpu"] = per_platform["cuda"]
    chosen: list[Any] = [per_platform.get(name, default) for name in target_platforms()]
    if None in chosen:
        wanted = target_platforms()[chosen.index(None)]
        raise NotImplementedError(
            f"{here()}: platform_dependent has {sorted(per_platform)}, but no {wanted!r} or default."
        )
    if all(function is chosen[0] for function in chosen):
        return chosen[0](*args)
    from jiffy.lax._control_flow import switch  # Every program imports this file, and most have no branch.

    return switch(platform_index(target_platforms()), chosen, *args)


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
