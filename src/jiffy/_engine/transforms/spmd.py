"""`pmap` and `shard_map` on the one device present.

Each mapped axis has size 1, so it is a `vmap` axis, and collectives over its name work as they do there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jiffy._engine.core import device
from jiffy._engine.core.array import typeof
from jiffy._engine.core.mesh import AbstractMesh, AxisType, Mesh, PartitionSpec, mesh_in_scope, use_abstract_mesh
from jiffy._engine.core.pytree import broadcast_prefix, tree_leaves, tree_map
from jiffy._engine.core.sharding import NamedSharding
from jiffy._engine.core.source import here
from jiffy._engine.core.tracing import named_axis_size
from jiffy._engine.primitives import views
from jiffy._engine.transforms.jit import jit
from jiffy._engine.transforms.vmap import vmap

_UNNAMED = object()


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[device.Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Sequence[int] = (),
) -> Any:
    """Compile `fun` and map it over an axis that has one element for each device."""
    if not callable(fun):
        raise TypeError(f"{here()}: pmap needs a function, but got a {type(fun).__name__}.")
    static = (
        (static_broadcasted_argnums,) if isinstance(static_broadcasted_argnums, int) else static_broadcasted_argnums
    )
    name = _UNNAMED if axis_name is None else axis_name
    available = len(device.devices(backend) if devices is None else devices)

    @functools.wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        fixed = {index % len(args) for index in static}
        axes = in_axes if isinstance(in_axes, (tuple, list)) else (in_axes,) * len(args)
        if len(axes) != len(args):
            raise ValueError(f"{here()}: pmap has {len(axes)} in_axes, but got {len(args)} positional arguments.")

        def on_one_device(*traced: Any, **keywords: Any) -> Any:
            if (size := named_axis_size(name)) != available:
                raise ValueError(
                    f"{here()}: pmap maps an axis of size {size}, which needs as many devices, "
                    f"but the device count is {available}. Use vmap, which also runs on every core."
                )
            return fun(*[args[i] if i in fixed else x for i, x in enumerate(traced)], **keywords)

        traced_axes = tuple([None if index in fixed else axis for index, axis in enumerate(axes)])
        traced = [None if index in fixed else arg for index, arg in enumerate(args)]
        return vmap(on_one_device, traced_axes, out_axes, axis_name=name, axis_size=axis_size)(*traced, **kwargs)

    return jit(mapped, static_argnums=tuple(static), donate_argnums=donate_argnums)


def _check_specs(mesh: Any, specs: Any, values: Any) -> None:
    for spec, value in zip(broadcast_prefix(specs, values, lambda spec: spec is None), tree_leaves(values)):
        if isinstance(spec, PartitionSpec):
            NamedSharding(mesh, spec).shard_shape(typeof(value).shape)
        elif spec is not None:
            raise TypeError(f"{here()}: shard_map's specs must be PartitionSpecs, but got {spec!r}.")


def _call_rebuilt(f: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """A node may note which trace it was built in, so the arguments are built again in the current one."""
    return f(*tree_map(lambda leaf: leaf, args))


def _inside_axis(name: Hashable, body: Callable[[], Any]) -> Any:
    stacked = vmap(body, axis_name=name, axis_size=1)()
    return tree_map(lambda x: views.reshape(x, x.shape[1:]), stacked)


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = None,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: frozenset[Hashable] | set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Run `f` on each device's piece of the arguments, with the mesh's axes in scope for collectives."""
    if f is None:
        options = dict(out_specs=out_specs, in_specs=in_specs, mesh=mesh, axis_names=axis_names, check_vma=check_vma)
        return functools.partial(shard_map, **options)

    @functools.wraps(f)
    def mapped(*args: Any) -> Any:
        axes = mesh or mesh_in_scope()
        if axes.size != 1:
            raise ValueError(f"{here()}: shard_map needs a mesh of the one device that there is, but has {axes}.")
        if unknown := set(axis_names).difference(axes.axis_names):
            raise ValueError(f"{here()}: the axis names {unknown} are not in {axes}.")
        manual = axis_names or axes.axis_names
        _check_specs(axes, tuple(in_specs) if isinstance(in_specs, list) else in_specs, args)
        body: Callable[[], Any] = functools.partial(_call_rebuilt, f, args)
        for name in manual:
            body = functools.partial(_inside_axis, name, body)
        types = [AxisType.Manual if name in manual else kind for name, kind in zip(axes.axis_names, axes.axis_types)]
        with use_abstract_mesh(AbstractMesh(axes.axis_sizes, axes.axis_names, types)):
            results = body()
        _check_specs(axes, out_specs, results)
        return results

    return mapped
