"""Exception types, named and related as JAX's are so that `except` clauses carry over."""

from typing import Any

from jiffy._engine.base.source import here


class JAXTypeError(TypeError):
    """Base of the type errors that tracing causes."""


class JAXIndexError(IndexError):
    """Base of the indexing errors that tracing causes."""


class JaxRuntimeError(RuntimeError):
    """Something failed while a compiled program was running, such as a callback."""


class JaxprTypeError(TypeError):
    """A traced program is not well typed."""


class KeyReuseError(JAXTypeError):
    """A random key was consumed twice."""


class InconclusiveDimensionOperation(Exception):
    """A computation on dimensions has no single answer."""


class TypePromotionError(ValueError):
    """Two dtypes have no common type under the promotion rules in force."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value was used after the transformation that made it had finished."""


def _about(tracer: Any, need: str, remedy: str) -> str:
    # Unpickling calls the class with the finished message.
    if isinstance(tracer, str):
        return tracer
    return f"{here()}: {need}, but {tracer._origin()} has no value yet. {remedy}".rstrip()


_MAKE_STATIC = "If it comes from an argument of a jitted function, list that argument in static_argnums."


class ConcretizationTypeError(JAXTypeError):
    """Python needed the value of something that is only being traced."""

    def __init__(self, tracer: Any, context: str = "") -> None:
        super().__init__(_about(tracer, "a concrete value is needed", f"{context} {_MAKE_STATIC}".strip()))


class TracerBoolConversionError(ConcretizationTypeError):
    """Python control flow depended on a traced value."""

    def __init__(self, tracer: Any) -> None:
        remedy = f"Choose with jnp.where or lax.cond, and loop with lax.while_loop. {_MAKE_STATIC}"
        JAXTypeError.__init__(self, _about(tracer, "Python needs a boolean to branch on", remedy))


class TracerIntegerConversionError(JAXTypeError):
    """A traced value was used where Python needs an integer."""

    def __init__(self, tracer: Any) -> None:
        remedy = f"Loop with lax.fori_loop, and index arrays rather than lists. {_MAKE_STATIC}"
        super().__init__(_about(tracer, "Python needs an integer", remedy))


class TracerArrayConversionError(JAXTypeError):
    """A traced value was handed to NumPy."""

    def __init__(self, tracer: Any) -> None:
        remedy = "Use the jnp function of the same name, or jnp.asarray on a NumPy array before indexing it."
        super().__init__(_about(tracer, "NumPy needs an array's contents", remedy))


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the result has no fixed shape."""

    def __init__(self, tracer: Any) -> None:
        remedy = "Keep the shape fixed with jnp.where(mask, x, fill), or use jnp.nonzero with size=."
        super().__init__(_about(tracer, "a boolean index decides the shape of the result", remedy))
