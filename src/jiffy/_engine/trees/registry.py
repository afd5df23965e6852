"""Which types are containers, how each is taken apart and rebuilt, and the keys that name their children."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Any], Any]


class _PathKey:
    """One step from a container to a child."""

    __slots__ = ("_step",)
    __match_args__: tuple[str, ...]
    _step: Any

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._step == self._step

    def __hash__(self) -> int:
        return hash((type(self).__name__, self._step))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__match_args__[0]}={self._step!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._step,)

    def __setstate__(self, state: Any) -> None:
        """JAX's pickles hold the step in a tuple, or in a dict."""
        (self._step,) = state.values() if isinstance(state, dict) else state


_step: Any = property(lambda key: key._step)


class SequenceKey(_PathKey):
    """A position in a list or tuple."""

    __slots__ = ()
    __match_args__ = ("idx",)
    idx = _step

    def __init__(self, idx: int) -> None:
        self._step = idx

    def __str__(self) -> str:
        return f"[{self._step}]"


class DictKey(_PathKey):
    """A key of a mapping."""

    __slots__ = ()
    __match_args__ = ("key",)
    key = _step

    def __init__(self, key: Hashable) -> None:
        self._step = key

    def __str__(self) -> str:
        return f"[{self._step!r}]"


class GetAttrKey(_PathKey):
    """The name of an attribute."""

    __slots__ = ()
    __match_args__ = ("name",)
    name = _step

    def __init__(self, name: str) -> None:
        self._step = name

    def __str__(self) -> str:
        return f".{self._step}"


class FlattenedIndexKey(_PathKey):
    """A position among the children of a container that was registered without keys."""

    __slots__ = ()
    __match_args__ = ("key",)
    key = _step

    def __init__(self, key: int) -> None:
        self._step = key

    def __str__(self) -> str:
        return f"[<flat index {self._step}>]"


def keystr(keys: Iterable[Any], *, simple: bool = False, separator: str = "") -> str:
    """A key path as text: `['w'][0]`, or with `simple` only the names and numbers."""
    return separator.join(str(key._step if simple and isinstance(key, _PathKey) else key) for key in keys)


def _flat_keys(metadata: Any, count: int) -> Iterable[Any]:
    return map(FlattenedIndexKey, range(count))


class Container:
    """What is known about one container type. `keys(metadata, count)` names children without needing an instance."""

    __slots__ = ("to_iter", "from_iter", "with_keys", "keys")

    def __init__(
        self,
        to_iter: Flatten,
        from_iter: Unflatten,
        with_keys: Flatten | None = None,
        keys: Callable[[Any, int], Iterable[Any]] = _flat_keys,
    ) -> None:
        self.to_iter, self.from_iter, self.with_keys, self.keys = to_iter, from_iter, with_keys, keys

    def keyed_children(self, node: Any) -> tuple[list[tuple[Any, Any]], Any]:
        if self.with_keys is not None:
            pairs, metadata = self.with_keys(node)
            return list(pairs), metadata
        children, metadata = self.to_iter(node)
        children = list(children)
        return list(zip(self.keys(metadata, len(children)), children)), metadata


def sorted_keys(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(mapping))
    except TypeError as error:
        raise ValueError(
            f"The keys of a dict in a pytree are sorted, but these cannot be ({error}). "
            "Use keys of one type, or an OrderedDict."
        ) from error


def _flatten_dict(mapping: dict[Any, Any]) -> tuple[list[Any], tuple[Any, ...]]:
    keys = sorted_keys(mapping)
    return [mapping[key] for key in keys], keys


def _flatten_defaultdict(mapping: defaultdict[Any, Any]) -> tuple[list[Any], Any]:
    children, keys = _flatten_dict(mapping)
    return children, (mapping.default_factory, keys)


def _positions(metadata: Any, count: int) -> Iterable[Any]:
    return map(SequenceKey, range(count))


def _dict_keys(keys: Any, count: int) -> Iterable[Any]:
    return map(DictKey, keys)


NAMEDTUPLE = Container(
    lambda node: (node, type(node)),
    lambda cls, children: cls(*children),
    keys=lambda cls, count: map(GetAttrKey, cls._fields),
)

registered: dict[type, Container] = {
    tuple: Container(lambda node: (node, None), lambda _, children: tuple(children), keys=_positions),
    list: Container(lambda node: (node, None), lambda _, children: list(children), keys=_positions),
    type(None): Container(lambda _: ((), None), lambda _, children: None),
    dict: Container(_flatten_dict, lambda keys, children: dict(zip(keys, children)), keys=_dict_keys),
    OrderedDict: Container(
        lambda node: (node.values(), tuple(node)),
        lambda keys, children: OrderedDict(zip(keys, children)),
        keys=_dict_keys,
    ),
    defaultdict: Container(
        _flatten_defaultdict,
        lambda metadata, children: defaultdict(metadata[0], zip(metadata[1], children)),
        keys=lambda metadata, count: map(DictKey, metadata[1]),
    ),
}


class _ContainerOfType(dict[type, Any]):
    """Every type met so far, leaves (None) included, so that classifying a value is one lookup."""

    def __missing__(self, cls: type) -> Container | None:
        found = self[cls] = NAMEDTUPLE if issubclass(cls, tuple) and hasattr(cls, "_fields") else None
        return found


containers = _ContainerOfType(registered)


def register_container(nodetype: type, container: Container) -> None:
    if not isinstance(nodetype, type):
        raise TypeError(f"Only a class can be registered as a pytree node, but got {nodetype!r}.")
    if nodetype in registered:
        raise ValueError(f"Duplicate custom PyTreeDef type registration: {nodetype} is already a pytree node.")
    registered[nodetype] = containers[nodetype] = container


def register_pytree_node(
    nodetype: type, flatten_func: Flatten, unflatten_func: Unflatten, flatten_with_keys_func: Flatten | None = None
) -> None:
    """Make a class a container. `flatten_func` gives (children, metadata); `unflatten_func` takes them reversed."""
    if not callable(flatten_func) or not callable(unflatten_func):
        raise TypeError(f"Registering {nodetype} needs a function to flatten it and a function to rebuild it.")
    register_container(nodetype, Container(flatten_func, unflatten_func, flatten_with_keys_func))


class _Unmerged:
    """Hides a partial from `functools.partial`, which would merge its arguments into the outer one's."""

    def __init__(self, inner: functools.partial[Any]) -> None:
        self.inner = inner

    @property
    def __call__(self) -> Any:  # As a property, it adds no frame to tracebacks.
        return self.inner

    def __getattr__(self, name: str) -> Any:
        if name not in ("func", "args", "keywords"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def __eq__(self, other: object) -> bool:
        return self.inner == (other.inner if isinstance(other, _Unmerged) else other)

    def __hash__(self) -> int:
        return hash(self.inner)

    def __repr__(self) -> str:
        return repr(self.inner)


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree of its arguments, so it can be passed to a transformed function."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **kw: Any) -> Partial:
        return super().__new__(cls, _Unmerged(func) if isinstance(func, functools.partial) else func, *args, **kw)

    def __repr__(self) -> str:
        return "Partial(" + super().__repr__().partition("(")[2]


register_pytree_node(
    Partial,
    lambda bound: ((bound.args, bound.keywords), bound.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)
