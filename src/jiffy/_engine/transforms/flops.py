"""Counting the floating-point operations of a program as it is written, before any simplification."""

import math
from functools import partial

from jiffy._engine.base import dtypes
from jiffy._engine.core.jaxpr import Jaxpr, JaxprEqn, subprograms
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.kernel.forms import Contraction, Pointwise, Reduction
from jiffy._engine.primitives.calls.control import cond_p
from jiffy._engine.primitives.products.attention import attention_cotangents_p, attention_p, attention_tangent_p


def count_flops(jaxpr: Jaxpr) -> int:
    """One for each element of an elementwise result or term of a reduction, and two for each term of a product.

    A `cond` counts as its dearest branch and a `while_loop` as one step. Factorisations, Fourier transforms, sorts,
    scatters and cumulative operations are left out.
    """
    return sum(map(flops_of, jaxpr.eqns))


def flops_of(eqn: JaxprEqn) -> int:
    if inner := list(map(count_flops, subprograms(eqn.params))):
        runs = eqn.invars[0].aval.size if eqn.primitive.name == "selected" else eqn.params.get("length", 1)
        return max(inner) if eqn.primitive is cond_p else sum(inner) * runs
    form, avals = eqn.primitive.form, [atom.aval for atom in eqn.invars]
    if eqn.primitive in (attention_p, attention_tangent_p, attention_cotangents_p) and eqn.primitive.expand:
        return count_flops(trace_flat(partial(eqn.primitive.expand, **eqn.params), avals).jaxpr)
    if not getattr(form, "computes", False) or not any(dtypes.is_inexact(aval.dtype) for aval in avals):
        return 0
    size = eqn.outvars[0].aval.size
    if isinstance(form, Contraction):
        return 2 * size * math.prod(form.describe(*avals, **eqn.params).summed)
    if isinstance(form, Reduction):
        return size * form.terms(*avals, **eqn.params)
    return size if isinstance(form, Pointwise) else 0
