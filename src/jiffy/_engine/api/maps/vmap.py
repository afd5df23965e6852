"""`vmap`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any

from jiffy._engine.api.functions import argument_paths, check_callable, looks_like
from jiffy._engine.api.leaks import watch
from jiffy._engine.api.refs.passing import Loan
from jiffy._engine.api.refs.ref import any_refs
from jiffy._engine.base import flagged, here
from jiffy._engine.base.dtypes import int32
from jiffy._engine.base.sizes import as_size
from jiffy._engine.core import Array, as_array
from jiffy._engine.core.avals import as_axis, cut_as, only_axes
from jiffy._engine.core.concrete import is_array_like
from jiffy._engine.core.ownership import renewed
from jiffy._engine.core.tracing import MappedAxis, UndefinedPrimal, Zero, named_axis, use_trace
from jiffy._engine.primitives.across_devices.collectives import SpreadBatch
from jiffy._engine.primitives.across_devices.constraints import cut_like
from jiffy._engine.primitives.basic.families import batch_at
from jiffy._engine.primitives.basic.views import iota
from jiffy._engine.topology.mesh import mesh_axes
from jiffy._engine.transforms.batching import BatchTrace, with_batch_axis
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten, tree_leaves
from jiffy._engine.trees.structure import leaf_paths

# Rules that call vmap hand it these stand-ins, which have a type and no contents.
_SYMBOLIC = (Zero, UndefinedPrimal)

# Libraries' types that say for themselves how they are mapped, as (to_elt, from_elt), and the types of their axes.
vmappables: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {}
axis_types: set[type] = set()


def is_vmappable(x: Any) -> bool:
    return type(x) in vmappables


def _axes_per_leaf(axes: Any, tree: Any, count: int, what: str) -> list[Any]:
    if axes is None or type(axes) is int:
        return [axes] * count
    try:
        return broadcast_prefix(axes, tree, is_none, is_vmappable if vmappables else None)
    except ValueError as error:
        raise ValueError(f"{here()}: vmap's {what} must be a tree prefix of the values, but: {error}") from None


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    spmd_axis_name: Any = None,
    sum_match: bool = False,
) -> Callable[..., Any]:
    """Map `fun` over an axis of its arguments. Keyword arguments are mapped over their first axis."""
    check_callable(fun, "vmap")
    if sum_match:
        raise NotImplementedError("vmap does not support sum_match.")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    for what, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        numbers = [axis for axis in tree_leaves(axes) if type(axis) not in axis_types]
        if not all(hasattr(n, "__index__") and type(n) is not bool and not getattr(n, "ndim", 0) for n in numbers):
            raise TypeError(f"{here()}: vmap's {what} must hold only integers and None, but got {axes!r}.")
    if isinstance(in_axes, dict):
        raise TypeError(f"{here()}: vmap's in_axes needs a tuple, with an entry for each positional argument.")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, tuple) and len(in_axes) != len(args):
            raise ValueError(
                f"{here()}: vmap's in_axes has {len(in_axes)} entries, for {len(args)} positional arguments."
            )
        leaves, in_tree = tree_flatten((args, kwargs), is_vmappable if vmappables else None)
        dims = _axes_per_leaf(0 if in_axes == 0 else (in_axes, 0), (args, kwargs), len(leaves), "in_axes")
        sizes = {}
        for n, dim in enumerate(dims):
            if type(leaves[n]) in vmappables:
                if type(dim) is int and (shape := getattr(leaves[n], "shape", ())):
                    sizes[n] = shape[dim]
            elif dim is not None:
                leaf = leaves[n] = as_array(leaves[n]) if is_array_like(leaves[n]) else leaves[n]
                shape = leaf.aval.shape if hasattr(leaf, "aval") else ()
                if not -len(shape) <= dim < len(shape):
                    path, found = argument_paths(fun, in_tree)[n], getattr(leaf, "aval", type(leaf).__name__)
                    raise ValueError(f"{here()}: vmap cannot map {path} over axis {dim}, because it is a {found}.")
                dims[n], sizes[n] = operator.index(dim) % len(shape), shape[dim]
        distinct = {*sizes.values(), *(() if axis_size is None else (as_size(axis_size),))}
        if not distinct:
            raise ValueError(f"{here()}: vmap needs at least one mapped argument in in_axes, or an axis_size.")
        if len(distinct) > 1:
            paths = argument_paths(fun, in_tree)
            kinds = [x.aval.str_short() if hasattr(x, "aval") else type(x).__name__ for x in leaves]
            found = [f"{size} (axis {dims[n]} of {paths[n]}, {kinds[n]})" for n, size in sizes.items()]
            found += [f"{axis_size} (axis_size)"] * (axis_size is not None)
            raise ValueError(f"{here()}: vmap got inconsistent sizes for the mapped axes: {', '.join(found)}.")
        loan = None
        if any_refs(leaves):
            loan = Loan(leaves, lambda: argument_paths(fun, in_tree), [dim is not None for dim in dims])
        trace = BatchTrace(MappedAxis(axis_name, distinct.pop(), spmd_axis_name))
        examples = [_example(trace, leaf, dim) for leaf, dim in zip(loan.leaves if loan else leaves, dims)]

        def run(examples: list[Any]) -> Any:
            args, kwargs = in_tree.unflatten(examples)  # A node may note which trace it was built in.
            watch()
            return fun(*args, **kwargs)

        spread = None if spmd_axis_name is None else named_axis(SpreadBatch(mesh_axes(spmd_axis_name)), 1)
        with use_trace(trace), named_axis(axis_name, trace.axis.size), spread or nullcontext():
            result, finals = loan.run(run, examples) if loan else (run(examples), [])
        if loan:
            loan.repay([_gathered(trace, x, dim) for x, dim in zip(finals, flagged(loan.flags, dims))])
        return _gathered(trace, result, out_axes, _cut_of_batch(leaves, dims))

    return looks_like(fun, mapped)


def _example(trace: BatchTrace, leaf: Any, dim: Any) -> Any:
    if type(leaf) in vmappables:

        def example(part: Any, axis: Any) -> Any:
            if axis is not None and is_array_like(part) and not is_vmappable(part):
                part = as_array(part)
                axis = as_axis(axis, part.ndim)
                if part.shape[axis] != trace.axis.size:
                    raise ValueError(f"{here()}: vmap of size {trace.axis.size} met axis {axis} of a {part.aval}.")
            return _example(trace, part, axis)

        return vmappables[type(leaf)][0](example, lambda: trace.join(iota(int32, (trace.axis.size,), 0), 0), leaf, dim)
    if dim is None:
        return leaf
    if type(leaf) in _SYMBOLIC:
        return type(leaf)(leaf.aval.update(shape=leaf.aval.shape[:dim] + leaf.aval.shape[dim + 1 :]))
    return trace.join(leaf, dim)


def _cut_of_batch(leaves: list[Any], dims: list[Any]) -> tuple[Any, Any] | None:
    """The mesh and the explicit axes of it that cut the mapped axis."""
    for leaf, dim in zip(leaves, dims):
        if dim is not None and isinstance(leaf, Array) and (cut := leaf.aval.cut) and cut.spec[dim] is not None:
            return cut.mesh, cut.spec[dim]
    return None


def _with_cut_batch(x: Array, axis: int, mesh: Any, entry: Any) -> Array:
    """A nested program is typed for one example, and so forgets how the batch was cut."""
    entries = only_axes(x.aval.cut.spec if x.aval.cut else [None] * x.ndim, set(mesh.axis_names) - {*mesh_axes(entry)})
    return cut_like(
        x, cut_as(mesh, [*entries[:axis], entry, *entries[axis + 1 :]], x.aval.cut.spec if x.aval.cut else None)
    )


def _gathered_by_library(trace: BatchTrace, value: Any, target: Any) -> Any:
    def gather(_: Any, part: Any, axis: Any) -> Any:
        with use_trace(trace.parent):
            return _gathered(trace, part, axis)

    with use_trace(trace):  # It may compute with the example's parts.
        return vmappables[type(value)][1](gather, trace.axis.size, value, target)


def _gathered(trace: BatchTrace, result: Any, out_axes: Any, cut: tuple[Any, Any] | None = None) -> Any:
    leaves, tree = tree_flatten(result, is_vmappable if vmappables else None)
    targets = _axes_per_leaf(out_axes, result, len(leaves), "out_axes")
    gathered = []
    for n, (value, dim, target) in enumerate(zip(*trace.split(leaves), targets)):
        if type(value) in vmappables:
            gathered.append(_gathered_by_library(trace, value, target))
            continue
        if target is None:
            if dim is not None:
                raise ValueError(
                    f"{here()}: result{leaf_paths(tree)[n]} differs across the batch, but out_axes is None."
                )
            gathered.append(value)
            continue
        value = value if type(value) in _SYMBOLIC else as_array(value)
        rank = value.aval.ndim + (dim is None)
        if not -rank <= target < rank:
            raise ValueError(f"{here()}: out_axes is {target}, but result{leaf_paths(tree)[n]} will have {rank} axes.")
        if type(value) in _SYMBOLIC:
            symbolic: Any = type(value)
            gathered.append(symbolic(with_batch_axis(value.aval, target % rank, trace.axis.size)))
        else:
            value = batch_at(value, dim, trace.axis.size, axis := operator.index(target) % rank)
            gathered.append(_with_cut_batch(value, axis, *cut) if cut else value)
    return tree.unflatten(map(renewed, gathered))
