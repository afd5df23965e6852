"""`shard_map`, and `pmap` over it.

A mesh axis is mapped as `vmap` maps one, so a collective is an operation on whole arrays and no device waits for
another. Loops leave that lockstep in `running_apart.py`, and `partitioning.py` deals the whole out among processes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.api.functions import as_positions, check_callable, positional_paths
from jiffy._engine.api.leaks import leak_checked, watch
from jiffy._engine.api.refs.passing import Loan
from jiffy._engine.api.refs.ref import Ref, any_refs
from jiffy._engine.base import flagged, here
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, as_array, state
from jiffy._engine.core.avals import only_axes
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.tracing import MappedAxis, Tracer, named_axis, use_trace
from jiffy._engine.primitives.across_devices import replication
from jiffy._engine.primitives.across_devices.collectives import axis_index_p, dealt, spread_batches
from jiffy._engine.primitives.across_devices.replication import DeviceAxis, one_copy_p
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import batch_at, move_axis, zeros
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.primitives.calls.control import row
from jiffy._engine.runtime.placing.pieces import make_array_from_process_local_data, process_local_data
from jiffy._engine.runtime.placing.placement import unplaced
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.runtime.running import device_threads  # noqa: F401 (it runs what `Devices` sets apart)
from jiffy._engine.spmd.running_apart import Devices
from jiffy._engine.topology.devices import (
    Device,
    current_device,
    devices as all_devices,
    first_device,
    local_devices,
    process_count,
    process_indices,
    roster,
)
from jiffy._engine.topology.mesh import (
    AbstractMesh,
    AxisType,
    Mesh,
    PartitionSpec,
    concrete_mesh,
    mesh_axes,
    mesh_in_scope,
    use_abstract_mesh,
)
from jiffy._engine.topology.sharding import NamedSharding
from jiffy._engine.transforms.batching import BatchTrace
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten, tree_map
from jiffy._engine.trees.structure import leaf_paths

MeshLabels = list[Any]  # For each axis of an array, the mesh axis that it runs over, or a number.
_IN_PMAP = object()  # Among the named axes in scope, one for each `pmap` around.


def _specs(mesh: Any, specs: Any, values: Any) -> list[Any]:
    found = broadcast_prefix(tuple(specs) if type(specs) is list and type(values) is tuple else specs, values, is_none)
    for spec in found:
        if spec is not None and not isinstance(spec, PartitionSpec):
            raise TypeError(f"{here()}: shard_map's specs must be PartitionSpecs, but got {spec!r}.")
        NamedSharding(mesh, PartitionSpec() if spec is None else spec)
    return found


def _labels(spec: PartitionSpec, rank: int, manual: Sequence[Hashable]) -> list[MeshLabels]:
    """Per axis, the mesh axes that cut it, and last its own number."""
    if any(map(mesh_axes, spec[rank:])):
        raise ValueError(f"{here()}: {spec} has more axes than an array of rank {rank}.")
    entries = [*spec[:rank], *[None] * (rank - len(spec))]
    return [[*((name,) for name in mesh_axes(entry) if name in manual), axis] for axis, entry in enumerate(entries)]


def _cut(x: Array, spec: PartitionSpec, mesh: Any, manual: Sequence[Hashable]) -> tuple[Array, MeshLabels]:
    NamedSharding(mesh, spec).shard_shape(x.shape)
    groups, shape = _labels(spec, x.ndim, manual), []
    for length, group in zip(x.shape, groups):
        sizes = [mesh.shape[name] for (name,) in group[:-1]]
        shape += [*sizes, length // math.prod(sizes)]
    return views.reshape(x, shape), sum(groups, [])


def _joined(x: Array, leading: MeshLabels, spec: PartitionSpec, manual: Sequence[Hashable]) -> Array:
    """The reverse of `_cut`, for an array that has the mesh axes `leading` first."""
    groups = _labels(spec, x.ndim - len(leading), manual)
    given = [*leading, *range(len(groups))]
    shape = [math.prod(x.shape[given.index(label)] for label in group) for group in groups]
    return views.reshape(views.transpose(x, [given.index(label) for group in groups for label in group]), shape)


def _left_explicit(x: Array, manual: Sequence[Hashable]) -> list[tuple[Hashable, ...]]:
    """For each axis, the mesh axes in its type that the map does not take."""
    cut = x.aval.cut
    return only_axes(cut.spec, set(cut.mesh.axis_names).difference(manual)) if cut else []


def _on_members(x: Array, manual: Sequence[Hashable]) -> Array:
    return x if any(_left_explicit(x, manual)) else unplaced(x)


def _on_cards(x: Array, spec: PartitionSpec, mesh: Any, manual: Sequence[Hashable]) -> Array:
    """Saying how an argument is cut lets each GPU be sent only its own piece."""
    takes_every_card = isinstance(mesh, Mesh) and mesh.is_on_cards and len(manual) == len(mesh.axis_names)
    return device_put(x, NamedSharding(mesh, spec)) if takes_every_card else x


def _own_share(x: Any, spec: PartitionSpec | None, manual: Sequence[Hashable]) -> Any:
    """Along reduced and unreduced axes a value counts as varying, so that a gradient is left as each device's share.

    The first device gets the whole of an unreduced value, and the others zeros.
    """
    for name in manual:
        if spec is not None and name in spec.unreduced | spec.reduced:
            x = replication.apply(replication.Action.VARY, x, x, [name])
            if name in spec.unreduced:
                x = el.select(el.eq(axis_index_p.bind(axis_name=name), 0), x, zeros(x.aval))
    return x


def _result_spec(y: Array, spec: PartitionSpec, mesh: Mesh, manual: Sequence[Hashable]) -> PartitionSpec:
    if not mesh.explicit_axes:
        return spec
    given, others = [*map(mesh_axes, spec), *[()] * y.ndim], [*_left_explicit(y, manual), *[()] * y.ndim]
    named = {name for entry in given for name in entry}
    return spec.update([(*given[n], *(name for name in others[n] if name not in named)) for n in range(y.ndim)])


def _map_over(
    f: Callable[..., Any], args: Any, mesh: Any, manual: Any, in_specs: Any, out_specs: Any, check: bool
) -> Any:
    leaves, in_tree = tree_flatten(args)
    given = _specs(mesh, in_specs, args)
    if not check and any(spec is not None and not spec.unreduced.isdisjoint(manual) for spec in given):
        raise NotImplementedError(
            f"{here()}: jiffy keeps only the sum of an unreduced array, so shard_map takes one only with check_vma."
        )
    cut = [
        (x, [])
        if spec is None
        else _cut(_on_cards(_on_members(as_array(x), manual), spec, mesh, manual), spec, mesh, manual)
        for x, spec in zip(leaves, given)
    ]
    out_tree, specs = in_tree, []

    def inside(names: Sequence[Hashable], values: list[Any]) -> list[tuple[Array, MeshLabels]]:
        nonlocal out_tree, specs
        if not names:
            watch()
            values = [_own_share(x, spec, manual) for x, spec in zip(values, given)]
            result = f(*in_tree.unflatten(values))  # A node may note which trace it was built in.
            (found, out_tree), specs = tree_flatten(result), _specs(mesh, out_specs, result)
            return [(as_array(y), []) for y in found]
        name, size = names[0], mesh.shape[names[0]]
        trace = BatchTrace(
            MappedAxis(name, size, None, Devices(check and size > 1, size > 1 and name in spread_batches()))
        )
        for n, (_, labels) in enumerate(cut):
            if (name,) in labels:
                values[n] = trace.join(*dealt(values[n], labels.index((name,)), name))
                labels.remove((name,))
        with use_trace(trace), named_axis(name, size), named_axis(DeviceAxis(name, check) if size > 1 else None, size):
            inner = inside(names[1:], values)
        results = []
        for n, (y, dim) in enumerate(zip(*trace.split([y for y, _ in inner]))):
            if any(name in mesh_axes(entry) for entry in specs[n] or ()):
                results.append((batch_at(y, dim, size), [(name,), *inner[n][1]]))
                continue
            if specs[n] is not None and name in specs[n].unreduced:
                if dim is None and check and size > 1:
                    path = leaf_paths(out_tree)[n]
                    raise ValueError(f"{here()}: result{path} is the same along {name!r}, so it cannot be unreduced.")
                results.append((reduce_sum(batch_at(y, dim, size), (0,)), inner[n][1]))
                continue
            if dim is not None and check and size > 1 and (specs[n] is None or name not in specs[n].reduced):
                raise ValueError(
                    f"{here()}: result{leaf_paths(out_tree)[n]} may differ along the mesh axis {name!r}, but its "
                    f"out_specs, {specs[n]}, leave that out. Use psum, name the axis, or pass check_vma=False."
                )
            results.append((y if dim is None else one_copy_p.bind(y, axis=dim), inner[n][1]))
        return results

    mapped = inside(list(manual), [x for x, _ in cut])
    results = [_joined(y, leading, spec or PartitionSpec(), manual) for (y, leading), spec in zip(mapped, specs)]
    if isinstance(mesh, Mesh) and (mesh.size > 1 or mesh.explicit_axes or mesh.local_devices != [current_device()]):
        specs = [
            _result_spec(y, PartitionSpec() if spec is None else spec, mesh, manual) for y, spec in zip(results, specs)
        ]
        results = [device_put(y, NamedSharding(mesh, spec)) for y, spec in zip(results, specs)]
    return out_tree.unflatten(map(renewed, results))


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = None,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: frozenset[Hashable] | set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Callable[..., Any]:
    """Run `f` on each device's piece of the arguments, with the mesh's axes in scope for collectives.

    Without `in_specs`, each argument is cut as its sharding says.
    """
    if f is None:
        options = dict(out_specs=out_specs, in_specs=in_specs, mesh=mesh, axis_names=axis_names, check_vma=check_vma)
        return functools.partial(shard_map, **options)
    check_callable(f, "shard_map")

    def own_spec(x: Any) -> PartitionSpec:
        axes = mesh or mesh_in_scope()
        if isinstance(x, (Tracer, Ref)) and set(axes.auto_axes).isdisjoint(axis_names or axes.axis_names):
            return x.aval.sharding.spec
        if isinstance(x, Tracer) and axes.size > 1:
            raise NotImplementedError(f"{here()}: types do not show automatic axes. Give shard_map in_specs.")
        return getattr(getattr(x, "sharding", None), "spec", PartitionSpec())

    @functools.wraps(f)
    @api_boundary
    @leak_checked
    def mapped(*args: Any) -> Any:
        axes = mesh or mesh_in_scope()
        if axes.empty:
            raise ValueError(f"{here()}: shard_map needs a mesh. Pass one, or use jax.set_mesh.")
        if unknown := set(axis_names).difference(axes.axis_names):
            raise ValueError(f"{here()}: the axis names {unknown} are not in {axes}.")
        taken = mesh_in_scope().manual_axes
        manual = [name for name in axes.axis_names if name in (axis_names or axes.axis_names) and name not in taken]
        types = [
            AxisType.Manual if n in (*manual, *taken) else kind for n, kind in zip(axes.axis_names, axes.axis_types)
        ]

        def body(*pieces: Any) -> Any:
            with use_abstract_mesh(AbstractMesh(axes.axis_sizes, axes.axis_names, types)):
                return f(*pieces)

        specs = tree_map(own_spec, args) if in_specs is None else in_specs
        leaves, tree = tree_flatten(args)
        if not any_refs(leaves):
            return _map_over(body, args, concrete_mesh(axes), manual, specs, out_specs, check_vma)
        of_leaves = _specs(axes, specs, args)
        loan = Loan(leaves, lambda: positional_paths(f, tree), [spec is not None for spec in of_leaves])

        def with_refs(*pieces: Any) -> Any:
            return loan.run(lambda given: body(*tree.unflatten(given)), pieces)

        all_specs = tuple(of_leaves), (out_specs, flagged(loan.flags, of_leaves))
        result, finals = _map_over(with_refs, tuple(loan.leaves), concrete_mesh(axes), manual, *all_specs, check_vma)
        loan.repay(finals)
        return result

    return mapped


def spec_along(name: Hashable, axis: int | None, rank: int) -> PartitionSpec | None:
    if axis is not None and not -rank <= axis < rank:
        raise ValueError(f"{here()}: there is no axis {axis} to map in an array of rank {rank}.")
    return None if axis is None else PartitionSpec(*[None] * (axis % rank), name)


class _Unnamed:
    def __repr__(self) -> str:
        return "<pmap>"


def _pmaps_around() -> list[int]:
    return [size for bound, size in state.axes if bound is _IN_PMAP]


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Sequence[int] = (),
) -> Any:
    """Compile `fun` and map it over an axis that has one element for each of this process's devices."""
    check_callable(fun, "pmap")
    if devices is not None and not len(devices):
        raise ValueError(f"{here()}: pmap was given no devices. Leave `devices` out to use them all.")
    static, name = as_positions(static_broadcasted_argnums), _Unnamed() if axis_name is None else axis_name

    def axes_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """The arguments without the static ones, and each leaf's axis."""
        axes = in_axes if isinstance(in_axes, (tuple, list)) else (in_axes,) * len(args)
        if len(axes) != len(args):
            raise ValueError(f"{here()}: pmap has {len(axes)} in_axes, but got {len(args)} positional arguments.")
        moving = {n: x for n, x in enumerate(args) if n not in static and n - len(args) not in static}, kwargs
        return moving, broadcast_prefix(({n: axes[n] for n in moving[0]}, 0), moving, is_none)

    def mapped_size(leaves: Sequence[Any], axes: Sequence[Any], size: int | None) -> int:
        sizes = {np.shape(x)[axis] for x, axis in zip(leaves, axes) if spec_along(name, axis, np.ndim(x))}
        if len(sizes := sizes | ({size} - {None})) != 1:
            raise ValueError(f"{here()}: pmap needs mapped axes of one size, but got {sorted(sizes) or 'none'}.")
        return sizes.pop()

    def chosen_devices(size: int) -> list[Device]:
        """For a mapped axis of this length over all the processes, each of which gives its first devices."""
        if devices is not None:
            return list(devices)
        if process_count() == 1 or size == 1:
            return local_devices(backend=backend)
        share = size // process_count()
        return [each for n in process_indices() for each in local_devices(n, backend)[:share]]

    def mesh_for(size: int) -> Any:
        around = _pmaps_around()
        available = all_devices(backend) if around and devices is None else chosen_devices(size)
        if not 0 < size * math.prod(around) <= len(available) or (
            devices is not None and not around and len(available) % size
        ):
            raise ValueError(
                f"{here()}: pmap maps an axis of size {size}, which needs {size * math.prod(around)} devices, "
                f"but the device count is {len(available)}. Use vmap, or set JAX_NUM_CPU_DEVICES."
            )
        return AbstractMesh((size,), (name,)) if around else Mesh(available[:size], (name,))

    @functools.wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        moving, axes = axes_of(args, kwargs)
        leaves, tree = tree_flatten(moving)
        mesh, out_tree, out_specs = mesh_for(mapped_size(leaves, axes, axis_size)), tree, []

        def on_one_device(*pieces: Any) -> Any:
            nonlocal out_tree
            rows = [
                x if axis is None else row(move_axis(x, axis % x.ndim, 0), as_array(0)) for x, axis in zip(pieces, axes)
            ]
            positional, keywords = tree.unflatten(rows)
            with named_axis(_IN_PMAP, mesh.size):
                result = fun(*[positional.get(n, x) for n, x in enumerate(args)], **keywords)
            (found, out_tree), results = tree_flatten(result), []
            for y, axis in zip(map(as_array, found), broadcast_prefix(out_axes, result, is_none)):
                out_specs.append(spec_along(name, axis, y.ndim + 1))
                results.append(y if axis is None else batch_at(y, None, 1, axis % (y.ndim + 1)))
            return results

        in_specs = tuple([spec_along(name, axis, np.ndim(x)) for x, axis in zip(leaves, axes)])
        results = _map_over(on_one_device, tuple(leaves), mesh, [name], in_specs, out_specs, False)
        return out_tree.unflatten(results)

    home = first_device(backend)
    if devices is not None and len(devices) == 1:
        home = devices[0]
    elsewhere = None if home is first_device() else home
    jitted = jit(mapped, static_argnums=static, donate_argnums=donate_argnums, device=elsewhere)

    @functools.wraps(fun)
    @api_boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        if roster.has_one_device:
            return jitted(*args, **kwargs)
        moving, axes = axes_of(args, kwargs)
        leaves, tree = tree_flatten(moving)
        spans = process_count() > 1 and (devices is None or not set(devices) <= set(local_devices()))
        spans = spans and not _pmaps_around()
        if spans:  # The axis runs over all the processes, and each has its own devices' elements of it.
            if any(isinstance(x, Tracer) for x in leaves):
                raise NotImplementedError(f"{here()}: a pmap across processes cannot be transformed. Use shard_map.")
            mesh = mesh_for(mapped_size(leaves, axes, None) * process_count())
            specs = [spec_along(name, axis, np.ndim(x)) for x, axis in zip(leaves, axes)]
            leaves = [
                make_array_from_process_local_data(NamedSharding(mesh, s), x) if s else x for x, s in zip(leaves, specs)
            ]
        positional, keywords = tree.unflatten(map(unplaced, leaves))
        result = jitted(*[positional.get(n, x) for n, x in enumerate(args)], **keywords)
        return tree_map(process_local_data, result) if spans else result

    call.lower, call.trace = jitted.lower, jitted.trace  # type: ignore[attr-defined]
    return call
