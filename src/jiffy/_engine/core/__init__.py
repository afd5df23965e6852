"""Types, arrays, primitives, traces and the programs that tracing records."""

# The names that most files above use.
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray, shaped
from jiffy._engine.core.concrete import ConcreteArray, as_array
from jiffy._engine.core.jaxpr import ClosedJaxpr
from jiffy._engine.core.tracing import Params, Primitive, state
