"""The base of a library's own transformation."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Sequence
from typing import Any

from jiffy._engine.core import tracing
from jiffy._engine.core.concrete import as_array
from jiffy._engine.core.tracing import Params, Primitive
from jiffy._engine.primitives.calls.control import custom_jvp_call_p, scan_p
from jiffy.compat import version
from jiffy.compat._src import flattree


class TraceTag:
    """Shared by the traces of one run of a transformation, so that they know each other's tracers."""


class Trace(tracing.Trace, metaclass=ABCMeta):
    """Subclass this, and make an instance current with `set_current_trace`.

    A `custom_vjp` function comes to `process_custom_jvp_call` too, with a rule whose tangents can only be transposed.
    """

    __slots__ = ()

    def __class_getitem__(cls, item: Any) -> type:
        return cls

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return issubclass(other, tracing.Trace) if cls is Trace else NotImplemented

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        params = primitive.get_bind_params(params)
        if primitive is scan_p and version.__version_info__ >= (0, 11):
            params |= flattree.of_scan(params)
        if primitive is custom_jvp_call_p:
            results = self.process_custom_jvp_call(primitive, *params.pop("subfuns"), args, **params)
        else:
            results = self.process_primitive(primitive, args, params)
        return list(map(as_array, results)) if primitive.multiple_results else as_array(results)

    def process_primitive(self, primitive: Primitive, tracers: Sequence[Any], params: Params) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a process_primitive, for {primitive.name}.")

    def process_custom_jvp_call(self, *args: Any, symbolic_zeros: bool) -> Any:
        """`args` are the primitive, the function, its rule and the operands."""
        raise NotImplementedError(f"{type(self).__name__} needs a process_custom_jvp_call, for a custom derivative.")

    def full_raise(self, val: Any) -> Any:
        return val if isinstance(val, tracing.Tracer) and val._trace is self else self.stage_value(val)
