"""Primitives, and the interpreters (traces) that give them meaning.

Each thread has a current trace. `Primitive.bind` hands the operation to it; a transformation's trace unwraps its own
tracers and binds further primitives on its parent, and the trace at the bottom computes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jiffy._engine.base import Flush, errors, here, settings
from jiffy._engine.base.source import Source, describe
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core import evaluation, upper
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.concrete import ConcreteArray, as_array
from jiffy._engine.core.deferred import LARGE
from jiffy._engine.core.spare_parameters import SPARE, without_spare
from jiffy._engine.core.types_of import typeof
from jiffy._engine.topology.devices import plain_calls

Rule = Callable[..., Any]
Params = dict[str, Any]
NO_EFFECTS: frozenset[Any] = frozenset()


class Primitive:
    """An operation, with the rules that say what it means. Every rule also takes the parameters as keywords.

    type_rule(*avals)                   the result's abstract value; raises on bad operands
    mark(result, *avals)                that value, if its mesh axes are not just its operands': see `marks.py`
    evaluate(*ndarrays)                 the result, by NumPy; it is cast to the result's dtype and made contiguous
    flush                               how `evaluate` comes to treat subnormals as zero, if `form` does not say
    repays_compiling(result, *avals)    whether eager mode should run it as compiled code, and not by `evaluate`
    impl(*arrays)                       used in eager mode when there is no `evaluate`
    effects(*avals)                     the set of `Effect`s
    jvp(primals, tangents)              (result, tangent); tangents may be `Zero`, but not all of them
    transpose(cotangent, *operands)     a cotangent or None per operand; the linear ones are `UndefinedPrimal`
    batch(operands, dims)               (result, dim); a dim is None where there is no batch axis, but not all are
    batch_with_axis(axis, operands, dims)   the same, given the `MappedAxis`, and called even if nothing is batched
    partial_eval(trace, *operands)      splits a primitive that holds a program into known and unknown halves
    stage(trace, *operands)             records the primitive, if that takes more than one plain equation
    prune(used_outputs, eqn)            a smaller equation, for dead-code elimination

    The compiler takes the first of these that applies, and otherwise calls `evaluate` from the compiled program:

    expand(*operands)                   the same result from other primitives, or NotImplemented
    form                                a description of the result's elements: see `kernel/forms.py`
    """

    multiple_results = False
    call_primitive = map_primitive = False
    is_foreign = False  # Whether a library lowers it, to code that may hold anything.
    touches_a_cell = False  # Whether it reads or writes a `Ref`, which `bind` does without asking the trace.
    is_exact = False  # Whether `evaluate` and compiled code give the same bits for real floats.
    mark: Rule | None = None
    evaluate: Rule | None = None
    flush: Flush | None = None
    repays_compiling: Rule | None = None
    effects: Rule | None = None
    jvp: Rule | None = None
    transpose: Rule | None = None
    batch: Rule | None = None
    batch_with_axis: Rule | None = None
    partial_eval: Rule | None = None
    stage: Rule | None = None
    prune: Rule | None = None
    expand: Rule | None = None
    form: Any = None
    spare: Params = {}

    def __init__(self, name: str, **rules: Any) -> None:
        self.name = name
        for rule_name, rule in rules.items():
            if not hasattr(Primitive, rule_name):
                raise TypeError(f"A primitive has no rule called {rule_name!r}.")
            setattr(self, rule_name, rule)
        if type(self).abstract_eval is not Primitive.abstract_eval:
            self.effects = lambda *avals, **params: frozenset(self.abstract_eval(*avals, **params)[1])
        if rules:
            builtin_primitives[name], self.spare = self, SPARE.get(name, {})

    def bind(self, *args: Any, **params: Any) -> Any:
        """Apply the primitive under the current trace."""
        for arg in args:
            if not isinstance(arg, Array):
                args = tuple(map(as_array, args))
                break
        for name in self.spare:
            if name in params:
                params = without_spare(self.name, params)
                break
        return state.trace.process(self, args, params)

    def bind_with_trace(self, trace: Trace, args: Sequence[Any], avals: Any, params: Params) -> Any:
        with use_trace(trace):
            return self.bind(*args, **params)

    @cached_property
    def can_wait(self) -> bool:
        """Whether eager mode may defer it on large arrays, and run it in a kernel with its neighbours."""
        return bool(self.evaluate and getattr(self.form, "element", None)) and not (
            self.multiple_results or getattr(self.form, "irregular", False)
        )

    @cached_property
    def _runner(self) -> Rule:
        computes = Flush.PRODUCT if hasattr(self.form, "describe") else Flush.IN_PLACE
        return evaluation.RUNNERS[self.flush or (computes if getattr(self.form, "computes", False) else Flush.NEVER)]

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        if type(self).abstract_eval is not Primitive.abstract_eval:  # A library's subclass.
            return self.abstract_eval(*avals, **params)[0]
        raise NotImplementedError(f"The primitive {self.name!r} has no abstract evaluation rule.")

    def impl(self, *args: Any, **params: Any) -> Any:
        if self.expand is None:
            raise NotImplementedError(f"The primitive {self.name!r} has no evaluation rule.")
        return self.expand(*args, **params)

    def def_impl(self, impl: Rule) -> Rule:
        self.__dict__.update(impl=impl, evaluate=None)
        return impl

    def def_abstract_eval(self, rule: Rule) -> Rule:
        self.__dict__["type_rule"] = rule
        return rule

    def def_effectful_abstract_eval(self, rule: Rule) -> Rule:
        self.def_abstract_eval(lambda *avals, **params: rule(*avals, **params)[0])
        self.effects = lambda *avals, **params: frozenset(rule(*avals, **params)[1])
        return rule

    def abstract_eval(self, *avals: Any, **params: Any) -> tuple[Any, frozenset[Any]]:
        return self.type_rule(*avals, **params), self.effects(*avals, **params) if self.effects else NO_EFFECTS

    def effects_on(self, operands: Sequence[Any], params: Params) -> frozenset[Any]:
        return NO_EFFECTS if self.effects is None else self.effects(*[x.aval for x in operands], **params)

    def get_bind_params(self, params: Params) -> Params:
        """An equation's parameters as libraries expect them, which `bind` takes too."""
        return self.spare | params

    def __repr__(self) -> str:
        return self.name


builtin_primitives: dict[str, Primitive] = {}


class Effect:
    """Something an equation does besides computing its results. Such equations are kept, and kept in order."""

    raises = False  # Whether it is a check, which raises an exception for some values.


class NamedAxisEffect(NamedTuple):
    """Marks an equation that talks across a named axis, so that the map over that axis can find it."""

    name: Hashable
    in_step: bool = True  # Whether the members must all be there at once.


def has_side_effects(effects: frozenset[Any]) -> bool:
    return bool(effects) and any(type(effect) is not NamedAxisEffect for effect in effects)


@dataclass(frozen=True)
class Members:
    """The devices along a mapped axis."""

    checked: bool  # Whether replication along it is.
    holds_a_batch: bool = False  # A `vmap` outside was asked to deal its batch out along it.

    def batch(self, axis: MappedAxis, primitive: Primitive, operands: Any, dims: Any, params: Params) -> Any:
        """The results and their batch axes, or None to do as `vmap` would."""


class MappedAxis(NamedTuple):
    """The axis that a map runs over. `spmd_name` is the mesh axes that a `vmap` was asked to deal its batch along."""

    name: Hashable
    size: int
    spmd_name: Any = None
    devices: Members | None = None  # For `pmap` and `shard_map`.
    has_idle: bool = False  # Whether some examples may be outside this branch, or done with this loop.

    @property
    def is_devices(self) -> bool:
        return self.devices is not None

    @property
    def is_checked(self) -> bool:
        """Whether a value without this axis is known to be one value, replicated."""
        return self.devices is not None and self.devices.checked


class _Symbolic:
    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.aval!r})"


class Zero(_Symbolic):
    """A tangent or cotangent that is known to be zero."""

    __slots__ = ()

    @staticmethod
    def from_primal_value(value: Any) -> Zero:
        return Zero(typeof(value).to_tangent_aval())


class SymbolicZero:
    """With `symbolic_zeros=True`, a user's rule gets this in place of a `Zero`."""

    __module__ = "jiffy.pickling"

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval
        self.shape, self.dtype, self.ndim, self.size = aval.shape, aval.dtype, aval.ndim, aval.size

    @staticmethod
    def from_primal_value(value: Any) -> SymbolicZero:
        return SymbolicZero(typeof(value).to_tangent_aval())

    def __repr__(self) -> str:
        return f"SymbolicZero({self.aval!r})"


class UndefinedPrimal(_Symbolic):
    """In a transpose rule, an operand that the operation is linear in.

    `total` may be its cotangent so far. A rule that takes that away must include it in the cotangent that it gives.
    """

    __slots__ = ("total",)

    def __init__(self, aval: Any, total: Any = None) -> None:
        self.aval, self.total = aval, total


class Trace:
    """An interpreter of primitives."""

    __slots__ = ("parent", "__weakref__")
    parent: Trace
    main = property(lambda trace: trace)  # Libraries compare it, as older JAX had several traces for each run.

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        raise NotImplementedError

    def process_primitive(self, primitive: Primitive, tracers: Sequence[Any], params: Params) -> Any:
        return primitive.bind_with_trace(self, tracers, None, params)

    def stage_value(self, val: Any) -> Array:
        return as_array(val)


class Tracer(Array):
    """Stands for an array while a transformation runs a function."""

    __slots__ = ("_trace",)
    __hash__ = object.__hash__
    __array_priority__ = 1000
    _trace: Any

    def __init__(self, trace: Trace, aval: ShapedArray) -> None:
        self._trace, self.aval = trace, aval

    def full_lower(self) -> Array:
        return self

    def to_concrete_value(self) -> ConcreteArray | None:
        """The value, if this transformation happens to know it."""
        return None

    def _origin(self) -> str:
        return f"a traced {self.aval.str_short()}"

    def _escape_routes(self) -> str:
        return (
            "It escaped through a global, an attribute or a closure. Return it from the transformed function instead."
        )

    def _known(self, error: Callable[[Tracer], Exception]) -> ConcreteArray:
        value = self.to_concrete_value()
        if value is None:
            raise error(self)
        return value

    def _refuse(self, conversion: str) -> NoReturn:
        raise errors.ConcretizationTypeError(self, f"Keep it as an array: .astype() can stand in for {conversion}.")

    def __bool__(self) -> bool:
        return bool(self._known(errors.TracerBoolConversionError))

    def __int__(self) -> int:
        return int(self._known(errors.ConcretizationTypeError))

    def __index__(self) -> int:
        return self._known(errors.TracerIntegerConversionError).__index__()

    # Unlike an integer, a float that left the trace would silently lose its derivative.
    def __float__(self) -> NoReturn:
        self._refuse("float()")

    def __complex__(self) -> NoReturn:
        self._refuse("complex()")

    def item(self, *args: int) -> NoReturn:
        self._refuse(".item()")

    def tolist(self) -> NoReturn:
        self._refuse(".tolist()")

    def tobytes(self, order: Any = "C") -> NoReturn:
        self._refuse(".tobytes()")

    def __reduce__(self) -> NoReturn:
        raise errors.ConcretizationTypeError(self, "Only arrays with contents can be pickled.")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise errors.TracerArrayConversionError(self)

    def __copy__(self) -> Tracer:
        return self

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.aval}>"


def concrete_value(value: Any) -> Any:
    """The value behind a tracer if it is known, None if it is not, and anything else as it is."""
    return value.to_concrete_value() if isinstance(value, Tracer) else value


def is_readable(value: Any) -> bool:
    """Whether a shortcut may look at its contents: it is neither traced nor cut among processes."""
    return not isinstance(value, Tracer) and not getattr(value, "is_cut", False)


def require_concrete(value: Any, context: str = "") -> Any:
    """Like `concrete_value`, but an unknown value is an error. `context` is a sentence on what needed it."""
    known = concrete_value(value)
    if known is None and value is not None:
        raise errors.ConcretizationTypeError(value, context)
    return known


def leaked(tracer: Tracer) -> errors.UnexpectedTracerError:
    return errors.UnexpectedTracerError(
        f"{here()}: {tracer._origin()} was used after its transformation had finished. {tracer._escape_routes()}"
    )


def refuse_tracers(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, Tracer):
            raise leaked(value)


def evaluate_on_host(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    """Run a primitive's NumPy rule on arrays with contents."""
    aval = primitive.type_rule(*[x.aval for x in args], **params)
    return quiet().run(primitive._runner, primitive, [x._value for x in args], params, aval)


def check_floats(name: str, value: np.ndarray, source: Source | None, given: Sequence[Any] = ()) -> None:
    """Raise what `debug_nans` and `debug_infs` ask for, unless one of the `given` arrays held it already."""

    def holds(test: Rule, x: np.ndarray) -> bool:
        return x.dtype.kind not in "biu" and x.itemsize > 0 and test(x).any()

    for enabled, test, what in ((settings.debug_nans, np.isnan, "nan"), (settings.debug_infs, np.isinf, "inf")):
        if enabled and holds(test, value) and not any(holds(test, x.own_part._value) for x in given):
            raise FloatingPointError(f"{describe(source) if source else here()}: invalid value ({what}) from {name}.")


class EvalTrace(Trace):
    """The trace at the bottom, which computes."""

    __slots__ = ()

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive.evaluate is None or not plain_calls[settings.call_key]:
            return upper.evaluate(primitive, args, params)
        values, avals = [], []
        for arg in args:  # As `evaluate_on_host`, written out because every eager operation comes this way.
            if type(arg) is not ConcreteArray:
                return upper.evaluate(primitive, args, params)
            values.append(arg._value)
            avals.append(arg.aval)
        aval = primitive.type_rule(*avals, **params) if params else primitive.type_rule(*avals)
        if primitive.can_wait and (aval.size >= LARGE or (avals and avals[0].size >= LARGE)):
            return upper.evaluate(primitive, args, params)
        if primitive.repays_compiling is not None and primitive.repays_compiling(aval, *avals, **params):
            return upper.evaluate(primitive, args, params)
        return quiet().run(primitive._runner, primitive, values, params, aval)


eval_trace = EvalTrace()


class _State(threading.local):
    trace: Trace = eval_trace
    axes: tuple[tuple[Hashable, int], ...] = ()  # The named axes in scope, outermost first.
    source: Source | None = None  # While a recorded equation is replayed, the line that it came from.
    evaluate_constants: bool = False  # Inside `ensure_compile_time_eval`.
    stand_ins: dict[Any, Any] = {}  # See `cells.py`. It is replaced, and never changed.


state = _State()


class use_trace:
    """Make a trace current for a `with` block."""

    __slots__ = ("trace", "before")

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def __enter__(self) -> None:
        self.before = state.trace
        state.trace = self.trace

    def __exit__(self, *exception: object) -> None:
        state.trace = self.before


@contextmanager
def named_axis(name: Hashable, size: int) -> Iterator[None]:
    """Put an axis name in scope. None names nothing."""
    before = state.axes
    if name is not None:
        state.axes = (*before, (name, size))
    try:
        yield
    finally:
        state.axes = before


def named_axis_size(name: Hashable) -> int:
    for bound, size in reversed(state.axes):
        if bound == name:
            return size
    known = ", ".join(repr(bound) for bound, _ in state.axes if isinstance(bound, str | int)) or "none"
    raise NameError(f"{here()}: unbound axis name: {name}. Give it to vmap, pmap or shard_map. In scope: {known}.")
