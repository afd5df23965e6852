"""Running a program of one example on a batch, of which only the `taken` examples matter.

`taken` has an axis for each map in `axes`, outermost first. Every operand and result starts with the first few of those
axes, as many as its depth says, and is shared along the rest.

- Arithmetic runs for all the examples, and the caller discards the results of those not taken.
- What may raise or never end runs for all too, but each example that is not taken has a taken one as its stand-in.
- What has an effect runs for the taken examples, one by one.
"""

from collections.abc import Callable, Sequence
from functools import partial

from jiffy._engine.base import Shape, dtypes, settings
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray
from jiffy._engine.core.jaxpr import JaxprEqn, call, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect
from jiffy._engine.primitives.across_devices.side_by_side import side_by_side_p
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import batch_at, zeros
from jiffy._engine.primitives.basic.reductions import argmax_p, reduce_or
from jiffy._engine.primitives.calls.callbacks import pure_callback_p
from jiffy._engine.primitives.calls.control import flat_if, row, while_p
from jiffy._engine.transforms.batching import batch_flat, batch_program, first_if

MappedAxes = tuple[MappedAxis, ...]
Depths = Sequence[int]


def with_lanes(lanes: Shape, avals: Sequence[ShapedArray], depths: Depths) -> list[ShapedArray]:
    return [aval.update(lanes[:depth] + aval.shape) for aval, depth in zip(avals, depths)]


def holds(eqns: Sequence[JaxprEqn], test: Callable[[JaxprEqn], bool]) -> bool:
    return any(test(eqn) or any(holds(inner.eqns, test) for inner in subprograms(eqn.params)) for eqn in eqns)


def acts(program: ClosedJaxpr) -> bool:
    """Whether it has an effect other than checks and collectives."""
    return any(type(e) is not NamedAxisEffect and not getattr(e, "raises", False) for e in program.effects)


def may_not_return(program: ClosedJaxpr) -> bool:
    """Whether operands that it was not meant for can make it raise, or run for ever."""
    if settings.debug_nans or settings.debug_infs or any(type(e) is not NamedAxisEffect for e in program.effects):
        return True
    return holds(program.eqns, lambda eqn: eqn.primitive in (while_p, pure_callback_p) or eqn.primitive.is_foreign)


def any_taken(taken: Array, depth: int) -> Array:
    """For each position along the first axes, whether an example there is taken."""
    return reduce_or(taken, tuple(range(depth, taken.ndim))) if depth < taken.ndim else taken


def spread(x: Array, like: Array) -> Array:
    return views.broadcast_in_dim(x, like.shape, range(x.ndim))


def deepened(x: Array, depth: int, lanes: Sequence[int]) -> Array:
    for level in range(depth, len(lanes)):
        x = batch_at(x, None, lanes[level], level)
    return x


def _first_taken(taken: Array, x: Array) -> Array:
    """`x` without the last of `taken`'s axes, along which the first taken example is picked."""
    if taken.ndim > 1:
        outermost = MappedAxis(None, taken.shape[0])
        (picked,), (dim,) = batch_flat(lambda *xs: [_first_taken(*xs)], outermost, [taken, x], [0, 0])
        return batch_at(picked, dim, outermost.size)
    return row(x, argmax_p.bind(taken, axes=(0,), index_dtype=dtypes.int32))


def with_stand_ins(taken: Array, x: Array, depth: int, copy: Callable[[Array], Array] = el.stop_gradient) -> Array:
    """`x` with a `copy` of a taken example in the place of each that is not, unless none is."""
    for level in reversed(range(depth if x.dtype != dtypes.float0 else 0)):
        is_own = any_taken(taken, level + 1)
        copies = batch_at(copy(_first_taken(is_own, x)), None, taken.shape[level], level)
        x = el.select(spread(is_own, x), x, copies)
    return x


def at_depths(taken: Array, results: Sequence[Array], found: Depths, wanted: Depths) -> list[Array]:
    """A result that is wanted shared is the same for all the taken examples."""
    conformed = []
    for y, depth, target in zip(results, found, wanted):
        for level in range(depth, target, -1):
            y = _first_taken(any_taken(taken, level), y)
        conformed.append(deepened(y, min(depth, target), taken.shape[:target]))
    return conformed


def in_step(jaxpr: ClosedJaxpr, axes: MappedAxes, depths: Depths, least: Depths) -> tuple[ClosedJaxpr, list[int]]:
    """The program on the whole batch, and its results' depths, which are at `least` these."""
    found = list(least)
    for level in reversed(range(len(axes))):
        dims = first_if([depth > level for depth in depths])
        jaxpr, flags = batch_program(jaxpr, axes[level], dims, [depth > level for depth in found])
        found = [max(depth, (level + 1) * flag) for depth, flag in zip(found, flags)]
    return jaxpr, found


def _one_by_one(
    taken: Array, args: Sequence[Array], jaxpr: ClosedJaxpr, axes: MappedAxes, depths: Depths
) -> list[Array]:
    if not axes:
        return flat_if(taken, jaxpr, args)
    mapped, size = (True, *[depth > 0 for depth in depths]), axes[0].size
    avals = [x.aval.update(x.shape[1:]) if flag else x.aval for x, flag in zip((taken, *args), mapped)]
    inner = [max(depth - 1, 0) for depth in depths]
    one = trace_flat(lambda taken, *args: _one_by_one(taken, args, jaxpr, axes[1:], inner), avals)
    run = side_by_side_p.bind if axes[0].is_devices else side_by_side_p.in_turn
    return run(taken, *args, jaxpr=one, mapped=mapped, size=size, name=None, checked=False)


def run_freely(
    taken: Array, *args: Array, jaxpr: ClosedJaxpr, axes: MappedAxes, depths: Depths, result_depths: Depths
) -> list[Array]:
    """For all the examples, as `vmap` would."""
    program, found = in_step(jaxpr, axes, depths, result_depths)
    return at_depths(taken, call(program, *args), found, result_depths)


def run_strictly(
    taken: Array, *args: Array, jaxpr: ClosedJaxpr, axes: MappedAxes, depths: Depths, result_depths: Depths
) -> list[Array]:
    """So that no operation sees an example that is not taken."""
    if not taken.size:
        return [zeros(aval) for aval in with_lanes(taken.shape, jaxpr.out_avals, result_depths)]
    if acts(jaxpr):
        results, found = _one_by_one(taken, args, jaxpr, axes, depths), [len(axes)] * len(result_depths)
    else:
        program, found = in_step(jaxpr, axes, depths, result_depths)
        results = flat_if(any_taken(taken, 0), program, list(map(partial(with_stand_ins, taken), args, depths)))
    return at_depths(taken, results, found, result_depths)
