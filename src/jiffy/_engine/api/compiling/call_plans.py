"""Calling a compiled function again, with no more work than telling that the signature is one that it has had.

Generated code takes the arguments apart for each structure that was met lately, and the leaves' types then pick a plan.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.api import trace_cache
from jiffy._engine.backends.interface import Executable
from jiffy._engine.base import BoundedCache, settings, timeline
from jiffy._engine.base.config import guards_transfers
from jiffy._engine.base.source import hide_own_frames
from jiffy._engine.core import Array, ClosedJaxpr, ConcreteArray, ShapedArray, as_array, state
from jiffy._engine.core.staging import hoist_constants
from jiffy._engine.core.tracing import eval_trace, refuse_tracers
from jiffy._engine.runtime.placing.placement import PlacedArray
from jiffy._engine.runtime.running import execution
from jiffy._engine.runtime.running.execution import start
from jiffy._engine.topology.devices import CPU, Device, plain_calls
from jiffy._engine.trees.specialising import specialised_flatten, specialised_unflatten
from jiffy._engine.trees.structure import PyTreeDef

LAYOUTS_TRIED = 8  # Each that does not fit delays a call by about a tenth of what the slow way takes.

_serial_of_type = attrgetter("aval.serial")
# As the slot's own reader, it refuses a placed or deleted array, a tracer, and any object that passes attributes on.
_plain_value = vars(ConcreteArray)["_value"].__get__
_CONVERTED = (np.ndarray, np.generic, int, float, complex)


class TracedFunction:
    """A function traced for one signature."""

    __slots__ = ("program", "captured", "in_tree", "out_tree", "name", "calls")

    def __init__(self, program: ClosedJaxpr, in_tree: PyTreeDef, out_tree: PyTreeDef, name: str) -> None:
        self.program, self.captured = hoist_constants(program, only_tracers=True)
        self.in_tree, self.out_tree, self.name, self.calls = in_tree, out_tree, name, 0


class CallPlan(NamedTuple):
    """`run` takes arrays on any device. An `executable` is there if it can be given those of the CPU directly."""

    run: Callable[..., list[Array]]
    executable: Executable | None
    donated: tuple[int, ...]
    out_avals: list[ShapedArray]
    unflatten: Callable[[Sequence[Any]], Any]


class _Layout(NamedTuple):
    """What signatures share if they differ only in their leaves' shapes and dtypes."""

    call_key: int
    statics: Hashable
    converted: tuple[tuple[int, type], ...]  # The leaves that are Python's or NumPy's values, with their classes.
    in_tree: PyTreeDef
    flatten: Callable[[Any], list[Any] | None]
    plans: BoundedCache[tuple[int, ...], CallPlan]


class Dispatcher:
    """A function that runs by plan if it can, and otherwise by `_call`, which ends in `_run_and_remember`."""

    _layouts: tuple[_Layout, ...] = ()  # Latest first.
    _has_statics = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            statics: Hashable = ()
            if self._has_statics:
                args, kwargs, statics = self._take_statics(args, kwargs)
            may_repeat = state.trace is eval_trace and not timeline.active
            for call_key, known_statics, converted, _, flatten, plans in self._layouts if may_repeat else ():
                if call_key != settings.call_key or known_statics != statics:
                    continue
                leaves: Any = flatten((args, kwargs))
                try:
                    for n, cls in converted:
                        leaves[n] = as_array(leaves[n]) if type(leaves[n]) is cls else None
                    run, executable, donated, avals, unflatten = plans[tuple(map(_serial_of_type, leaves))]
                except (AttributeError, KeyError, TypeError):  # Another structure, or leaves of other types.
                    continue
                try:
                    values = None if executable is None else list(map(_plain_value, leaves))
                except (AttributeError, TypeError):
                    values = None
                if executable is not None and values is not None:
                    results = start(executable, CPU, leaves, values, donated) if donated else executable.run(values)
                    return unflatten(list(map(ConcreteArray, avals, results)))
                if all([isinstance(x, ConcreteArray) for x in leaves]):
                    return unflatten(run(leaves))
            return self._call(args, kwargs, statics)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _take_statics(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The arguments that are not static, and a key for the others."""
        return args, kwargs, ()

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], statics: Any) -> Any:
        raise NotImplementedError

    def _run_and_remember(
        self,
        trace: TracedFunction,
        leaves: list[Any],
        inputs: list[Array],
        statics: Hashable,
        donated: tuple[int, ...],
        device: Device | None = None,
    ) -> Any:
        """`inputs` are the `leaves` as arrays. `device` is one that the user named."""
        program, name = trace.program, trace.name
        refuse_tracers((*trace.captured, *inputs))
        run = partial(
            execution.run if device is None else partial(execution.run_at, device), program, name=name, donated=donated
        )
        is_direct = device is None and plain_calls[settings.call_key] and execution.mesh_of(program, CPU) is None
        is_direct = is_direct and not any(type(x) is PlacedArray for x in inputs)  # Or it was compiled for elsewhere.
        results = trace.out_tree.unflatten(run(inputs))
        trace.calls += 1
        converted = tuple([(n, type(x)) for n, x in enumerate(leaves) if isinstance(x, _CONVERTED)])
        is_ordinary = len(converted) + sum(isinstance(x, Array) for x in leaves) == len(leaves)
        # Generating code would be wasted on a function that is called once.
        if trace.calls > 1 and is_ordinary and not (state.axes or timeline.active or guards_transfers()):
            executable = execution.compiled(program, name, donated) if is_direct else None
            plan = CallPlan(run, executable, donated, program.out_avals, specialised_unflatten(trace.out_tree))
            layout = self._layout(trace.in_tree, statics, converted)
            layout.plans.add(tuple(map(_serial_of_type, inputs)), plan)
        return results

    def _layout(self, in_tree: PyTreeDef, statics: Hashable, converted: tuple[tuple[int, type], ...]) -> _Layout:
        key = settings.call_key, statics, converted, in_tree
        layout = next((layout for layout in self._layouts if layout[:4] == key), None)
        if layout is None:
            layout = _Layout(*key, specialised_flatten(in_tree), BoundedCache(trace_cache.SIGNATURES_KEPT))
            self._layouts = layout, *self._layouts[: LAYOUTS_TRIED - 1]
        return layout
