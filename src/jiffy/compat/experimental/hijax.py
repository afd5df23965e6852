"""Of `jax.experimental.hijax`, the mutable types, which flax's variables are with `hijax=True`.

Such an object holds a `Ref` for each of its arrays. A primitive is lowered as soon as it is bound, on a copy of the
object that holds their contents, and what it changed is written back.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from jiffy._engine.api.refs.calls import NeedsEagerMode, made_of_refs
from jiffy._engine.api.refs.ref import Ref, new_ref
from jiffy._engine.base import here
from jiffy._engine.core.avals import AbstractRef, AbstractValue, ShapedArray
from jiffy._engine.core.jaxpr import is_computing
from jiffy._engine.core.tracing import Primitive, Zero
from jiffy._engine.core.types_of import ShapeDtypeStruct, type_finders, typeof
from jiffy._engine.trees.registry import register_pytree_node
from jiffy.compat import unsupported
from jiffy.compat.interpreters.ad import instantiate_zeros, is_undefined_primal

_NAME = "jax.experimental.hijax"
_ADVICE = "Use a pytree, with custom_vjp for its derivatives."

TransformedRef = Ref
HiType = unsupported.class_(f"{_NAME}.HiType", _ADVICE)
HiPspec = unsupported.class_(f"{_NAME}.HiPspec")
MappingSpec = unsupported.class_(f"{_NAME}.MappingSpec")

HiPrim = VJPHiPrimitive = unsupported.class_(f"{_NAME}.HiPrim", _ADVICE)  # JAX 0.11.2 renamed it.
HiPrim.__call__ = HiPrim.__init__  # For a subclass that does not call that.


class MutableHiType(AbstractValue):
    """A subclass has `new_from_loval`, `read_loval` and `update_from_loval`, and its values have `cur_qdd`."""

    has_qdd = True


class AvalQDD(NamedTuple):
    aval: Any
    qdd: Any


class AvalMutableQDD(NamedTuple):
    aval: Any
    mutable_qdd: Any


class aval_method(NamedTuple):
    fun: Any


class aval_property(NamedTuple):
    fget: Any


def cur_qdd(x: Any) -> Any:
    """The part of a mutable value's type that can change."""
    return x.cur_qdd()


class _Held:
    """In an object, in place of an array."""

    def __init__(self, ref: Ref) -> None:
        self.ref, self.aval = ref, ref.aval.inner_aval

    @staticmethod
    def of(value: Any) -> Any:
        """What `eval_shape` gives has no contents, and stays as it is."""
        return value if isinstance(value, ShapeDtypeStruct) else _Held(new_ref(value))


class _Mode(threading.local):
    is_lowering = False  # The library's own methods bind its primitives, which must then see an object as it is.


_mode = _Mode()


@contextmanager
def _lowering() -> Iterator[None]:
    before, _mode.is_lowering = _mode.is_lowering, True
    try:
        yield
    finally:
        _mode.is_lowering = before


def _type_of(x: Any) -> Any:
    aval = typeof(x) if type(x) in made_of_refs else None
    return aval if isinstance(aval, MutableHiType) else None


def _is_mutable(x: Any) -> bool:
    return getattr(_type_of(x), "has_qdd", False)


def _parts(x: Any) -> list[Any]:
    return _type_of(x).read_loval(cur_qdd(x), x)


def _hold(x: Any, like: Any) -> None:
    """Give an object new Refs, with the contents of another."""
    _type_of(x).update_from_loval(cur_qdd(like), x, *map(_Held.of, _parts(like)))


def _write_back(x: Any, held: Sequence[_Held], before: Sequence[Any], copy: Any) -> None:
    after = _parts(copy)
    if len(after) == len(before) and all(map(operator.is_, after, before)) and cur_qdd(copy) == cur_qdd(x):
        return
    held = [part for part in held if type(part) is _Held]
    fits = len(after) == len(held) and all(typeof(new).matches(old.aval) for new, old in zip(after, held))
    if fits and cur_qdd(_type_of(x).new_from_loval(cur_qdd(copy), *held)) == cur_qdd(x):
        for part, old, new in zip(held, before, after):
            if new is not old:
                part.ref[...] = new
        return
    if not (held and all(part.ref._cell.at_hand() is part.ref._cell for part in held)) and not is_computing():
        raise NeedsEagerMode(
            f"{here()}: jiffy does not support changing the type of a {typeof(x)} inside a loop or a branch. "
            "Give it its final structure, shapes and dtypes beforehand."
        )
    _hold(x, copy)
    for part in held:
        part.ref._cell.close("the variable that held it has changed its type. Pass that to jit as an argument")


class HiPrimitive(Primitive):
    """An operation on values of a `MutableHiType`. Its `to_lojax` is all that is used."""

    to_lojax: Callable[..., Any]

    def bind(self, *args: Any, **params: Any) -> Any:
        if _mode.is_lowering:
            return self.to_lojax(*args, **params)
        if not hasattr(self, "to_lojax"):
            unsupported.refuse(f"a HiPrimitive without to_lojax, such as {self.name}")
        with _lowering():
            objects = {id(x): x for x in args if _is_mutable(x)}
            held = {key: _parts(x) for key, x in objects.items()}
            contents = {
                key: [part.ref[...] if type(part) is _Held else part for part in parts] for key, parts in held.items()
            }
            copies = {key: _type_of(x).new_from_loval(cur_qdd(x), *contents[key]) for key, x in objects.items()}
            result = self.to_lojax(*[copies.get(id(x), x) for x in args], **params)
            results = result if self.multiple_results else [result]
            if all(_type_of(x) is None for x in (*args, *results)):  # It would lose its own derivative.
                unsupported.refuse(f"a HiPrimitive on immutable values, such as {self.name}", _ADVICE)
            for key, x in objects.items():
                _write_back(x, held[key], contents[key], copies[key])
            for x in filter(_is_mutable, results):
                _hold(x, x)
        return result


class _Argument:
    """An object on its way into `jit`, which takes it apart into its Refs and makes another from its own."""

    def __init__(self, x: Any) -> None:
        with _lowering():
            self.refs, self.kind = [part.ref for part in _parts(x)], (_type_of(x), cur_qdd(x))


def _rebuilt(kind: tuple[Any, Any], refs: Sequence[Any]) -> Any:
    with _lowering():
        return kind[0].new_from_loval(kind[1], *[_Held(ref) if type(ref) is Ref else ref for ref in refs])


register_pytree_node(_Argument, lambda argument: (argument.refs, argument.kind), _rebuilt)


def register_hitype(val_cls: type, typeof_fn: Any) -> None:
    """Say how to find the type of a class's instances."""
    type_finders[val_cls] = typeof_fn
    made_of_refs[val_cls] = lambda x: _Argument(x) if _is_mutable(x) else x


class _AnyEffect:
    def add_type(self, effect_type: type) -> None:
        """Control flow already allows every effect."""


control_flow_allowed_effects = _AnyEffect()
