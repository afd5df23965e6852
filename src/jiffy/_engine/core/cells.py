"""The storage behind a mutable `Ref`.

A cell holds an ordinary array, and a write replaces it, so transformations and the compiler see only pure programs. The
one exception is a cell from outside the program that is being recorded. Each access to that is an equation, until
`transforms/purity.py` makes the contents an operand and a result of whatever holds the program.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from jiffy._engine.base import here
from jiffy._engine.base.errors import UnexpectedTracerError
from jiffy._engine.core.array import Array
from jiffy._engine.core.avals import AbstractRef, ShapedArray
from jiffy._engine.core.tracing import Effect, Primitive, Tracer, state


def _traces_from(trace: Any) -> Iterator[Any]:
    while trace is not None:
        yield trace
        trace = getattr(trace, "parent", None)


def _recorder() -> Any:
    return next((trace for trace in _traces_from(state.trace) if getattr(trace, "records_all", False)), None)


class Cell:
    """Without a `value`, it stands for an argument of a function that is being traced."""

    __slots__ = ("aval", "value", "owner", "recorder", "is_written", "is_saved", "ending")

    def __init__(self, aval: ShapedArray, value: Array | None = None) -> None:
        self.aval, self.owner = aval.strip_weak_type(), state.trace
        self.recorder = self if value is None else _recorder()
        self.value: Any = None if value is None else self._own(value)
        self.is_written = False
        self.is_saved = False  # Whether a derivative rule may keep it for the backward pass.
        self.ending = ""  # Why it can no longer be used.

    def _own(self, value: Any) -> Array:
        """Eager code updates the cell's array in place and donates it, so that object is nobody else's."""
        return value.__copy__() if self.recorder is None else value

    def at_hand(self) -> Cell | None:
        """The cell that has the contents, or None if those are outside the program that is being recorded."""
        cell, recorder = state.stand_ins.get(self, self), _recorder()
        if cell.ending:
            raise ValueError(f"{here()}: this {self!r} cannot be used, since {cell.ending}.")
        if cell.recorder is recorder:
            return cell
        if recorder is None:
            raise UnexpectedTracerError(
                f"{here()}: this {self!r} belongs to a traced function that has returned. If a derivative rule closes "
                "over it, make it an argument of the custom_vjp function."
            )
        return None

    def read(self) -> Array:
        if (cell := self.at_hand()) is None:
            return state.trace.process(read_p, (), {"cell": self})
        return cell._own(cell.value)

    def write(self, value: Array) -> None:
        """`value` has the cell's shape and dtype."""
        if (cell := self.at_hand()) is None:
            state.trace.process(write_p, (value,), {"cell": self})
            return
        if isinstance(value, Tracer) and not any(value._trace is trace for trace in _traces_from(cell.owner)):
            _refuse_transformed(cell=self)
        cell.value, cell.is_written = cell._own(value), True

    def close(self, why: str) -> None:
        self.value, self.ending = None, why

    def __repr__(self) -> str:
        return repr(AbstractRef(self.aval))


@contextmanager
def _replaced(cells: Sequence[Cell], local: list[Cell]) -> Iterator[list[Cell]]:
    before = state.stand_ins
    state.stand_ins = before | dict(zip(cells, local))
    try:
        yield local
    finally:
        state.stand_ins = before


def standing_in(cells: Sequence[Cell], values: Sequence[Array]) -> AbstractContextManager[list[Cell]]:
    """For one block, in this thread, the cells have these contents and belong to the current trace."""
    return _replaced(cells, [Cell(cell.aval, value) for cell, value in zip(cells, values)])


def out_of_use(cells: Sequence[Cell], why: str) -> AbstractContextManager[list[Cell]]:
    """For one block, in this thread, using one of the cells is an error."""
    closed = [Cell(cell.aval) for cell in cells]
    for cell in closed:
        cell.close(why)
    return _replaced(cells, closed)


@dataclass(frozen=True)
class RefEffect(Effect):
    """A program reads, or writes, a `Ref` from outside it."""

    cell: Cell
    writes: bool


def touches_refs(effects: frozenset[Any]) -> bool:
    return bool(effects) and RefEffect in map(type, effects)


def _refuse_transformed(*_: Any, cell: Cell) -> NoReturn:
    raise ValueError(
        f"{here()}: a differentiated or mapped value cannot be written to this {cell!r}, which is from outside the "
        "transformation. Use lax.stop_gradient, make the Ref inside the function, or pass it as an argument."
    )


def _refuse_here(*_: Any, cell: Cell) -> NoReturn:
    raise NotImplementedError(
        f"{here()}: jiffy does not support a {cell!r} from outside in this kind of function. Read it beforehand."
    )


class _Access(Primitive):
    touches_a_cell = True

    def bind(self, *args: Any, **params: Any) -> Any:
        return (params["cell"].write(*args) or []) if args else params["cell"].read()


read_p = _Access(
    "read_ref",
    type_rule=lambda cell: cell.aval,
    effects=lambda cell: frozenset([RefEffect(cell, False)]),
    expand=_refuse_here,
)
write_p = _Access(
    "write_ref",
    multiple_results=True,
    type_rule=lambda value, cell: [],
    effects=lambda value, cell: frozenset([RefEffect(cell, True)]),
    expand=_refuse_here,
    jvp=_refuse_transformed,
    batch=_refuse_transformed,
)
