"""The `pallas_call` primitive. A derivative adds windows to a launch, and `vmap` adds an axis to its grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from jiffy._engine.base import fixed_point, flagged, here, merge, split, unflagged
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, ShapedArray, shaped
from jiffy._engine.core.jaxpr import call, prune
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Zero, has_side_effects
from jiffy._engine.primitives.basic import views
from jiffy._engine.primitives.basic.families import batch_at, move_axis, zeros
from jiffy._engine.primitives.calls.control import check_operands, row
from jiffy._engine.transforms.batching import Dim, are_batched, batch_flat, holder_batch
from jiffy._engine.transforms.derivatives.jvp import jvp_program, nonzero, with_zeros
from jiffy._engine.transforms.derivatives.partial_eval import PartialEvalTrace, split_program
from jiffy._engine.transforms.editing import rebound, without_effects
from jiffy.experimental.pallas import _loops
from jiffy.experimental.pallas._launch import ID, Launch, Role, Window


def _types(*avals: ShapedArray, **params: Any) -> list[ShapedArray]:
    launch = Launch.of(params)
    rank, (sizes, _, given) = len(launch.grid), launch.parts(avals)
    wholes = [shaped(window.shape, block.dtype) for window, block in zip(launch.windows, launch.jaxpr.in_avals[rank:])]
    contents = [whole if x.ndim else whole.update(()) for whole, x in zip(wholes, given)]
    check_operands("pallas_call", avals, [ID] * len(sizes) + launch.corners.in_avals[rank:] + contents)
    return flagged(launch.having(Role.WRITTEN), wholes)


def _spread(launch: Launch, flags: Sequence[bool], through: Any) -> list[bool]:
    """The windows that flagged ones reach, over any number of steps. `through` follows the flags through the kernel."""

    def step(current: list[bool]) -> list[bool]:
        return merge(launch.writes, through([False] * len(launch.grid) + current), [False] * len(current))

    return fixed_point(flags, step)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[list[Array], list[Any]]:
    launch = Launch.of(params)
    kernel, corners, tangents = launch.jaxpr, launch.corners, launch.parts(tangents)[2]
    flags = _spread(launch, nonzero(tangents), lambda inputs: jvp_program(kernel, inputs)[1])
    both = launch._replace(
        jaxpr=jvp_program(kernel, [False] * len(launch.grid) + flags, flagged(launch.writes, flags))[0],
        corners=rebound(corners, corners.invars, corners.outvars + launch.corners_of(flags)),
        windows=(*launch.windows, *flagged(flags, launch.windows)),
    )
    given = [zeros(shaped((), t.aval.dtype)) if type(t) is Zero else t for t in flagged(flags, tangents)]
    of_results = flagged(launch.having(Role.WRITTEN), flags)
    results, derivatives = split(pallas_call_p.bind(*primals, *given, **both.params), len(of_results))
    return results, with_zeros(of_results, derivatives, results)


def _partial_eval(trace: PartialEvalTrace, *operands: Array, **params: Any) -> list[Array]:
    """What can be known is computed now. The launch that is put off has no residuals, and so repeats that work."""
    launch, later = Launch.of(params), trace.record(pallas_call_p, operands, params)
    sizes, steering, contents = launch.parts(operands)
    kernel, corners = without_effects(launch.jaxpr), launch.corners
    flags = _spread(launch, trace.unknown(contents), lambda inputs: split_program(kernel, inputs).unknown_outputs)
    of_results = flagged(launch.having(Role.WRITTEN), flags)
    if all(of_results) or any(trace.unknown(sizes + steering)) or has_side_effects(kernel.effects):
        return later
    halves = split_program(kernel, [False] * len(launch.grid) + flags, flagged(launch.writes, flags))
    wanted = [n < halves.known_count for n in range(len(halves.known.outvars))]
    known = launch._replace(
        jaxpr=prune(halves.known, wanted, keep_inputs=True)[0],
        corners=rebound(corners, corners.invars, launch.corners_of([not flag for flag in flags])),
        windows=tuple(unflagged(flags, launch.windows)),
    )
    now = pallas_call_p.bind(*sizes, *steering, *unflagged(flags, contents), **known.params)
    return merge(of_results, flagged(of_results, later), now)


def _no_reverse_mode(*_: Any, **params: Any) -> NoReturn:
    raise NotImplementedError(
        f"{here()}: pallas_call has no reverse-mode derivative. Give the function that calls it a jax.custom_vjp."
    )


def _with_batch_axis(launch: Launch, size: int, steered: Sequence[bool], flags: Sequence[bool]) -> Launch:
    """A launch whose first axis runs over the first axis of the flagged steering arrays and windows."""
    rank = len(launch.grid)

    def kernel(example: Array, *args: Array) -> list[Array]:
        blocks = [views.reshape(x, x.shape[1:]) if flag else x for x, flag in zip(args[rank:], flags)]
        results = zip(call(launch.jaxpr, *args[:rank], *blocks), flagged(launch.writes, flags))
        return [views.reshape(y, (1, *y.shape)) if flag else y for y, flag in results]

    def corners(example: Array, *args: Array) -> list[Array]:
        steering = [row(x, example) if flag else x for x, flag in zip(args[rank:], steered)]
        own = launch.by_window(call(launch.corners, *args[:rank], *steering))
        return [start for corner, flag in zip(own, flags) for start in [example] * flag + corner]

    def types(program: ClosedJaxpr, marked: Sequence[bool], length: int) -> list[ShapedArray]:
        rest = [aval.with_axis(0, length) if flag else aval for aval, flag in zip(program.in_avals[rank:], marked)]
        return [ID] * (rank + 1) + rest

    windows = [
        Window((size, *window.shape), (1, *window.sizes), window.role) if flag else window
        for window, flag in zip(launch.windows, flags)
    ]
    return Launch(
        trace_flat(kernel, types(launch.jaxpr, flags, 1)),
        trace_flat(corners, types(launch.corners, steered, size)),
        (size, *launch.grid),
        tuple(windows),
        launch.promised + 1,
    )


def _batch(axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], **params: Any) -> Any:
    launch = Launch.of(params)
    (sizes, steering, contents), (size_dims, steering_dims, content_dims) = launch.parts(operands), launch.parts(dims)
    effects = launch.jaxpr.effects | launch.corners.effects
    talks = any(type(effect) is NamedAxisEffect and effect.name == axis.name for effect in effects)
    if talks or any(are_batched(size_dims)) or not axis.size:  # The examples then take each step together.
        return batch_flat(partial(_loops.run, **params), axis, operands, dims)

    def placed(x: Array, dim: Dim, window: Window) -> Array:
        if dim is None:
            return batch_at(x, None, axis.size) if x.ndim and window.role is Role.WRITTEN else x
        return views.broadcast_in_dim(move_axis(x, dim, 0), (axis.size, *window.shape), range(x.ndim))

    flags = [dim is not None or window.role is Role.WRITTEN for dim, window in zip(content_dims, launch.windows)]
    steering = [x if dim is None else move_axis(x, dim, 0) for x, dim in zip(steering, steering_dims)]
    batched = _with_batch_axis(launch, axis.size, are_batched(steering_dims), flags)
    contents = list(map(placed, contents, content_dims, launch.windows))
    results = pallas_call_p.bind(*sizes, *steering, *contents, **batched.params)
    return results, [0] * len(results)


pallas_call_p: Primitive = Primitive(
    "pallas_call",
    multiple_results=True,
    type_rule=_types,
    mark=lambda result, *operands, **params: result,  # It varies along the mesh axes that any operand does.
    effects=lambda *avals, jaxpr, corners, **params: jaxpr.effects | corners.effects,
    expand=_loops.run,
    jvp=_jvp,
    partial_eval=_partial_eval,
    transpose=_no_reverse_mode,
)
pallas_call_p.batch_with_axis = holder_batch(pallas_call_p, _batch)
