"""`pallas_call`: tracing a kernel on Refs to its blocks, and binding the launch that comes of it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from types import MappingProxyType
from typing import Any

from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.api.refs.ref import Ref, any_refs, new_ref
from jiffy._engine.base import dtypes, flagged, here, split
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray, as_array, shaped
from jiffy._engine.core.cells import touches_refs
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import Tracer, has_side_effects
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.transforms.editing import rebound
from jiffy._engine.trees.structure import PyTreeDef
from jiffy.experimental.pallas._blocks import Blocks
from jiffy.experimental.pallas._costs import CostEstimate
from jiffy.experimental.pallas._inside import at_step, type_of_memory
from jiffy.experimental.pallas._launch import ID, Grid, Launch, Role, unwritten
from jiffy.experimental.pallas._planning import plan_of
from jiffy.experimental.pallas._primitive import pallas_call_p
from jiffy.experimental.pallas._specs import CompilerParams, GridSpec, no_block_spec
from jiffy.tree_util import keystr, tree_flatten, tree_flatten_with_path, tree_leaves

_PARALLEL = ("parallel", "core_parallel", "subcore_parallel")


def _grid_sizes(grid: Any) -> list[Any]:
    """An integer or a traced one for each axis. An axis may come with a name, as a pair."""
    sizes: list[Any] = []
    for given in grid if isinstance(grid, (tuple, list)) else (grid,):
        size = given[1] if isinstance(given, tuple) and len(given) == 2 else given
        if isinstance(size, Tracer) and not size.ndim and dtypes.is_integer(size.dtype):
            sizes.append(el.convert(size, dtypes.int32, False))
        elif not isinstance(size, Tracer) and hasattr(size, "__index__") and 0 <= operator.index(size) < 2**31:
            sizes.append(operator.index(size))
        else:
            raise ValueError(f"{here()}: a grid is made of integers from 0 to 2**31 - 1, but got {grid!r}.")
    return sizes


def _promised(options: CompilerParams | None, grid: Grid) -> int:
    if options is not None and not isinstance(options, CompilerParams):
        raise TypeError(f"{here()}: compiler_params must be a CompilerParams of pallas.tpu or pallas.triton.")
    if options is None or options.dimension_semantics is None:
        return 0
    kinds = [getattr(kind, "value", kind) for kind in options.dimension_semantics]
    if len(kinds) != len(grid) or not all(kind in (*_PARALLEL, "arbitrary") for kind in kinds):
        raise ValueError(
            f'{here()}: dimension_semantics needs "parallel" or "arbitrary" for each of the grid\'s {len(grid)} axes, '
            f"but got {kinds}."
        )
    return [*[kind in _PARALLEL or size == 1 for kind, size in zip(kinds, grid)], False].index(False)


def _as_tuple(tree: Any) -> Any:
    return tuple(tree) if isinstance(tree, list) else tree


def _blocks_of(arrays: Any, specs: Any, name: str, specs_name: str) -> list[Blocks]:
    leaves, tree = tree_flatten_with_path(arrays)
    try:
        specs = [specs] * len(leaves) if specs is no_block_spec else tree.flatten_up_to(_as_tuple(specs))
    except ValueError as error:
        raise ValueError(f"{here()}: {specs_name} must have the structure of {name}: {error}") from None
    return [Blocks(spec, tuple(x.shape), name + keystr(path)) for (path, x), spec in zip(leaves, specs)]


def _first_contents(outputs: Sequence[ShapedArray], inputs: Sequence[Array], aliases: Mapping[int, int]) -> list[Array]:
    contents = [unwritten(aval.dtype) for aval in outputs]
    if len(set(aliases.values())) < len(aliases):
        raise ValueError(f"{here()}: input_output_aliases gives two inputs for one output: {dict(aliases)}.")
    for source, target in aliases.items():
        if source not in range(len(inputs)) or target not in range(len(outputs)):
            raise ValueError(
                f"{here()}: input_output_aliases maps {source} to {target}, but there are {len(inputs)} inputs and "
                f"{len(outputs)} outputs."
            )
        x, aval = inputs[source], outputs[target]
        if not x.aval.matches(aval):
            raise ValueError(
                f"{here()}: input_output_aliases maps input {source}, a {x.aval.str_short()}, to output {target}, a "
                f"{aval.str_short()}. Their types must be equal."
            )
        contents[target] = x
    return contents


class _Call:
    """A kernel with all that is known of it before it has arguments."""

    def __init__(self, kernel: Callable[..., Any], out_shape: Any, spec: GridSpec, name: str) -> None:
        self.kernel, self.spec, self.name = kernel, spec, name
        self.sizes = _grid_sizes(spec.grid)
        self.grid: Grid = tuple(None if isinstance(size, Tracer) else size for size in self.sizes)
        self.out_shape = _as_tuple(out_shape)
        leaves, self.out_tree = tree_flatten(self.out_shape)
        self.outputs = [type_of_memory(leaf, "out_shape") for leaf in leaves]
        leaves, self.scratch_tree = tree_flatten(spec.scratch_shapes)
        self.scratch = [type_of_memory(leaf, "scratch_shapes") for leaf in leaves]

    def _closed(self, program: ClosedJaxpr, what: str) -> tuple[ClosedJaxpr, list[Array]]:
        """The traced values that a program closes over become its last inputs."""
        if touches_refs(program.effects):
            raise NotImplementedError(f"{here()}: {what} of {self.name} closes over a Ref. Pass its contents instead.")
        program, outside = hoist_constants(program, only_tracers=True)
        hoisted, own = split(program.invars, len(outside))
        return rebound(program, own + hoisted, program.outvars), outside

    def _call_kernel(self, refs: Sequence[Ref], in_tree: PyTreeDef) -> None:
        inputs, outputs, rest = split(refs, in_tree.num_leaves, len(self.outputs))
        results, scratch = self.out_tree.unflatten(outputs), self.scratch_tree.unflatten(rest)
        args = *in_tree.unflatten(inputs), *(results if isinstance(results, tuple) else (results,))
        returned = self.kernel(*args, **scratch) if isinstance(scratch, Mapping) else self.kernel(*args, *scratch)
        if returned is not None:
            raise ValueError(f"{here()}: the kernel {self.name} must write to its output Refs, and return None.")

    def _trace_kernel(
        self, blocks: Sequence[Blocks], contents: Sequence[Array], in_tree: PyTreeDef
    ) -> tuple[ClosedJaxpr, list[Role]]:
        rank, roles = len(self.grid), list[Role]()

        def step(*args: Array) -> list[Array]:
            refs = [new_ref(views.reshape(x, each.seen_shape)) for x, each in zip(args[rank:], blocks)]
            with at_step(args[:rank], self.sizes):
                self._call_kernel(refs, in_tree)
            inputs, outputs, scratch = split([ref._cell for ref in refs], in_tree.num_leaves, len(self.outputs))
            roles.extend([Role.WRITTEN if cell.is_written else Role.READ for cell in inputs])
            roles.extend([Role.WRITTEN] * len(outputs))
            roles.extend([Role.SCRATCH if cell.is_written else Role.READ for cell in scratch])
            written = flagged([role is not Role.READ for role in roles], zip(refs, blocks))
            return [views.reshape(ref[...], each.sizes) for ref, each in written]

        avals = [shaped(each.sizes, x.dtype) for each, x in zip(blocks, contents)]
        return trace_flat(step, [ID] * rank + avals, self.name), roles

    def _trace_corners(self, blocks: Sequence[Blocks], scalars: Sequence[Any]) -> tuple[ClosedJaxpr, list[Array]]:
        leaves, tree = tree_flatten(scalars)

        def corners(*ids: Array) -> list[Array]:
            arguments = *ids, *tree.unflatten(list(map(new_ref, leaves)))
            with at_step(ids, self.sizes):
                return [start for each in blocks for start in each.corner(arguments)]

        program = trace_flat(corners, [ID] * len(self.grid), "an index_map")
        program, steering = self._closed(program, "an index_map")
        if has_side_effects(program.effects):
            raise NotImplementedError(f"{here()}: an index_map of {self.name} prints, checks or calls back.")
        return program, steering

    def run(self, args: Sequence[Any], aliases: Mapping[int, int], promised: int, debug: bool) -> Any:
        leaves, in_tree = tree_flatten(args)
        if any_refs(leaves):
            raise NotImplementedError(f"{here()}: {self.name} takes arrays, but got a Ref. Pass its contents instead.")
        inputs = [el.convert(x, x.dtype, False) for x in map(as_array, leaves)]
        scalars, arrays = split(in_tree.unflatten(inputs), self.spec.num_scalar_prefetch)
        blocks = [
            *_whole(tree_leaves(scalars)),
            *_blocks_of(tuple(arrays), self.spec.in_specs, "the arguments", "in_specs"),
            *_blocks_of(self.out_shape, self.spec.out_specs, "out_shape", "out_specs"),
            *_whole(self.scratch),
        ]
        contents = inputs + _first_contents(self.outputs, inputs, aliases) + [unwritten(x.dtype) for x in self.scratch]
        kernel, roles = self._trace_kernel(blocks, contents, in_tree)
        kernel, outside = self._closed(kernel, "the kernel")
        blocks, contents, roles = blocks + _whole(outside), contents + outside, roles + [Role.READ] * len(outside)
        corners, steering = self._trace_corners(blocks, scalars)
        for each, first in zip(blocks, accumulate([len(each.shape) for each in blocks], initial=0)):
            each.make_room(corners, first, self.grid)

        launch = Launch(kernel, corners, self.grid, tuple(map(Blocks.window, blocks, roles)), promised)
        if debug:
            plan = plan_of(launch)
            shared = plan.loops[0] if plan.is_shared else ()
            print(f"{self.name} has the grid {self.grid}, with the independent axes {shared}:\n{kernel}")
        sizes = [size for size in self.sizes if isinstance(size, Tracer)]
        results = pallas_call_p.bind(*sizes, *steering, *map(Blocks.padded, blocks, contents), **launch.params)
        results = list(map(Blocks.unpadded, flagged(launch.having(Role.WRITTEN), blocks), results))
        return self.out_tree.unflatten(results[len(results) - len(self.outputs) :])


def _whole(arrays: Sequence[Any]) -> list[Blocks]:
    return [Blocks(no_block_spec, x.shape, "an array") for x in arrays]


@api_boundary
def pallas_call(
    kernel: Callable[..., None],
    out_shape: Any,
    *,
    grid_spec: GridSpec | None = None,
    grid: Any = (),
    in_specs: Any = no_block_spec,
    out_specs: Any = no_block_spec,
    scratch_shapes: Any = (),
    input_output_aliases: Mapping[int, int] = MappingProxyType({}),
    debug: bool = False,
    interpret: Any = False,
    name: str | None = None,
    compiler_params: CompilerParams | None = None,
    cost_estimate: CostEstimate | None = None,
    metadata: dict[str, str] | None = None,
) -> Callable[..., Any]:
    """A function of arrays that runs `kernel` at each point of `grid`, and gives arrays like `out_shape`.

    The kernel takes a Ref to a block of each input, one to a block of each output, and one to each scratch array.
    `in_specs` and `out_specs` choose the blocks. `input_output_aliases` maps the number of an input to that of an
    output which starts out equal to it. `debug` prints the traced kernel, and the axes that threads can share.

    The kernel is always compiled, so `interpret` changes nothing, and nor do `cost_estimate` and `metadata`.
    """
    spec = GridSpec(grid, in_specs, out_specs, scratch_shapes)
    if grid_spec is not None:
        if _grid_sizes(grid) or scratch_shapes or in_specs is not no_block_spec or out_specs is not no_block_spec:
            raise ValueError(f"{here()}: give grid_spec, or grid, in_specs, out_specs and scratch_shapes, not both.")
        spec = grid_spec
    name = name or getattr(getattr(kernel, "func", kernel), "__name__", "kernel")
    call, aliases = _Call(kernel, out_shape, spec, name), dict(input_output_aliases)
    promised = _promised(compiler_params, call.grid)

    def launch(*args: Any) -> Any:
        return call.run(args, aliases, promised, debug)

    launch.__name__ = launch.__qualname__ = name
    return jit(launch)
