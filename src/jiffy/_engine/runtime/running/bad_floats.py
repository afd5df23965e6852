"""`debug_nans` and `debug_infs` for compiled code: finding the operation behind a bad result."""

from collections.abc import Sequence
from typing import Any

from jiffy._engine.core import Array, ClosedJaxpr, Params, Primitive
from jiffy._engine.core.jaxpr import call
from jiffy._engine.core.tracing import Trace, check_floats, eval_trace, use_trace
from jiffy._engine.primitives.across_devices.side_by_side import side_by_side_p
from jiffy._engine.primitives.basic.regions import branch_p, loop_p
from jiffy._engine.transforms.editing import bind_on, without_effects


def check_results(program: ClosedJaxpr, args: Sequence[Array], results: Sequence[Any], name: str) -> None:
    try:
        for result in results:
            check_floats(name, result.own_part._value, None)
    except FloatingPointError as error:
        found = error
    else:
        return
    if not all(x.is_fully_addressable for x in results):
        raise FloatingPointError(f"{found} To find the operation, run the program in one process.")
    with use_trace(_StepByStep()):  # Eager mode checks every operation, so this raises at the first bad one.
        call(without_effects(program), *args)
    raise FloatingPointError(f"{found} Run step by step, no operation made it, so it was among the inputs.")


class _StepByStep(Trace):
    """Runs nested programs and loops from Python."""

    __slots__ = ()

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is loop_p:
            while (step := params["step"](*args))[0]:
                args = step[1]()
            return args
        if primitive is branch_p:
            return params["branches"][int(args[0])]()
        if primitive is side_by_side_p:
            return side_by_side_p.in_turn(*args, **params)
        if primitive.evaluate is None and primitive.expand is not None:
            return primitive.expand(*args, **params)
        return bind_on(eval_trace, primitive, args, params)
