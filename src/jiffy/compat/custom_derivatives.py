"""`jax.custom_derivatives`: custom rules, and the values that they see with `symbolic_zeros=True`."""

from typing import Any

from jiffy._engine.api.custom.custom_derivatives import (
    CustomVJPPrimal,
    closure_convert,
    custom_gradient,
    custom_jvp,
    custom_vjp,
    custom_vjp_primal_tree_values,
)
from jiffy._engine.api.custom.linear_call import linear_call
from jiffy._engine.core.tracing import Primitive, SymbolicZero
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.basic.families import zeros
from jiffy._engine.primitives.calls.control import custom_jvp_call_p
from jiffy._naming import publish_all
from jiffy._recipes import pickled_as_call
from jiffy.tree_util import tree_map

custom_vjp_call_p = Primitive("custom_vjp_call")  # Libraries key tables by it. In a program, it is a custom_jvp_call.
remat_opt_p = Primitive("remat_opt")  # They key tables by this too. No program of jiffy's holds it.
custom_gradient = pickled_as_call(custom_gradient)


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A zero tangent for each leaf."""
    return tree_map(lambda leaf: (SymbolicZero if symbolic_zeros else zeros)(typeof(leaf).to_tangent_aval()), val)


__all__ = [
    "CustomVJPPrimal", "SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp", "custom_jvp_call_p",
    "custom_vjp", "custom_vjp_primal_tree_values", "linear_call", "remat_opt_p", "zero_from_primal",
]  # fmt: skip
publish_all(globals())
