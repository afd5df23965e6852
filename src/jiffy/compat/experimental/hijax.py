"""`jax.experimental.hijax` is not supported. flax declares its types on import, and uses them only if asked to."""

from typing import Any, NamedTuple

from jiffy._engine.core.avals import AbstractValue, ShapedArray
from jiffy._engine.core.tracing import Primitive, Zero
from jiffy.compat import unsupported
from jiffy.compat.interpreters.ad import instantiate_zeros, is_undefined_primal

_NAME = "jax.experimental.hijax"

HiType = MutableHiType = unsupported.class_(f"{_NAME}.HiType")
AvalQDD = AvalMutableQDD = unsupported.class_(f"{_NAME}.AvalQDD")
HiPspec = unsupported.class_(f"{_NAME}.HiPspec")
MappingSpec = unsupported.class_(f"{_NAME}.MappingSpec")

HiPrim = VJPHiPrimitive = unsupported.class_(f"{_NAME}.HiPrim")  # JAX 0.11.2 renamed it.
HiPrim.__call__ = HiPrim.__init__  # For a subclass that does not call that.


class HiPrimitive(Primitive):
    """Can be declared, but not applied."""

    def bind(self, *args: Any, **params: Any) -> Any:
        unsupported.refuse(_NAME)


class aval_method(NamedTuple):
    fun: Any


class aval_property(NamedTuple):
    fget: Any


def register_hitype(val_cls: type, typeof_fn: Any) -> None:
    """The class stays what it was: not an array, and refused wherever one is needed."""


class _AnyEffect:
    def add_type(self, effect_type: type) -> None:
        """Control flow already allows every effect."""


control_flow_allowed_effects = _AnyEffect()
