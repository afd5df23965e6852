"""`jax.core`: abstract values, tracers and the program IR, under JAX's names."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.api.compiling.jit import ensure_compile_time_eval
from jiffy._engine.base import dtypes
from jiffy._engine.base.errors import ConcretizationTypeError, InconclusiveDimensionOperation, JaxprTypeError
from jiffy._engine.base.sizes import max_size, min_size
from jiffy._engine.base.source import user_source
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import AbstractRef, AbstractValue, ManualAxisType, ShapedArray
from jiffy._engine.core.concrete import is_array_like
from jiffy._engine.core.jaxpr import Atom, ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, call, eval_jaxpr, subprograms
from jiffy._engine.core.tracing import (
    NO_EFFECTS,
    Effect,
    Primitive,
    Tracer,
    concrete_value,
    eval_trace,
    require_concrete,
    state,
    use_trace,
)
from jiffy._engine.core.types_of import type_finders, typeof
from jiffy._engine.transforms.batching import BatchTrace
from jiffy._naming import publish_all
from jiffy.compat import unsupported
from jiffy.compat.call_primitives import CallPrimitive, call_impl
from jiffy.compat.traces import Trace, TraceTag
from jiffy.ref import Ref, empty_ref, free_ref, freeze, new_ref

Value = Any
ParamDict = dict[str, Any]
Effects = frozenset[Effect]
no_effects = NO_EFFECTS
get_aval = typeof
valid_jaxtype = is_array_like
jaxprs_in_params = subprograms
set_current_trace = use_trace
primal_dtype_to_tangent_dtype = dtypes.tangent_dtype
pytype_aval_mappings = type_finders
_sds_aval_mapping = typeof
JaxprEqnContext = unsupported.class_("jax.core.JaxprEqnContext")
physical_aval = unsupported.function("jax.core.physical_aval")
no_axis_name = None
array_types = {np.ndarray, np.generic, *np.sctypeDict.values()}


def max_dim(d1: Any, d2: Any) -> Any:
    """The larger of two sizes, which may be symbolic."""
    return max_size(d1, d2)


def min_dim(d1: Any, d2: Any) -> Any:
    """The smaller of two sizes, which may be symbolic."""
    return min_size(d1, d2)


class DebugInfo(NamedTuple):
    """What is being traced, and for which transformation."""

    traced_for: str
    func_src_info: str
    arg_names: Any = None
    result_paths: Any = None

    @property
    def func_name(self) -> str:
        return self.func_src_info.partition(" ")[0]


class DropVar(Var):
    """A result that nothing reads. jiffy's own programs use an ordinary variable for it."""

    __slots__ = ()


def gensym() -> Callable[[ShapedArray], Var]:
    """A function that makes fresh variables."""
    return Var


def new_jaxpr_eqn(
    invars: Any,
    outvars: Any,
    primitive: Primitive,
    params: ParamDict,
    effects: Any,
    source_info: Any = None,
    ctx: Any = None,
) -> JaxprEqn:
    """An equation, by default from the caller's line."""
    return JaxprEqn(list(invars), list(outvars), primitive, params, frozenset(effects), source_info or user_source())


def find_top_trace(values: Any = None) -> Any:
    """The current trace, whatever the values."""
    return state.trace


def trace_state_clean() -> bool:
    """Whether no transformation is running in this thread."""
    return state.trace is eval_trace and not state.axes


def eval_context() -> use_trace:
    """A context manager in which operations compute, whatever is being traced around it."""
    return use_trace(eval_trace)


@contextmanager
def take_current_trace() -> Iterator[Any]:
    """Give the current trace, and compute eagerly until the block ends."""
    trace = state.trace
    with eval_context():
        yield trace


class OpaqueTraceState:
    """Equal for two moments exactly if the same trace was current at both."""

    def __init__(self, trace: Any) -> None:
        self._trace = weakref.ref(trace)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueTraceState) and self._trace == other._trace


def get_opaque_trace_state(convention: str | None = None) -> OpaqueTraceState:
    """A token for the current trace."""
    return OpaqueTraceState(state.trace)


def unsafe_get_axis_names_DO_NOT_USE() -> list[Hashable]:
    """The named axes in scope."""
    return [name for name, _ in state.axes]


def nonempty_axis_env_DO_NOT_USE() -> bool:
    """Whether any named axis is in scope."""
    return bool(state.axes)


def _traces() -> Iterator[Any]:
    trace: Any = state.trace
    while trace is not None:
        yield trace
        trace = getattr(trace, "parent", None) or getattr(trace, "parent_trace", None)


def unsafe_am_i_under_a_jit_DO_NOT_USE() -> bool:
    """Whether operations are being recorded."""
    return any(getattr(trace, "records_all", False) for trace in _traces())


def unsafe_am_i_under_a_vmap_DO_NOT_USE() -> bool:
    """Whether operations are being mapped."""
    return any(isinstance(trace, BatchTrace) for trace in _traces())


def is_constant_dim(d: Any) -> bool:
    """Whether a size is a known integer."""
    return hasattr(d, "__index__") and is_concrete(d)


def is_constant_shape(s: Sequence[Any]) -> bool:
    """Whether every size is."""
    return all(map(is_constant_dim, s))


def is_concrete(x: Any) -> bool:
    """Whether the value is known now."""
    return concrete_value(x) is not None


def full_lower(val: Any) -> Any:
    """The value without any tracer that adds nothing to it."""
    return val.full_lower() if isinstance(val, Tracer) else val


get_referent = full_lower


def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    """`force(val)`, provided that the value is known."""
    known = require_concrete(val, context)
    return known if force is None else force(known)


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one element of a batch."""
    return aval if axis is None else aval.update(shape=aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: ShapedArray, explicit_mesh_axis: Any = None) -> ShapedArray:
    """The type of a batch of these."""
    return aval if axis is None else aval.update(shape=(*aval.shape[:axis], size, *aval.shape[axis:]))


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Array]]:
    """A program as a function from arrays to a list of arrays."""
    return functools.partial(call, closed_jaxpr)


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The programs that a program's own equations hold."""
    return itertools.chain.from_iterable(subprograms(eqn.params) for eqn in jaxpr.eqns)


def check_jaxpr(jaxpr: Jaxpr) -> None:
    """Raise `JaxprTypeError` unless each variable is defined once, before its use, with the type that it claims."""
    defined = {*jaxpr.constvars, *jaxpr.invars}

    def check_defined(atoms: Sequence[Atom], where: Hashable) -> None:
        if any(isinstance(atom, Var) and atom not in defined for atom in atoms):
            raise JaxprTypeError(f"A variable is read before it is defined, in: {where}")

    for eqn in jaxpr.eqns:
        check_defined(eqn.invars, eqn)
        if not defined.isdisjoint(eqn.outvars):
            raise JaxprTypeError(f"A variable is defined twice, in: {eqn}")
        inferred = eqn.primitive.type_rule(*[atom.aval for atom in eqn.invars], **eqn.params)
        avals = inferred if eqn.primitive.multiple_results else [inferred]
        if len(avals) != len(eqn.outvars) or not all(var.aval.matches(a) for var, a in zip(eqn.outvars, avals)):
            raise JaxprTypeError(f"The results have the types {avals}, in: {eqn}")
        defined.update(eqn.outvars)
    check_defined(jaxpr.outvars, "the outputs")
    for inner in subjaxprs(jaxpr):
        check_jaxpr(inner)


__all__ = [
    "AbstractValue", "Array", "Atom", "ClosedJaxpr", "ConcretizationTypeError", "DebugInfo", "DropVar", "Effect",
    "Effects", "InconclusiveDimensionOperation", "Jaxpr", "JaxprEqn", "JaxprTypeError", "Literal", "OpaqueTraceState",
    "ParamDict", "Primitive", "ShapedArray", "Trace", "TraceTag", "Tracer", "Value", "Var", "check_jaxpr",
    "concrete_or_error", "ensure_compile_time_eval", "eval_context", "eval_jaxpr", "eval_trace", "find_top_trace",
    "full_lower", "gensym", "get_aval", "get_opaque_trace_state", "is_concrete", "jaxpr_as_fun", "jaxprs_in_params",
    "mapped_aval", "max_dim", "min_dim", "new_jaxpr_eqn", "no_effects", "primal_dtype_to_tangent_dtype",
    "set_current_trace", "subjaxprs", "take_current_trace", "trace_state_clean", "typeof", "unmapped_aval",
    "valid_jaxtype", "AbstractRef", "ManualAxisType", "Ref", "empty_ref", "free_ref", "freeze", "new_ref",
]  # fmt: skip
publish_all(globals())
