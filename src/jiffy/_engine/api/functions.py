"""Between users' functions, which take and return pytrees, and the flat functions that transformations work on."""

import operator
from collections.abc import Callable, Sequence
from functools import WRAPPER_ASSIGNMENTS, partial, update_wrapper
from inspect import CO_GENERATOR, signature
from types import FunctionType
from typing import Any, TypeVar

from jiffy._engine.api.leaks import leak_checked, watch
from jiffy._engine.base import here, unflagged
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ClosedJaxpr, ShapedArray, as_array
from jiffy._engine.core.avals import AbstractRef
from jiffy._engine.core.concrete import is_array_like
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.structure import PyTreeDef, leaf_paths

T = TypeVar("T")

_TYPES = {"__name__": str, "__qualname__": str, "__annotations__": dict, "__type_params__": tuple}


def name_of(function: Any) -> str:
    function = getattr(function, "func", function) if not hasattr(function, "__name__") else function
    return str(getattr(function, "__name__", type(function).__name__))


def check_callable(function: Any, transformation: str) -> None:
    if not callable(function):
        raise TypeError(f"{here()}: {transformation} needs a function, but got {function!r}.")
    if type(function) is FunctionType and function.__code__.co_flags & CO_GENERATOR:
        raise TypeError(f"{here()}: {transformation} needs a function that returns, but {function.__name__} yields.")


def take_attributes(wrapper: T, function: Any) -> T:
    """Give a wrapper the function's name, docstring and attributes, except those that it has a use for itself."""
    private = "_" if type(function).__module__.partition(".")[0] == "jiffy" else "_jiffy_"
    for name, value in ({} if isinstance(function, type) else getattr(function, "__dict__", {})).items():
        if not hasattr(wrapper, name) and not name.startswith(private):
            vars(wrapper)[name] = value
    # An object may answer for these with anything, and a function refuses a value of another type.
    taken = [
        name for name in WRAPPER_ASSIGNMENTS if isinstance(getattr(function, name, None), _TYPES.get(name, object))
    ]
    return update_wrapper(wrapper, function, taken, ())  # type: ignore[arg-type, return-value]


def looks_like(function: Any, wrapper: Callable[..., Any]) -> Any:
    """Make a transformed function look like the original, with a clean traceback."""
    return take_attributes(api_boundary(leak_checked(wrapper)), function)


class RuleHolder:
    """A function with a user's rule. It has the wrapped one's methods too, so that kinds of rule can be stacked."""

    _signature: Any = None

    def __init__(self, fun: Callable[..., Any]) -> None:
        take_attributes(self, fun)
        self.fun = fun

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "fun" not in vars(self):
            raise AttributeError(name)
        return getattr(self.fun, name)

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments with keywords and defaults put in their places, since rules take them by position."""
        code = getattr(self.fun, "__code__", None)
        if not kwargs and code is not None and len(args) == code.co_argcount:
            return args
        self._signature = self._signature or signature_of(self.fun)
        if self._signature is None and not kwargs:
            return args
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if unplaced := kwargs.keys() & bound.kwargs.keys():
            raise TypeError(f"{here()}: a rule takes arguments by position, but {sorted(unplaced)} are keyword-only.")
        return bound.args


def as_positions(argnums: Any) -> tuple[int, ...]:
    return (operator.index(argnums),) if hasattr(argnums, "__index__") else tuple(map(operator.index, argnums))


def signature_of(function: Any) -> Any:
    """None for the callables, such as builtins, that do not tell."""
    try:
        return signature(function)
    except (TypeError, ValueError):
        return None


def positional_names(function: Any) -> list[str]:
    signature = signature_of(function)
    parameters = signature.parameters.values() if signature else ()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def keyword_names(kwargs: PyTreeDef) -> list[str]:
    """The keys of a dictionary's structure, in the order of its children."""
    root = kwargs.node_data()
    assert root is not None
    return sorted(root[1])


def argument_paths(function: Any, tree: PyTreeDef, skipped: Sequence[int] = ()) -> list[str]:
    """For the structure of `(args, kwargs)`, a name such as `params['w']` per leaf. `skipped` positions are absent."""
    args, kwargs = tree.children()
    positions = [n for n in range(len(args.children()) + len(skipped)) if n not in skipped]
    named = zip(keyword_names(kwargs), kwargs.children())
    return positional_paths(function, args, positions) + [name + p for name, child in named for p in leaf_paths(child)]


def positional_paths(function: Any, tree: PyTreeDef, positions: Sequence[int] | None = None) -> list[str]:
    """The same for a tuple of positional arguments, which are those at `positions` if not all."""
    known, children = positional_names(function), tree.children()
    names = [known[n] if n < len(known) else f"args[{n}]" for n in positions or range(len(children))]
    return [name + path for name, child in zip(names, children) for path in leaf_paths(child)]


def as_arrays(leaves: Sequence[Any], paths: Callable[[], Sequence[str]], advice: str = "") -> list[Array]:
    """Leaves as arrays, or an error that names the first one that is not."""
    try:
        return list(map(as_array, leaves))
    except TypeError:
        for leaf, path in zip(leaves, paths()):
            if isinstance(getattr(leaf, "aval", None), AbstractRef):
                advice = "A Ref cannot be returned, carried by a loop or used here. Read it, or close over it."
                raise ValueError(f"{here()}: {path} is a {leaf.aval}. {advice}") from None
            if not is_array_like(leaf):
                problem = f"{path} is a {type(leaf).__name__}, which is not a valid JAX type (an array or a number)"
                raise TypeError(f"{here()}: {problem}.{advice}") from None
        raise


def stand_in_type(leaf: Any) -> ShapedArray:
    """The type of an array, or of anything else with a shape and a dtype."""
    is_foreign = not isinstance(leaf, (Array, ShapeDtypeStruct, ShapedArray))
    if isinstance(leaf, AbstractRef) or isinstance(getattr(leaf, "aval", None), AbstractRef):
        return getattr(leaf, "aval", leaf)
    if is_foreign and hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        leaf = ShapeDtypeStruct(leaf.shape, leaf.dtype)
    return typeof(leaf)


def flatten_arrays(tree: Any, name: str) -> tuple[list[Array], PyTreeDef]:
    leaves, treedef = tree_flatten(tree)
    return as_arrays(leaves, lambda: [name + path for path in leaf_paths(treedef)]), treedef


class Flat:
    """A function of positional pytrees as a function of their leaves. A call sets `out_tree`."""

    out_tree: PyTreeDef

    def __init__(self, function: Callable[..., Any], in_tree: PyTreeDef, name: str | None = None) -> None:
        self.function, self.in_tree, self.name = function, in_tree, name or name_of(function)

    def __call__(self, *leaves: Any) -> list[Array]:
        watch()
        results, self.out_tree = flatten_arrays(self.function(*self.in_tree.unflatten(leaves)), f"{self.name}'s result")
        return results


@leak_checked
def trace_tree(
    function: Callable[..., Any], in_tree: PyTreeDef, avals: Sequence[ShapedArray]
) -> tuple[ClosedJaxpr, PyTreeDef]:
    flat = Flat(function, in_tree)
    return trace_flat(flat, avals, flat.name, partial(positional_paths, function, in_tree)), flat.out_tree


def differences(
    subject: str,
    first: tuple[PyTreeDef, Sequence[ShapedArray]],
    second: tuple[PyTreeDef, Sequence[ShapedArray]],
    words: str,
) -> str:
    """How two typed pytrees differ, or "" if they do not. `words` has a `{}` for each side."""
    if first[0] != second[0]:
        return f"the pytree structure of {subject} is {words.format(first[0], second[0])}"
    alike = [type(a) is type(b) and a.matches(b) for a, b in zip(first[1], second[1])]
    if all(alike):
        return ""
    found = unflagged(alike, zip(leaf_paths(first[0]), first[1], second[1]))
    return "; ".join(f"{subject}{path} is {words.format(a.str_short(), b.str_short())}" for path, a, b in found)
