"""Calling a compiled function again, with no more work than telling that the signature is one that it has had.

Generated code takes the arguments apart for each structure that was met lately, and the leaves' types then pick a plan.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.api import trace_cache
from jiffy._engine.backends.interface import Executable
from jiffy._engine.base import BoundedCache, settings, timeline
from jiffy._engine.base.config import guards_transfers
from jiffy._engine.base.source import hide_own_frames
from jiffy._engine.base.unrolling import unrolled
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, ShapedArray, as_array, state
from jiffy._engine.core.staging import hoist_constants
from jiffy._engine.core.tracing import eval_trace, refuse_tracers
from jiffy._engine.runtime.placing.placement import Label, PlacedArray, labels_from
from jiffy._engine.runtime.running import execution
from jiffy._engine.topology.devices import CPU, Device, plain_calls
from jiffy._engine.transforms.equality import exact_kind
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.specialising import specialised_flatten, specialised_unflatten
from jiffy._engine.trees.structure import PyTreeDef

LAYOUTS_TRIED = 8  # Each that does not fit delays a call by about a tenth of what the slow way takes.

# As the slot's own reader, it refuses a placed or deleted array, a tracer, and any object that passes attributes on.
_plain_value = vars(ConcreteArray)["_value"].__get__
_CONVERTED = (np.ndarray, np.generic, int, float, complex)


class TracedFunction:
    """A function traced for one signature. If it uses `Ref`s, `pure` is what runs, and otherwise that is `program`."""

    __slots__ = ("program", "pure", "refs", "captured", "in_tree", "out_tree", "name", "calls")

    def __init__(
        self, program: ClosedJaxpr, in_tree: PyTreeDef, out_tree: PyTreeDef, name: str, refs: Any = None
    ) -> None:
        self.program, self.captured = hoist_constants(program, only_tracers=True)
        self.pure, self.refs = self.program if refs is None else refs.settle(self.program), refs
        self.in_tree, self.out_tree, self.name, self.calls = in_tree, out_tree, name, 0

    @property
    def avals(self) -> list[Any]:
        """Of the arguments' leaves."""
        arrays = self.program.in_avals[len(self.captured) :]
        return arrays if self.refs is None else self.refs.types(arrays)

    @property
    def outlives_its_caller(self) -> bool:
        """Whether it closes over nothing that belongs to a transformation around it."""
        return not self.captured and (self.refs is None or all(c.owner is eval_trace for c in self.refs.closed_over))


@dataclass(frozen=True, slots=True)
class Static:
    """A static argument. It is one leaf, whatever its value holds."""

    place: int | str
    kind: Hashable
    value: Any


class CallPlan(NamedTuple):
    """`run` takes arrays on any device. An `executable` is there if it can be given those of the CPU directly."""

    run: Callable[..., list[Array]]
    executable: Executable | None
    donated: tuple[int, ...]
    out_avals: list[ShapedArray]
    wrap: Callable[..., list[Array]]
    unflatten: Callable[[Sequence[Any]], Any]


class _Layout(NamedTuple):
    """What signatures share if they differ only in their leaves' shapes and dtypes."""

    call_key: int
    statics: tuple[int, ...]  # The places of static arguments among the leaves, last first.
    converted: tuple[tuple[int, type], ...]  # The leaves that are Python's or NumPy's values, with their classes.
    in_tree: PyTreeDef
    flatten: Callable[[Any], list[Any] | None]
    serials: Callable[[list[Any]], tuple[int, ...]]
    values: Callable[..., list[np.ndarray]]
    plans: BoundedCache[Hashable, CallPlan]
    kinds: dict[int, tuple[Any, Hashable]]  # Of the latest static values. A large one's is slow to find.


class Dispatcher:
    """A function that runs by plan if it can, and otherwise by `_call`, which ends in `_run_and_remember`."""

    _layouts: tuple[_Layout, ...] = ()  # Latest first.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            layouts = self._layouts if state.trace is eval_trace and not timeline.active else ()
            for call_key, statics, converted, _, flatten, serials, read, plans, kinds in layouts:
                leaves: Any = flatten((args, kwargs)) if call_key == settings.call_key else None
                if leaves is None:
                    continue
                chosen: tuple[Any, ...] = ()
                try:
                    for n in statics:
                        if (latest := kinds[n])[0] is not (value := leaves.pop(n)):
                            latest = kinds[n] = value, exact_kind(value)
                        chosen += latest
                    for n, cls in converted:
                        leaves[n] = as_array(leaves[n]) if type(leaves[n]) is cls else None
                    run, executable, donated, avals, wrap, unflatten = plans[serials(leaves) + chosen]
                except (AttributeError, KeyError, TypeError):  # Leaves of other types.
                    continue
                try:
                    values = None if executable is None else read(_plain_value, leaves)
                except (AttributeError, TypeError):
                    values = None
                if executable is not None and values is not None:
                    if donated and executable.overwrites:
                        execution.take_over(executable, CPU, leaves, values)
                    results = executable.run(values, map(leaves.__getitem__, donated) if donated else ())
                    return unflatten(wrap(ConcreteArray, avals, results))
                if all([isinstance(x, ConcreteArray) for x in leaves]):
                    return unflatten(run(leaves))
            return self._call(args, kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _run_and_remember(
        self,
        trace: TracedFunction,
        arguments: Any,
        inputs: list[Array],
        donated: tuple[int, ...],
        device: Device | None = None,
        labels: Sequence[Any] = (),
    ) -> Any:
        """`inputs` are the leaves of `arguments`, but for `Static` ones.

        The user may have named a `device`, and for each result a sharding on a mesh of one device, in `labels`.
        """
        program, name = trace.pure, trace.name
        refuse_tracers((*trace.captured, *inputs))
        donated = donated if trace.refs is None else trace.refs.donated(donated)
        labels = [*[None] * (len(program.outvars) - len(labels)), *labels] if any(labels) else ()  # Refs are first.
        labels = [each and Label.of(aval, each) for aval, each in zip(program.out_avals, labels)]
        runner: Any = execution.run if device is None else partial(execution.run_at, device)
        run = partial(runner, program, name=name, donated=donated, labels=labels)
        if trace.refs is not None:
            return trace.out_tree.unflatten(trace.refs.call(inputs, lambda contents, arrays: run(contents + arrays)))
        is_direct = device is None and plain_calls[settings.call_key] and execution.mesh_of(program, CPU) is None
        is_direct = is_direct and PlacedArray not in map(type, inputs)  # Or compiled for elsewhere.
        is_direct = is_direct and not (labels or labels_from(inputs, program))
        results = trace.out_tree.unflatten(run(inputs))
        trace.calls += 1
        # Generating code would be wasted on a function that is called once.
        if trace.calls > 1 and not (state.axes or timeline.active or guards_transfers()):
            executable = execution.compiled(program, name, donated) if is_direct else None
            wrap = unrolled("f, xs, ys: [...]", "f(xs[{n}], ys[{n}])", len(program.out_avals))
            plan = CallPlan(
                run,
                executable,
                donated,
                [aval.marked() for aval in program.out_avals],
                wrap,
                specialised_unflatten(trace.out_tree),
            )
            self._remember(plan, *tree_flatten(arguments), inputs)
        return results

    def _remember(self, plan: CallPlan, leaves: list[Any], tree: PyTreeDef, inputs: list[Array]) -> None:
        kinds = {n: (x.value, x.kind) for n, x in reversed(list(enumerate(leaves))) if type(x) is Static}
        leaves = [x for x in leaves if type(x) is not Static]
        if not all(isinstance(x, (Array, *_CONVERTED)) for x in leaves):
            return
        converted = tuple([(n, type(x)) for n, x in enumerate(leaves) if isinstance(x, _CONVERTED)])
        key = settings.call_key, tuple(kinds), converted, tree
        layout = next((layout for layout in self._layouts if layout[:4] == key), None)
        if layout is None:
            serials = unrolled("xs: (...)", "xs[{n}].aval.serial", len(leaves))
            readers = specialised_flatten(tree), serials, unrolled("f, xs: [...]", "f(xs[{n}])", len(leaves))
            layout = _Layout(*key, *readers, BoundedCache(trace_cache.SIGNATURES_KEPT), dict(kinds))
            self._layouts = layout, *self._layouts[: LAYOUTS_TRIED - 1]
        layout.plans.add(layout.serials(inputs) + tuple(chain(*kinds.values())), plan)
