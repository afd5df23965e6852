"""What each name in a pickle of JAX's stands for. JAX moves names between its private modules, so only the name counts.

A pickle makes most objects blank, with `cls.__new__`, and then hands them their state. Classes here either return
jiffy's object from `__new__`, or make one that turns into it in `__setstate__`.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.api.custom import custom_derivatives
from jiffy._engine.api.derivatives.remat import checkpoint_policies
from jiffy._engine.base import dtypes
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import as_shape, shaped
from jiffy._engine.core.concrete import ConcreteArray, constant
from jiffy._engine.topology import mesh
from jiffy._engine.topology.mesh import PartitionSpec
from jiffy._engine.topology.sharding import NamedSharding
from jiffy._engine.trees import registry as pytree_registry
from jiffy._engine.trees.flattening import tree_map
from jiffy._engine.trees.structure import NoneType, PyTreeDef
from jiffy.compat import unsupported
from jiffy.random._implementations import PRNGImpl


def _made_by(make: Callable[..., Any]) -> type:
    """A class whose `__new__` gives what the function does."""
    return type("MadeBy", (), {"__new__": lambda cls, *args, **kwargs: make(*args, **kwargs)})


class _Missing(type):
    """A name with no counterpart. It may be only part of JAX's code, so it is refused when it is used."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") and name != "__getitem__":
            raise AttributeError(name)
        return _missing(f"{cls.__name__}.{name}")


def _missing(name: str) -> type:
    return _Missing(name, (), {"__new__": unsupported.function(f"{name}, which a pickle from JAX names")})


class _Ignored:
    """Part of JAX's machinery, which jiffy's object does without. Its state is kept as attributes."""

    def __new__(cls, *args: Any, **kwargs: Any) -> _Ignored:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


def _from_numpy(value: Any, weak_type: bool = False, **_: Any) -> ConcreteArray:
    return constant(value, dtypes.canonicalize_dtype(value.dtype), weak_type)


def _array(make: Callable[..., np.ndarray], args: Any, state: Any, aval: dict[str, Any]) -> ConcreteArray:
    value = make(*args)
    value.__setstate__(state)
    return _from_numpy(value, aval.get("weak_type", False))


class _Number(ConcreteArray):
    """A Python number that JAX had given a dtype."""

    __slots__ = ()

    def __new__(cls, value: Any, dtype: Any) -> _Number:
        blank, made = super().__new__(cls), _from_numpy(np.asarray(value, dtype), True)
        ConcreteArray.__init__(blank, made.aval, made._value)
        return blank

    def __setstate__(self, state: Any) -> None:
        self.__class__ = ConcreteArray  # type: ignore[assignment]


class _ArrayClass(type):
    """cloudpickle stores `jax.Array` as a new class, with this metaclass."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Array)


def _generator(*fields: Any) -> dtypes.KeyDType:
    """The dtype of its keys, from their shape, four functions, a name (not in older releases) and a tag."""
    shape, *functions = fields[:5]
    if not any(_home_of(function).startswith("jax.") for function in functions):
        return dtypes.key_dtype_of(fields[-2], fields[-1], tuple(shape), tuple(functions))
    found = [dtype for dtype in dtypes.KEY_DTYPES.values() if dtype.tag == fields[-1]]
    return found[0] if found else unsupported.refuse(f"keys of the generator {fields[-1]!r}")


def _generator_in(state: dict[str, Any]) -> dtypes.KeyDType:
    return state["_impl" if "_impl" in state else "impl"]  # The second is older.


class _Generator(PRNGImpl):
    def __setstate__(self, state: Any) -> None:
        vars(self)["dtype"] = state[1]["_impl"]
        object.__setattr__(self, "__class__", PRNGImpl)


class _KeyType(dtypes.KeyDType):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = dtypes.KeyDType  # type: ignore[assignment]
        vars(self).update(vars(_generator_in(state)))


class _Keys(ConcreteArray):
    __slots__ = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        words, dtype = np.array(state["_base_array"], np.uint32, order="C"), _generator_in(state)
        shape = words.shape[: words.ndim - len(dtype.key_shape)]
        super().__init__(shaped(shape, dtype), words.reshape(-1).view(dtypes.storage(dtype)).reshape(shape))
        self.__class__ = ConcreteArray  # type: ignore[assignment]


# JAX's kinds of node, by number. From a named tuple on, each node brings its class.
_LEAF, _NAMED_TUPLE = 0, 3
_BUILT_IN_NODES = {1: NoneType, 2: tuple, 4: list, 5: dict}


class _Tree(PyTreeDef):
    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        """The nodes come children first, after the registry in all but the oldest releases."""
        done: list[PyTreeDef] = []
        for kind, count, metadata, custom, *_ in state[1] if isinstance(state, tuple) else state:
            cls: Any = metadata if kind == _NAMED_TUPLE else _BUILT_IN_NODES.get(kind, custom)
            start = len(done) - count
            done[start:] = [
                self.from_node_data_and_children(None, None if kind == _LEAF else (cls, metadata), done[start:])
            ]
        super().__init__(done[0]._root, done[0].num_leaves)
        self.__class__ = PyTreeDef  # type: ignore[assignment]


class _InnerPartial(pytree_registry._Unmerged):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__init__(state["fun"])
        self.__class__ = pytree_registry._Unmerged  # type: ignore[assignment]


class _Mesh(mesh.AbstractMesh):
    """Its axes come as arguments, or in older releases as its state."""

    def __new__(cls, *axes: Any, **_: Any) -> Any:
        return mesh.AbstractMesh(*axes[:3]) if axes else super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = {name.lstrip("_"): value for name, value in state.items()}
        types = fields["axis_types"] if isinstance(fields.get("axis_types"), tuple) else None
        super().__init__(fields["axis_sizes"], fields["axis_names"], types)
        self.__class__ = mesh.AbstractMesh  # type: ignore[assignment]


class _Sharding(NamedSharding):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = NamedSharding  # type: ignore[assignment]


class _SameAs:
    """A function that cloudpickle stored with JAX's code in it, and that is one of jiffy's again."""

    def __init__(self, function: Any = None) -> None:
        self.__class__ = _SameAs
        self.__dict__ = {"__wrapped__": function, "__doc__": function.__doc__}

    @property
    def __call__(self) -> Any:
        return self.__wrapped__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.__wrapped__.__get__(instance, owner)

    def __getattr__(self, name: str) -> Any:
        if "__wrapped__" not in vars(self):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.__wrapped__,), 0)


def _home_of(function: Any) -> str:
    """The module in which it was written. `__module__` may be that of a function that it wraps."""
    if isinstance(function, _Missing):
        return function.__name__
    if type(function) is not FunctionType and hasattr(function, "__wrapped__"):
        return _home_of(function.__wrapped__)
    return getattr(function, "__globals__", {}).get("__name__", "")


def _own_version(function: Any) -> Any:
    """jiffy's function for one of JAX's that came as code. Otherwise None."""
    if type(function) is not FunctionType or not _home_of(function).startswith("jax."):
        return None
    name = function.__code__.co_name
    return _public(_home_of(function), name) if function.__name__.rpartition(".")[2] == name else None


class _Jitted(_SameAs):
    def __setstate__(self, state: dict[str, Any]) -> None:
        function, options = state["fun"], state.get("global_cache_key")
        static = {name: state[name] for name in ("static_argnums", "static_argnames")}
        donated: dict[str, Any] = {
            name: getattr(options, name, None) or () for name in ("donate_argnums", "donate_argnames")
        }
        super().__init__(_own_version(function) or jit(function, **static, **donated))


class custom_jvp(custom_derivatives.custom_jvp):
    def __setstate__(self, state: dict[str, Any]) -> None:
        """One of JAX's own gives way to jiffy's. A user's rule for a function of JAX's must stay."""
        vars(self).update(state)
        self.__class__ = custom_derivatives.custom_jvp  # type: ignore[assignment]
        cells = [cell.cell_contents for cell in getattr(self.jvp, "__closure__", None) or ()]
        rules = [self.jvp, *(rule for cell in cells if type(cell) is tuple for rule in cell if rule is not None)]
        if all(_home_of(rule).startswith("jax.") for rule in rules):
            if own := _public(state["__module__"], state["__name__"]):
                _SameAs.__init__(self, own)  # type: ignore[arg-type]


class _SavesProducts(_SameAs):
    def __setstate__(self, state: dict[str, Any]) -> None:
        policies, without_batches = checkpoint_policies, state["only_if_no_batch_dims"]
        super().__init__(policies.dots_with_no_batch_dims_saveable if without_batches else policies.dots_saveable)


class _SavesNames(_SameAs):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__init__(checkpoint_policies.save_only_these_names(*state["saveable_names"]))


def _sum_tangents(result: Any, *tangents: Any) -> Any:
    return functools.reduce(operator.add, tangents)


_unconstrained = _made_by(lambda: PartitionSpec.UNCONSTRAINED)

_ROWS: dict[str, Any] = {
    "_reconstruct_array": _array,
    "TypedNdArray": _from_numpy,
    "TypedInt TypedFloat TypedComplex": _Number,
    "PRNGKeyArray PRNGKeyArrayImpl": _Keys,
    "PRNGImpl": _made_by(_generator),
    "PRNGSpec": _Generator,
    "KeyTy": _KeyType,
    "PyTreeDef": _Tree,
    "_HashableCallableShim": _InnerPartial,
    "unpickle_pspec": lambda entries, unreduced, reduced: PartitionSpec(*entries, unreduced=unreduced, reduced=reduced),
    "UNCONSTRAINED_PARTITION": PartitionSpec.UNCONSTRAINED,
    "_get_default_unconstrained UnconstrainedSingleton _UnconstrainedPartitionSingleton": _unconstrained,
    "AbstractMesh": _Mesh,
    "AxisTypes": mesh.AxisType,
    "NamedSharding": _Sharding,
    "_unpickle_named_sharding": lambda mesh, spec, memory, *_: NamedSharding(mesh, spec, memory_kind=memory),
    "PjitFunction": _Jitted,
    "DotsSaveable": _SavesProducts,
    "SaveOnlyTheseNames": _SavesNames,
    "ArrayMeta": _ArrayClass,
    "Array": _missing("jax._src.basearray.Array"),  # The base of that class, from which it takes methods.
    "AbstractDevice Inline JitGlobalCppCacheKeys PjitFunctionCache PjitInfo": _Ignored,
    "AutoLayoutSingleton MemorySpace Space": _Ignored,
    "DeprecatedArg ManualAxisType Unspecified UnspecifiedValue": _Ignored,
    # cloudpickle stores the initializers, and the rule that `defjvps` makes, as code that calls these.
    "canonicalize_shape": as_shape,
    "default_float_dtype": dtypes.default_float,
    "canonicalize_sharding": lambda sharding, *_, **__: sharding,
    "safe_zip": lambda *columns: list(zip(*columns, strict=True)),
    "_sum_tangents": _sum_tangents,
    "_zeros_like_pytree": lambda tree: tree_map(jnp.zeros_like, tree),
}
_BY_NAME = {name: found for names, found in _ROWS.items() for name in names.split()}

# The public modules that hold what is defined under a private path, where they are not those of the same path.
_PUBLIC_HOMES = {
    "ad_checkpoint": ("ad_checkpoint", "checkpoint_policies"),
    "ops.special": ("scipy.special",),
    "pjit": ("lax",),
    "tpu.linalg": ("lax.linalg",),
}
_ANYWHERE = ("sharding", "tree_util")


def _public(module: str, name: str) -> Any:
    """What jiffy has under a public name of JAX's, given the module that defines it there. Otherwise None."""
    if name.startswith("_"):
        return None
    path = module.partition(".")[2].removeprefix("_src.").removeprefix("third_party.").split(".")
    parents = [".".join(path[:length]) for length in range(len(path), 0, -1)]
    for home in (*[each for parent in parents for each in _PUBLIC_HOMES.get(parent, [parent])], *_ANYWHERE, ""):
        with contextlib.suppress(AttributeError):
            return operator.attrgetter(f"{home}.{name}".lstrip("."))(sys.modules["jiffy"])
    return None


def look_up(module: str, name: str) -> Any:
    found = _BY_NAME[name] if name in _BY_NAME else _public(module, name)
    return _missing(f"{module}.{name}") if found is None else found
