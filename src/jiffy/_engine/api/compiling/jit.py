"""`jit`: trace a function once per signature, compile it, and dispatch calls quickly."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import MethodType
from typing import Any

from jiffy._engine.api import trace_cache
from jiffy._engine.api.compiling import open_sizes, retracing
from jiffy._engine.api.compiling.call_plans import Dispatcher, Static, TracedFunction
from jiffy._engine.api.functions import (
    Flat,
    argument_paths,
    as_arrays,
    as_positions,
    check_callable,
    keyword_names,
    looks_like,
    name_of,
    positional_names,
    signature_of,
    stand_in_type,
    take_attributes,
)
from jiffy._engine.api.leaks import leak_checked
from jiffy._engine.api.refs.calls import NeedsEagerMode, arrays_and_refs, flatten_arguments, trace_with_refs
from jiffy._engine.api.refs.ref import Ref
from jiffy._engine.base import config, here, settings, timeline
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import ClosedJaxpr, Primitive, ShapedArray, state
from jiffy._engine.core.avals import MAX_RANK, explicit_part
from jiffy._engine.core.tracing import Tracer, eval_trace, named_axis
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.primitives.across_devices.constraints import asked_for
from jiffy._engine.primitives.calls.control import jit_p
from jiffy._engine.runtime.placing.backends import forget_code
from jiffy._engine.runtime.placing.transfers import device_put
from jiffy._engine.runtime.running import chains, execution, loop_cache
from jiffy._engine.runtime.running.evaluator import known_operations
from jiffy._engine.topology.devices import first_device, roster
from jiffy._engine.topology.mesh import Mesh, PartitionSpec
from jiffy._engine.topology.sharding import is_spread, only_device
from jiffy._engine.transforms.equality import exact_kind
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten, tree_map
from jiffy._engine.trees.structure import PyTreeDef

_wrappers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def clear_with_caches(owner: Any) -> None:
    """For as long as it lives, `clear_caches` calls its `clear_cache`."""
    _wrappers[id(owner)] = owner


def _positions_and_names(fun: Any, option: str, numbers: Any, names: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """An argument picked by position is also picked when it is passed by name, and the other way round."""
    positions = () if numbers is None else as_positions(numbers)
    keywords = () if names is None else (names,) if isinstance(names, str) else tuple(names)
    signature = signature_of(fun) if positions or keywords else None
    if signature is None:
        return positions, keywords
    known, kinds = positional_names(fun), {p.kind.name for p in signature.parameters.values()}
    if "VAR_POSITIONAL" not in kinds and not all(-len(known) <= n < len(known) for n in positions):
        raise ValueError(f"{here()}: {option}_argnums is {numbers}, but {name_of(fun)} takes {len(known)} by position.")
    if "VAR_KEYWORD" not in kinds and not set(keywords) <= signature.parameters.keys():
        raise ValueError(
            f"{here()}: {option}_argnames is {names}, but {name_of(fun)} takes {list(signature.parameters)}."
        )
    if rest := [p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL and p.name in keywords]:
        raise ValueError(f"{here()}: {option}_argnames cannot name *{rest[0]}. Give positions in {option}_argnums.")
    if names is None:
        keywords = tuple(known[n] for n in positions if 0 <= n < len(known))
    if numbers is None:
        positions = tuple(n for n, name in enumerate(known) if name in keywords)
    return positions, keywords


def _put_back(statics: dict[Any, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    rest, count = iter(args), len(args) + sum(type(place) is int for place in statics)
    named = {place: value for place, value in statics.items() if type(place) is str}
    return tuple([statics[n] if n in statics else next(rest) for n in range(count)]), kwargs | named


class PjitFunction(Dispatcher):
    """A jitted function."""

    def __init__(
        self, fun: Callable[..., Any], static: tuple[Any, Any] = (None, None), donate: tuple[Any, Any] = (None, None)
    ) -> None:
        take_attributes(self, fun)
        self._fun, self._name = fun, name_of(fun)
        self._static_positions, self._static_names = _positions_and_names(fun, "static", *static)
        self._donated_positions, self._donated_names = _positions_and_names(fun, "donate", *donate)
        if set(self._static_names) & set(self._donated_names) or set(self._static_positions) & set(
            self._donated_positions
        ):
            raise ValueError(f"{here()}: an argument of {self._name} cannot be both static and donated.")
        self._device: Any = None  # Where it was told to run.
        self._shardings: tuple[Any, Any] = None, None  # Of the arguments and the results, over several devices.
        self._on_one_device: Any = None  # Those of the results, otherwise.
        self._traces = self._shared_traces = trace_cache.traces_of(fun)
        if trace_cache.has_state(fun):
            self._traces = trace_cache.Traces()
        clear_with_caches(self)

    def _take_statics(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any, tuple[Static, ...]]:
        """The arguments that are not static, and the others."""
        if not (self._static_positions or self._static_names):
            return args, kwargs, ()
        positions = sorted({n % len(args) for n in self._static_positions if -len(args) <= n < len(args)})
        statics = [self._static(n, args[n]) for n in positions]
        statics += [self._static(name, kwargs[name]) for name in self._static_names if name in kwargs]
        keywords = {name: value for name, value in kwargs.items() if name not in self._static_names}
        return tuple([arg for n, arg in enumerate(args) if n not in positions]), keywords, tuple(statics)

    def _static(self, place: int | str, value: Any) -> Static:
        with suppress(TypeError):
            hash(value)
            if not isinstance(value, Tracer):
                return Static(place, exact_kind(value), value)
        names: dict[Any, Any] = dict(enumerate(positional_names(self._fun)))
        raise ValueError(
            f"{here()}: static argument {names.get(place, place)!r} of {self._name} must be hashable, but it is a "
            f"{type(value).__name__}. Use a tuple or a Python number, or pass it as an ordinary argument."
        )

    def _paths(self, in_tree: PyTreeDef, statics: Any) -> list[str]:
        return argument_paths(self._fun, in_tree, [s.place for s in statics if type(s.place) is int])

    def _traced(
        self, in_tree: PyTreeDef, avals: tuple[ShapedArray, ...], statics: Any, will_run: bool
    ) -> TracedFunction:
        key = (in_tree, avals, statics, settings.trace_key, state.axes)
        traced = self._traces.get(key)
        if traced is not None:
            return traced
        return self._trace_anew(trace_cache.Signature(*key), will_run)

    @leak_checked
    def _trace_anew(self, signature: trace_cache.Signature, will_run: bool) -> TracedFunction:
        in_tree, avals, statics = signature[:3]
        if settings.no_tracing:
            raise RuntimeError(f"{here()}: {self._name} would have to be traced for these arguments, under no_tracing.")
        retracing.note_miss(self._fun, self._traces, signature, will_run)
        flat = Flat(lambda *args: tree_map(_if_only_a_type, self._apply(statics, *args)), in_tree, self._name)
        with timeline.span(f"trace {self._name}", "trace"):
            program, refs = trace_with_refs(flat, avals, self._name, partial(self._paths, in_tree, statics))
        traced = TracedFunction(program, in_tree, flat.out_tree, self._name, refs)
        if not traced.outlives_its_caller:
            return traced
        if self._traces is not self._shared_traces:
            if (earlier := self._shared_traces.pop(signature, None)) is not None:
                execution.share_code(traced.pure, earlier.pure)
            self._shared_traces.add(signature, traced)
        return self._traces.add(signature, traced)

    def _apply(self, statics: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        of_args, of_results = self._shardings
        if of_args is not None:
            args = device_put(tuple(args), tuple(of_args) if type(of_args) is list else of_args)
        args, kwargs = _put_back({s.place: s.value for s in statics}, args, kwargs)
        result = self._fun(*args, **kwargs)
        return result if of_results is None else device_put(result, of_results)

    def _donated(self, in_tree: PyTreeDef, statics: Any) -> tuple[int, ...]:
        """The positions of the donated leaves."""
        if not (self._donated_positions or self._donated_names):
            return ()
        args, kwargs = in_tree.children()
        skipped = [s.place for s in statics if type(s.place) is int]
        count = len(args.children()) + len(skipped)
        chosen = {n + count * (n < 0) for n in self._donated_positions} | set(self._donated_names)
        places: list[Any] = [n for n in range(count) if n not in skipped]
        places += keyword_names(kwargs)
        owners = [
            place for place, child in zip(places, args.children() + kwargs.children()) for _ in range(child.num_leaves)
        ]
        return tuple(n for n, place in enumerate(owners) if place in chosen)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs, statics = self._take_statics(args, kwargs)
        if settings.disable_jit:
            return self._apply(statics, args, kwargs)
        leaves, in_tree = flatten_arguments((args, kwargs))
        if state.trace is not eval_trace:
            leaves = list(map(_if_only_a_type, leaves))
        advice = " If it is a setting rather than data, list it in static_argnums or static_argnames."
        inputs = arrays_and_refs(leaves, partial(self._paths, in_tree, statics), advice)
        try:
            traced = self._traced(in_tree, tuple([x.aval for x in inputs]), statics, will_run=True)
        except NeedsEagerMode:
            if state.trace is not eval_trace:
                raise
            return self._apply(statics, args, kwargs)
        if state.trace is not eval_trace:

            def bind(contents: list[Any], arrays: list[Any]) -> Any:
                return jit_p.bind(*contents, *traced.captured, *arrays, jaxpr=traced.pure, name=self._name)

            if traced.refs is None:
                return traced.out_tree.unflatten(bind([], inputs))
            if traced.refs.must_be_inlined:
                return self._apply(statics, *in_tree.unflatten(inputs))
            return traced.out_tree.unflatten(traced.refs.call(inputs, bind))
        arguments = _put_back({s.place: s for s in statics}, args, kwargs)
        donated, labels = self._donated(in_tree, statics), self._labels(traced.out_tree)
        return self._run_and_remember(traced, arguments, inputs, donated, self._device, labels)

    def _labels(self, out_tree: PyTreeDef) -> list[Any]:
        if self._on_one_device is None:
            return []
        named = broadcast_prefix(self._on_one_device, out_tree.unflatten(range(out_tree.num_leaves)), is_none)
        return [each if isinstance(getattr(each, "mesh", None), Mesh) else None for each in named]

    def _trace_abstractly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[TracedFunction, Any]:
        args, kwargs, statics = self._take_statics(args, kwargs)
        leaves, in_tree = flatten_arguments((args, kwargs))
        # Stand-ins are left out of the check that every leaf is an array.
        as_arrays([0 if hasattr(x, "shape") else x for x in leaves], partial(self._paths, in_tree, statics))
        return self._traced(in_tree, tuple(map(stand_in_type, leaves)), statics, will_run=False), statics

    @api_boundary
    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """Trace for these arguments, of which only the shapes and dtypes matter."""
        from jiffy._engine.api.compiling.stages import Traced

        traced, statics = self._trace_abstractly(args, kwargs)
        leaves = flatten_arguments(self._take_statics(args, kwargs)[:2])[0]
        given = [None if isinstance(x, (Tracer, Ref)) else getattr(x, "sharding", None) for x in leaves]
        return Traced(traced, self._donated(traced.in_tree, statics), given)

    @api_boundary
    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """Prepare to compile ahead of time for these arguments."""
        return self.trace(*args, **kwargs).lower()

    @api_boundary
    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, with nothing computed."""

        def shapes_of(*args: Any, **kwargs: Any) -> Any:
            return _result_shapes(self._trace_abstractly(args, kwargs)[0])

        return open_sizes.with_open_sizes(shapes_of, args, kwargs)

    def clear_cache(self) -> None:
        """Forget this function's traces and compiled code."""
        self._traces.clear()
        self._layouts = ()

    def _cache_size(self) -> int:
        return len(self._traces)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def __signature__(self) -> Any:
        # Having `__get__` makes `inspect` take this for a built-in, unless it is allowed to follow `__wrapped__`.
        return signature_of(self._fun)

    def __reduce__(self) -> Any:
        qualified = getattr(self, "__qualname__", "")
        if getattr(importlib.import_module(self.__module__), qualified, None) is self:
            return qualified
        options: dict[str, Any] = dict(zip(("in_shardings", "out_shardings"), self._shardings), device=self._device)
        options.update(static_argnums=self._static_positions, static_argnames=self._static_names)
        options.update(donate_argnums=self._donated_positions, donate_argnames=self._donated_names)
        return partial(jit, **options), (self._fun,)

    def __repr__(self) -> str:
        return f"<PjitFunction of {self._fun!r}>"


def _no_contents(aval: ShapedArray) -> Any:
    raise TypeError(f"{here()}: a function uses a ShapeDtypeStruct for {aval}, so it can be traced but not run.")


_type_only_p = Primitive("type_only")
_type_only_p.def_abstract_eval(lambda aval: aval)
_type_only_p.expand = _no_contents


def _if_only_a_type(leaf: Any) -> Any:
    return _type_only_p.bind(aval=typeof(leaf)) if isinstance(leaf, (ShapeDtypeStruct, ShapedArray)) else leaf


def _result_shapes(traced: TracedFunction) -> Any:
    typed = zip(traced.program.out_avals, asked_for(traced.program))
    structs = [
        ShapeDtypeStruct(
            a.shape, a.dtype, sharding=s or a.cut, weak_type=a.weak_type, manual_axis_type=a.mat if a.vma else None
        )
        for a, s in typed
    ]
    return traced.out_tree.unflatten(structs)


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Sequence[str] | None = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: dict[str, Any] | None = None,
) -> PjitFunction:
    """Compile `fun` to machine code, once for each signature of shapes, dtypes and static arguments.

    With no `fun`, returns a decorator. The hints `keep_unused`, `inline` and `compiler_options` change nothing.
    """
    named = [device, backend and first_device(backend), *tree_flatten((in_shardings, out_shardings))[0]]

    def wrap(function: Callable[..., Any]) -> PjitFunction:
        check_callable(function, "jit")
        jitted = PjitFunction(function, (static_argnums, static_argnames), (donate_argnums, donate_argnames))
        if any(isinstance(each, PartitionSpec) or is_spread(each) or explicit_part(each, MAX_RANK) for each in named):
            jitted._shardings = in_shardings, out_shardings
            jitted._traces = jitted._shared_traces = trace_cache.Traces()
        elif any(named):
            jitted._device = only_device(named) if roster.has_accelerator or len(roster.cpu_devices()) > 1 else None
            jitted._on_one_device = out_shardings
        return jitted

    return wrap if fun is None else wrap(fun)  # type: ignore[return-value]


jit.__module__ = "jiffy"  # Jitted functions are pickled as calls of it.


def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Any:
    """A function that gives the program that `fun` traces to for its arguments."""
    check_callable(fun, "make_jaxpr")

    def traced_program(*args: Any, **kwargs: Any) -> Any:
        with _named_axes(axis_env or ()):
            traced, _ = PjitFunction(fun, (static_argnums, ()))._trace_abstractly(args, kwargs)
        jaxpr, count = traced.program.jaxpr, len(traced.captured)
        closed = jaxpr.replace(constvars=jaxpr.constvars + jaxpr.invars[:count], invars=jaxpr.invars[count:])
        program = ClosedJaxpr(closed, traced.program.consts + traced.captured)
        return (program, _result_shapes(traced)) if return_shape else program

    return looks_like(fun, traced_program)


@contextmanager
def _named_axes(axes: Sequence[tuple[Hashable, int]]) -> Iterator[None]:
    if not axes:
        yield
        return
    with named_axis(*axes[0]), _named_axes(axes[1:]):
        yield


@api_boundary
def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of `fun`'s result, with nothing computed."""
    check_callable(fun, "eval_shape")
    return (fun if isinstance(fun, PjitFunction) else PjitFunction(fun)).eval_shape(*args, **kwargs)


def disable_jit(disable: bool = True) -> Any:
    """A context in which jitted functions and structured loops run as plain Python."""
    return config.disable_jit(disable)


@contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """A context in which operations on concrete values are computed at once, even while a function is being traced."""
    before, state.evaluate_constants = state.evaluate_constants, True
    try:
        yield
    finally:
        state.evaluate_constants = before


def clear_caches() -> None:
    """Forget every trace and all compiled code held in memory."""
    for reference in _wrappers.valuerefs():
        if (wrapper := reference()) is not None:
            wrapper.clear_cache()
    trace_cache.forget_all()
    loop_cache.clear()
    known_operations.cache_clear()
    chains.forget()
    forget_code()
    retracing.forget_history()
