"""`jax.interpreters.xla`."""

from typing import Any

from jiffy._engine.core.concrete import converters as canonicalize_dtype_handlers
from jiffy._engine.core.tracing import Primitive
from jiffy._engine.topology.devices import Client as Backend


def apply_primitive(prim: Primitive, *args: Any, **params: Any) -> Any:
    """Evaluate a primitive by its lowering rule. Libraries pass this to `def_impl`."""
    return Primitive.impl(prim, *args, **params)
