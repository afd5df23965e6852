"""`Ref`, an array that is updated in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from jiffy._engine.backends.cpu.native.memory import is_sole_owner
from jiffy._engine.base import DType, Shape, dtypes, here
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ConcreteArray, ShapedArray, as_array, state, upper
from jiffy._engine.core.avals import AbstractRef
from jiffy._engine.core.cells import Cell
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.tracing import eval_trace
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.across_devices.constraints import cut_like
from jiffy._engine.primitives.basic.elementwise import convert, stop_gradient
from jiffy._engine.primitives.basic.families import zeros

Path = tuple[Any, ...]  # Indices, each into what the one before selects.
NO_GRADIENT = "no_grad_no_remat"
_BASIC = (int, slice, type(None), type(...))


def _selected(whole: Array, path: Path) -> Array:
    for index in path:
        whole = whole[index]
    return whole


def _updated(whole: Array, path: Path, value: Array, how: str) -> Array:
    index, *rest = path or (...,)
    if rest:
        return whole.at[index].set(_updated(whole[index], tuple(rest), value, how))
    return getattr(whole.at[index], how)(value)


def _for_numpy(item: Any) -> Any:
    return item._value[()] if type(item) is ConcreteArray and dtypes.is_integer(item.dtype) else item


def _set_in_place(cell: Cell, path: Path, value: Array) -> bool:
    """Eager code on the CPU writes straight into memory that nothing else can see. Returns whether it did."""
    whole = cell.value
    if state.trace is not eval_trace or not path or {type(whole), type(value)} != {ConcreteArray}:
        return False
    steps = [tuple(map(_for_numpy, index if type(index) is tuple else (index,))) for index in path]
    others = [[item for item in items if not isinstance(item, (*_BASIC, np.integer))] for items in steps]
    if any(others[:-1]) or any(type(item) is not np.ndarray for item in others[-1]) or not is_sole_owner(whole):
        return False
    try:
        memory = whole._value
        for items in steps[:-1]:
            memory = memory[items if ... in items else (*items, ...)]
        memory[steps[-1]] = value._value
    except (IndexError, TypeError, ValueError, OverflowError):
        return False  # The general way drops the index, or explains what is wrong.
    cell.is_written = True
    return True


class Ref:
    """A mutable array. Read it as `ref[index]` and write it as `ref[index] = value`, with any index that arrays take.

    `ref.at[index]` is a Ref to a part of it. Make one with `new_ref`.
    """

    __slots__ = ("_cell", "_path", "_kind", "_type", "__weakref__")
    __array_ufunc__ = None

    def __init__(self, cell: Cell, path: Path = (), kind: str | None = None) -> None:
        self._cell, self._path, self._kind, self._type = cell, path, kind, None if path else cell.aval

    @property
    def _contents(self) -> ShapedArray:
        if self._type is None:
            self._type = trace_flat(lambda whole: [_selected(whole, self._path)], [self._cell.aval]).out_avals[0]
        return self._type

    @property
    def aval(self) -> AbstractRef:
        return AbstractRef(self._contents, self._kind)

    @property
    def shape(self) -> Shape:
        return self._contents.shape

    @property
    def dtype(self) -> DType:
        return self._cell.aval.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._contents.size

    @property
    def sharding(self) -> Any:
        return self[...].sharding  # type: ignore[attr-defined]

    @property
    def at(self) -> _Parts:
        return _Parts(self)

    def _reaching(self, index: Any) -> Path:
        return self._path if index is ... or (type(index) is tuple and not index) else (*self._path, index)

    def _converted(self, value: Any) -> Array:
        value = upper.numpy.asarray(value) if isinstance(value, (list, tuple)) else as_array(value)
        if value.dtype != self.dtype:
            kinds = ["biufc".find(dtypes.kind(x.dtype).replace("u", "i")) for x in (value, self)]
            fits = min(kinds) >= 0 and kinds[0] <= kinds[1]
            if not (fits and (value.weak_type or dtypes.promote(self.dtype, value)[0] == self.dtype)):
                raise ValueError(
                    f"{here()}: a {value.aval.str_short()} cannot be written to a {self.aval} without loss. "
                    "Convert it with .astype()."
                )
        value = convert(value, self.dtype, False)
        return stop_gradient(value) if self._kind == NO_GRADIENT else value

    def _update(self, index: Any, value: Any, how: str) -> None:
        cell, path, value = self._cell, self._reaching(index), self._converted(value)
        if how == "set" and not path and value.shape == cell.aval.shape:
            cell.write(cut_like(value, cell.aval.cut))
        elif how != "set" or (held := cell.at_hand()) is None or not _set_in_place(held, path, value):
            cell.write(_updated(cell.read(), path, value, how))

    @api_boundary
    def __getitem__(self, index: Any) -> Array:
        return _selected(self._cell.read(), self._reaching(index))

    @api_boundary
    def __setitem__(self, index: Any, value: Any) -> None:
        self._update(index, value, "set")

    def get(self, idx: Any = ...) -> Array:
        """`ref[idx]`."""
        return get(self, idx)

    def set(self, value: Any, idx: Any = ...) -> None:
        """`ref[idx] = value`."""
        set_(self, idx, value)

    def swap(self, value: Any, idx: Any = ...) -> Array:
        """Write `value`, and give what it replaced."""
        return swap(self, idx, value)

    def addupdate(self, x: Any, idx: Any = ...) -> None:
        """Add `x`. An element that the index names several times gets each of its values."""
        addupdate(self, idx, x)

    def unsafe_buffer_pointer(self) -> int:
        return self._cell.read().unsafe_buffer_pointer()  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._contents)

    def __iter__(self) -> Iterator[Array]:
        return (self[n] for n in range(len(self)))

    def _unread(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{here()}: a {self.aval} is not an array. Read it first, as ref[...].")

    __array__ = __bool__ = _unread

    def __reduce__(self) -> tuple[Any, ...]:
        if self._path:
            raise TypeError(f"{here()}: a part of a Ref cannot be copied or pickled apart from the whole.")
        return partial(new_ref, kind=self._kind), (self[...],)

    def __repr__(self) -> str:
        cell = self._cell
        if self._path or not isinstance(cell.value, ConcreteArray):
            return repr(self.aval)
        return "Ref" + repr(cell.value).removeprefix("Array").replace("\n  ", "\n")


class _Parts:
    def __init__(self, ref: Ref) -> None:
        self._ref = ref

    def __getitem__(self, index: Any) -> Ref:
        return Ref(self._ref._cell, self._ref._reaching(_as_it_is_now(index)), self._ref._kind)


def _as_it_is_now(index: Any) -> Any:
    if type(index) is tuple:
        return tuple(map(_as_it_is_now, index))
    return index.copy() if isinstance(index, (np.ndarray, list)) else index


def _checked(ref: Any, name: str) -> Ref:
    if type(ref) is not Ref:
        raise TypeError(f"{here()}: {name} needs a Ref, but got a {type(ref).__name__}. Make one with jax.new_ref.")
    return ref


@api_boundary
def new_ref(init_val: Any, *, memory_space: Any = None, kind: Any = None, pin: bool = False) -> Ref:
    """A mutable array that starts out equal to `init_val`.

    Of the `kind` "no_grad_no_remat", it takes what is written to it for a constant. A device has one kind of memory, so
    `memory_space` and `pin` change nothing.
    """
    if kind not in (None, NO_GRADIENT):
        raise ValueError(f"{here()}: the kind of a Ref is None or {NO_GRADIENT!r}, but got {kind!r}.")
    value = as_array(init_val)
    value = convert(stop_gradient(value) if kind else value, value.dtype, False)
    return Ref(Cell(value.aval, value), (), kind)


def empty_ref(ty: Any, memory_space: Any = None, pin: bool = False) -> Ref:
    """A mutable array of this shape and dtype, to be written before it is read. It holds zeros."""
    return new_ref(zeros(typeof(ty)))


@api_boundary
def freeze(ref: Ref) -> Array:
    """The contents, without a copy. The Ref cannot be used afterwards."""
    cell = _checked(ref, "freeze")._cell.at_hand()
    if cell is not ref._cell or ref._path:
        raise ValueError(f"{here()}: only a whole Ref can be frozen or freed, in the function that made it.")
    value = cell.read()
    cell.close("it has been frozen or freed")
    return value


def free_ref(ref: Ref) -> tuple[()]:
    """Release the contents. The Ref cannot be used afterwards."""
    freeze(ref)
    return ()


def _all_if_none(idx: Any) -> Any:
    return ... if idx is None else idx


def get(ref: Ref, idx: Any = None) -> Array:
    """`ref[idx]`, or all of it."""
    return _checked(ref, "get")[_all_if_none(idx)]


def set_(ref: Ref, idx: Any, value: Any) -> None:
    """`ref[idx] = value`. An `idx` of None is all of it."""
    _checked(ref, "set")[_all_if_none(idx)] = value


def swap(ref: Ref, idx: Any, value: Any) -> Array:
    """`ref[idx] = value`, giving what was there before."""
    before = get(ref, idx)
    set_(ref, idx, value)
    return before


@api_boundary
def addupdate(ref: Ref, idx: Any, x: Any) -> None:
    """Add `x` to `ref[idx]`. An element that `idx` names several times gets each of its values."""
    ref, idx = _checked(ref, "addupdate"), _all_if_none(idx)
    if state.trace is eval_trace and all(type(item) in _BASIC for item in (idx if type(idx) is tuple else (idx,))):
        total, x = ref[idx], ref._converted(x)
        total = total.at[...].add(x)  # The old part is let go, since it may share the Ref's memory.
        ref[idx] = total
    else:
        ref._update(idx, x, "add")


def any_refs(leaves: Sequence[Any]) -> bool:
    return Ref in map(type, leaves)
