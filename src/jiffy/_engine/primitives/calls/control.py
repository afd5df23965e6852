"""Primitives that hold a program. Their transformation rules are in `transforms/`, and `runtime/` runs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiffy._engine.base import dtypes, here, settings, split
from jiffy._engine.core import Array, ClosedJaxpr, Primitive, ShapedArray, as_array, shaped, state
from jiffy._engine.core.cells import touches_refs
from jiffy._engine.core.jaxpr import call, subprograms
from jiffy._engine.core.staging import hoist_constants, trace_flat
from jiffy._engine.core.tracing import NO_EFFECTS, Tracer, Zero, check_floats, eval_trace, leaked
from jiffy._engine.primitives.basic import elementwise as el, views
from jiffy._engine.primitives.basic.families import Elementwise, instantiate, is_linear, scalar_like, zeros
from jiffy._engine.primitives.basic.regions import branch_p, loop_p
from jiffy._engine.primitives.calls.subfuns import CustomCall, as_function
from jiffy._engine.primitives.indices.dynamic_slices import dynamic_slice, dynamic_update_slice


class Holder(Primitive):
    """A primitive that holds programs. If they use a `Ref` from outside, `thread` binds it on pure ones instead."""

    thread: Callable[..., list[Array]]

    def bind(self, *args: Any, **params: Any) -> Any:
        for program in subprograms(params):
            if touches_refs(program.effects):
                return self.thread(*args, **params)
        return super().bind(*args, **params)


def _holder(name: str, cls: Any = Holder, **rules: Any) -> Any:
    def effects(*avals: Any, **params: Any) -> frozenset[Any]:
        return NO_EFFECTS.union(*[program.effects for program in subprograms(params)])

    return cls(name, multiple_results=True, effects=effects, **rules)


def check_operands(name: str, avals: Sequence[ShapedArray], wanted: Sequence[ShapedArray]) -> None:
    """Compiled code trusts a program's types, so nothing else may be handed to it."""
    if len(avals) != len(wanted) or not all(map(ShapedArray.matches, avals, wanted)):
        traced, given = (", ".join(aval.str_short() for aval in each) for each in (wanted, avals))
        raise TypeError(f"{here()}: {name} was traced for ({traced}), but is now given ({given}).")


def call_types(*avals: ShapedArray, jaxpr: ClosedJaxpr, name: str = "checkpoint", **_: Any) -> list[ShapedArray]:
    check_operands(name, avals, jaxpr.in_avals)
    return jaxpr.out_avals


jit_p = _holder("jit", type_rule=call_types, expand=lambda *args, jaxpr, **_: call(jaxpr, *args))


def stacked(aval: ShapedArray, length: int) -> ShapedArray:
    return aval.with_axis(0, length)


def row(x: Array, index: Array) -> Array:
    """x[index], with the index clamped."""
    return views.reshape(dynamic_slice(x, (index, *(0,) * (x.ndim - 1)), (1, *x.shape[1:])), x.shape[1:])


def with_row(x: Array, index: Array, value: Array) -> Array:
    return dynamic_update_slice(x, views.reshape(value, (1, *value.shape)), (index, *(0,) * value.ndim))


def _scan_types(
    *avals: ShapedArray, jaxpr: ClosedJaxpr, length: int, num_consts: int, num_carry: int, **_: Any
) -> list[ShapedArray]:
    whole, rows = split(jaxpr.in_avals, num_consts + num_carry)
    check_operands("scan", avals, whole + [stacked(x, length) for x in rows])
    carry, ys = split(jaxpr.out_avals, num_carry)
    return carry + [stacked(y, length) for y in ys]


def _expand_scan(
    *args: Array, jaxpr: ClosedJaxpr, length: int, reverse: bool, num_consts: int, num_carry: int
) -> list[Array]:
    consts, init, xs = split(args, num_consts, num_carry)
    y_avals = [stacked(y, length) for y in jaxpr.out_avals[num_carry:]]
    if length == 0:
        return init + list(map(zeros, y_avals))

    def step(count: Array, *state: Array) -> tuple[Array, Callable[[], list[Array]]]:
        def advance() -> list[Array]:
            carry, stacks = split(state, num_carry)
            index = el.sub(length - 1, count) if reverse else count
            carry, ys = split(call(jaxpr, *consts, *carry, *(row(x, index) for x in xs)), num_carry)
            return [el.add(count, 1), *carry, *(with_row(stack, index, y) for stack, y in zip(stacks, ys))]

        return el.lt(count, length), advance

    stacks = [views.uninitialised_p.bind(aval=aval) for aval in y_avals]
    return loop_p.bind(scalar_like(0, dtypes.int64), *init, *stacks, step=step, trips=length)[1:]


scan_p = _holder("scan", type_rule=_scan_types, expand=_expand_scan)


class LaneStep(ClosedJaxpr):
    """The body of a batched `while`, whose test is whether any flag of the carry at `running` is set. It leaves alone
    each example whose flag is not, so a back end may let each run by itself.

    As a kind of program, and no parameter, this is forgotten by any rule that rewrites the loop without knowing of it.
    """

    __slots__ = ("running",)
    running: int


def running_of(body: ClosedJaxpr) -> int | None:
    return body.running if type(body) is LaneStep else None


def as_lane_step(body: ClosedJaxpr, running: int | None) -> ClosedJaxpr:
    if running is None:
        return body
    step = LaneStep(body.jaxpr, body.consts)
    step.running = running
    return step


def _expand_while(
    *args: Array, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int
) -> list[Array]:
    cond_consts, body_consts, init = split(args, cond_nconsts, body_nconsts)

    def step(*carry: Array) -> tuple[Array, Callable[[], list[Array]]]:
        return call(cond_jaxpr, *cond_consts, *carry)[0], partial(call, body_jaxpr, *body_consts, *carry)

    return loop_p.bind(*init, step=step, trips=None, running=running_of(body_jaxpr))


def _while_types(
    *avals: ShapedArray, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, **_: Any
) -> list[ShapedArray]:
    check_operands("while_loop", avals, cond_jaxpr.in_avals[:cond_nconsts] + body_jaxpr.in_avals)
    return body_jaxpr.out_avals


while_p = _holder("while", type_rule=_while_types, expand=_expand_while)


def bind_while(cond: ClosedJaxpr, body: ClosedJaxpr, init: Sequence[Any], running: int | None = None) -> list[Array]:
    (cond, cond_consts), (body, body_consts) = hoist_constants(cond), hoist_constants(body)
    sizes = {"cond_nconsts": len(cond_consts), "body_nconsts": len(body_consts)}
    return while_p.bind(
        *cond_consts, *body_consts, *init, cond_jaxpr=cond, body_jaxpr=as_lane_step(body, running), **sizes
    )


def flat_while(
    cond: Callable[[list[Array]], Any], body: Callable[[list[Array]], Any], carry: Any, running: int | None = None
) -> list[Array]:
    """A loop over a list of arrays, for the engine's own use. `cond` and `body` take the list."""
    carry = list(map(as_array, carry))
    avals = [x.aval for x in carry]
    body_program = trace_flat(lambda *xs: body(list(xs)), avals)
    assert all(map(ShapedArray.matches, avals, body_program.out_avals)), (avals, body_program.out_avals)
    return bind_while(trace_flat(lambda *xs: [cond(list(xs))], avals), body_program, carry, running)


def _cond_types(*avals: ShapedArray, branches: Sequence[ClosedJaxpr]) -> list[ShapedArray]:
    check_operands("cond", avals, [shaped((), dtypes.int32), *branches[0].in_avals])
    columns = zip(*(branch.out_avals for branch in branches))
    return [column[0].update(weak_type=all(aval.weak_type for aval in column)) for column in columns]


def _expand_cond(index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> list[Array]:
    avals = _cond_types(*[x.aval for x in (index, *args)], branches=branches)
    return branch_p.bind(index, branches=[partial(call, branch, *args) for branch in branches], avals=avals)


def _choose_branch(index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> list[Array]:
    avals = _cond_types(*[x.aval for x in (index, *args)], branches=branches)
    results = call(branches[int(index)], *args)
    if state.trace is eval_trace and (escaped := [x for x in results if isinstance(x, Tracer)]):
        raise leaked(escaped[0])
    if state.trace is eval_trace and (settings.debug_nans or settings.debug_infs):  # No operation checks a constant.
        for x in results:
            check_floats("cond", x.own_part._value, state.source, args)
    return [el.convert(x, aval.dtype, aval.weak_type) for x, aval in zip(results, avals)]


# The index is an int32 that is already in range.
cond_p = _holder("cond", type_rule=_cond_types, expand=_expand_cond, impl=_choose_branch)


def flat_if(is_taken: Array, program: ClosedJaxpr, args: Sequence[Array]) -> list[Array]:
    """The program's results, or zeros."""
    skipped = trace_flat(lambda *_: list(map(zeros, program.out_avals)), program.in_avals)
    return cond_p.bind(el.convert(is_taken, dtypes.int32), *args, branches=(skipped, program))


def _custom_call_types(*avals: ShapedArray, call_jaxpr: ClosedJaxpr, rule: Any) -> list[ShapedArray]:
    return call_types(*avals, jaxpr=call_jaxpr, name="a function with a custom derivative")


# `call_jaxpr` is a Python function until the call is staged, so that eager `grad` can branch on values inside it.
# `rule(primals, tangents)` is the derivative. A custom_vjp is such a call whose rule binds `custom_lin`.
custom_jvp_call_p = _holder(
    "custom_jvp_call",
    CustomCall,
    type_rule=_custom_call_types,
    expand=lambda *args, call_jaxpr, rule: as_function(call_jaxpr)(*args),
)

# Its results are its operands, but the compiler may not merge what is computed from them with what came before.
optimization_barrier_p: Primitive = Primitive(
    "optimization_barrier",
    multiple_results=True,
    type_rule=lambda *avals: list(avals),
    evaluate=lambda *values: values,
    jvp=lambda primals, tangents: (
        optimization_barrier_p.bind(*primals),
        [t if type(t) is Zero else optimization_barrier_p.bind(t)[0] for t in tangents],
    ),
    transpose=lambda cts, *args: [instantiate(ct) if is_linear(x) else None for ct, x in zip(cts, args)],
    batch=lambda operands, dims: (optimization_barrier_p.bind(*operands), dims),
)


def _expand_checkpoint(*args: Array, jaxpr: ClosedJaxpr, prevent_cse: bool, differentiated: bool, policy: Any) -> Any:
    return call(jaxpr, *(optimization_barrier_p.bind(*args) if prevent_cse and differentiated else args))


checkpoint_p = _holder("checkpoint", type_rule=call_types, expand=_expand_checkpoint)
name_p = Elementwise(
    "name", el.ANY, lambda x, name: x, expand=lambda x, name: x, partials=[lambda g, *_, name: g],
    transpose=lambda ct, x, name: [ct],
)  # fmt: skip


def bind_scan(body: ClosedJaxpr, consts: Sequence[Any], carry: Sequence[Any], xs: Sequence[Any], **params: Any) -> Any:
    return scan_p.bind(*consts, *carry, *xs, jaxpr=body, num_consts=len(consts), num_carry=len(carry), **params)


def _no_forward_mode(*args: Any, **params: Any) -> Any:
    raise TypeError(
        f"{here()}: a custom_vjp function has no forward-mode derivative (jvp). Define a custom_jvp for it."
    )


def _lin_transpose(cotangents: Sequence[Any], *args: Any, backward: Any, num_res: int, out_avals: Any) -> list[Any]:
    return [None] * num_res + backward(args[:num_res], cotangents)


# The tangents of a custom_vjp function, from (residuals, input tangents). It exists only to be transposed:
# `backward(residuals, cotangents)` gives a cotangent or None for each input tangent.
custom_lin_p: Primitive = Primitive(
    "custom_lin",
    multiple_results=True,
    type_rule=lambda *_, out_avals, **__: list(out_avals),
    expand=_no_forward_mode,
    jvp=_no_forward_mode,
    transpose=_lin_transpose,
)
