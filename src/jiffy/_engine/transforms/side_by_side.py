"""Running a loop for each device on a thread of its own.

A map over devices is a `vmap`, whose kernels share the thread pool. A long loop would gain little from that, and would
keep every device in step with the slowest. So a loop with no collective in it runs once per device, side by side.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jiffy._engine.core.array import Array, as_array
from jiffy._engine.core.jaxpr import ClosedJaxpr, call
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import MappedAxis, NamedAxisEffect, Params, Primitive, has_side_effects
from jiffy._engine.primitives import control, views
from jiffy._engine.primitives.families import batch_at, move_axis
from jiffy._engine.transforms import execution, loop_cache
from jiffy._engine.transforms.batching import Dim, are_batched, batch_flat, batch_program, first_if
from jiffy._engine.transforms.jvp import jvp_flat
from jiffy._engine.transforms.programs import fixed_point

SHORTEST_SCAN = 32  # Starting the threads takes a tenth of a millisecond.


class _SideBySide(Primitive):
    """Runs `jaxpr` for each of `size` devices. The `mapped` operands, and all the results, have those first."""

    multiple_results = True

    def effects(self, jaxpr: ClosedJaxpr, **_: Any) -> frozenset[Any]:
        return jaxpr.effects

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return [control.stacked(aval, params["size"]) for aval in params["jaxpr"].out_avals]

    def evaluate(self, *values: np.ndarray, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, **_: Any) -> Any:
        executable = jaxpr.derived(
            "per device", lambda: loop_cache.find(jaxpr, partial(execution.compiled, jaxpr, "loop"), None)
        )

        def run(n: int) -> list[Any]:
            return executable.call([x[n, ...] if flag else x for x, flag in zip(values, mapped)])

        pool = ThreadPoolExecutor(size)
        try:
            others = [pool.submit(run, n) for n in range(1, size)]
            results = [run(0), *(other.result() for other in others)]
        finally:
            pool.shutdown(wait=False)
        return [np.stack([x._value for x in column]) for column in zip(*results)]

    def in_step(
        self, *args: Array, jaxpr: ClosedJaxpr, mapped: Sequence[bool], size: int, name: Any, checked: bool
    ) -> list[Array]:
        """The axis keeps its name, for any collective in a derivative rule."""
        axis = MappedAxis(name, size, Devices(checked, side_by_side=False))
        return call(batch_program(jaxpr, axis, first_if(mapped), True)[0], *args)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        return jvp_flat(partial(self.in_step, **params), primals, tangents)

    def batch_with_axis(self, axis: MappedAxis, operands: Sequence[Array], dims: Sequence[Dim], **params: Any) -> Any:
        if not any(are_batched(dims)):
            results = self.bind(*operands, **params)
            return results, [None] * len(results)
        if not isinstance(axis.spmd_name, Devices):
            return batch_flat(partial(self.in_step, **params), axis, operands, dims)
        size, merged, flags = params["size"], [], []
        for x, dim, flag in zip(operands, dims, params["mapped"]):
            flags.append(flag or dim is not None)
            if flags[-1]:
                x = batch_at(x, dim, axis.size)
                x = x if flag else batch_at(x, None, size, 1)
                x = views.reshape(x, (axis.size * size, *x.shape[2:]))
            merged.append(x)
        results = self.bind(
            *merged, jaxpr=params["jaxpr"], mapped=tuple(flags), size=axis.size * size, name=None, checked=False
        )
        return [views.reshape(y, (axis.size, size, *y.shape[1:])) for y in results], [0] * len(results)


side_by_side_p = _SideBySide("side_by_side")


@dataclass(frozen=True)
class Devices:
    """As an axis's `spmd_name`, says that its members are devices, and whether replication along it is checked."""

    checked: bool
    side_by_side: bool = True

    def batch(self, axis: MappedAxis, primitive: Primitive, operands: Any, dims: Sequence[Dim], params: Params) -> Any:
        """The results and their batch axes, or None to leave the operation to `vmap`."""
        is_loop = primitive is control.while_p or (primitive is control.scan_p and params["length"] >= SHORTEST_SCAN)
        if not (is_loop or primitive is control.cond_p) or axis.size < 2 or not any(are_batched(dims)):
            return None
        if not self.side_by_side:
            return None
        effects = primitive.effects(**params)  # type: ignore[misc]
        talks = any(type(effect) is NamedAxisEffect and effect.in_step for effect in effects)
        # Under `vmap` both branches of a `cond` would run, effects and all.
        if talks or not (is_loop or has_side_effects(effects)):
            return None
        # Results that do not depend on the device must be known not to, so they come from the first.
        operands = [x if dim is None else move_axis(x, dim, 0) for x, dim in zip(operands, dims)]
        avals = [x.aval if dim is None else x.aval.update(x.shape[1:]) for x, dim in zip(operands, dims)]
        program, mapped = trace_flat(partial(primitive.bind, **params), avals), tuple(are_batched(dims))
        results = side_by_side_p.bind(
            *operands, jaxpr=program, mapped=mapped, size=axis.size, name=axis.name, checked=self.checked
        )
        varying = _varying(program, mapped)
        return [y if flag else control.row(y, as_array(0)) for y, flag in zip(results, varying)], first_if(varying)


def _varying(program: Any, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs depend on the marked inputs."""
    jaxpr = getattr(program, "jaxpr", program)
    marked = {var for var, flag in zip(jaxpr.invars, inputs) if flag}
    for eqn in jaxpr.eqns:
        flags, params = [atom in marked for atom in eqn.invars], eqn.params
        outputs = [any(flags)] * len(eqn.outvars)
        if eqn.primitive in (control.jit_p, control.checkpoint_p, control.custom_jvp_call_p):
            outputs = _varying(params.get("jaxpr") or params["call_jaxpr"], flags)
        elif eqn.primitive is control.cond_p and not flags[0]:
            outputs = list(map(any, zip(*[_varying(branch, flags[1:]) for branch in params["branches"]])))
        elif eqn.primitive is control.scan_p:
            consts, carry, xs = control.split(flags, params["num_consts"], params["num_carry"])
            carry = fixed_point(carry, lambda now: _varying(params["jaxpr"], consts + now + xs))  # noqa: B023
            outputs = carry + _varying(params["jaxpr"], consts + carry + xs)[len(carry) :]
        elif eqn.primitive is control.while_p:
            of_cond, of_body, carry = control.split(flags, params["cond_nconsts"], params["body_nconsts"])
            carry = fixed_point(carry, lambda now: _varying(params["body_jaxpr"], of_body + now))  # noqa: B023
            outputs = outputs if _varying(params["cond_jaxpr"], of_cond + carry)[0] else carry
        marked.update(var for var, flag in zip(eqn.outvars, outputs) if flag)
    return [atom in marked for atom in jaxpr.outvars]
