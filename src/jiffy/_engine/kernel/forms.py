"""The ways in which a primitive can describe its result. One of these is its `kernel` rule.

The compiler asks for a description only when the result has elements, and never reads an operand that has none.
Every index used on an operand must be in bounds, on both sides of a `select`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from jiffy._engine.base import DType, Shape
from jiffy._engine.kernel.index import Position


class Operand(Protocol):
    """An array as a kernel sees it. Indexing gives an `Expr`, or a `Pair` if it is complex."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    def __getitem__(self, index: Position) -> Any: ...


class Pointwise(NamedTuple):
    """`element(*values, **params)` from the operands' elements at the same place. Narrow floats are then rounded.

    `cost` is about the number of instructions. With several results, `element` returns a plain tuple.
    """

    element: Callable[..., Any]
    cost: int = 1
    computes: bool = True


class View(NamedTuple):
    """`element(index, *operands, **params)` picks an element of the first operand, or makes one up.

    `irregular` says that neighbouring elements may come from unrelated places, as in a gather.
    """

    element: Callable[..., Any]
    irregular: bool = False


class Reduction(NamedTuple):
    """`element(index, *operands, **params)` combines `terms(*avals, **params)` elements, with `fold`."""

    element: Callable[..., Any]
    terms: Callable[..., int]
    computes: bool = True


class Put(NamedTuple):
    """Store `value` at `index`, or `combine(old, value)` if there is a `combine`."""

    at: Position
    value: Any
    combine: Callable[[Any, Any], Any] | None = None


class Output(Operand, Protocol):
    """The result of a `Writer`. Indexing reads what an earlier step of an ordered axis, or region, stored."""

    def region(
        self, shape: Sequence[int], body: Callable[[Position], Put | list[Put]], ordered: Sequence[int] = ()
    ) -> None:
        """Run `body` over `shape`, first axis outermost. The `ordered` axes run in order, one step at a time.

        The other axes may be vectorised or threaded, so steps that differ in one of them must not share an element.
        A step that gives several puts works out all their values first.
        """

    def start_from(self, operand: Any) -> None:
        """Begin as a copy of an operand. The copy is free when nothing else needs that operand afterwards."""


class Writer(NamedTuple):
    """`write(output, *operands, **params)` fills the result region by region.

    `updates` says that it may `start_from` its first operand. `element`, as for a `View`, is an optional second
    description that the compiler prefers for arrays small enough to live in registers. It may use that for large ones
    too if `seams(axis, *avals, **params)` gives the places along an axis between which `element` tests nothing.
    """

    write: Callable[..., None]
    updates: bool = False
    element: Callable[..., Any] | None = None
    seams: Callable[..., Sequence[int] | None] | None = None
    reads_memory: bool = False  # Whether its loop is too long to have its operands computed inside it as well.


class Product(NamedTuple):
    """result[place(b, r, c)] = sum over k of left(b, r, k) * right(b, k, c), each a position in the shape so named.

    `place` only permutes and merges axes. The sum runs with the last axis of `summed` innermost.
    """

    batch: Shape
    rows: Shape
    columns: Shape
    summed: Shape
    left: Callable[[Position, Position, Position], Any]
    right: Callable[[Position, Position, Position], Any]
    place: Callable[[Position, Position, Position], Position]
    term: Callable[[Any, Any], Any] = lambda left, right: (left, right)  # As `fold` takes it, in either order.


class Contraction(NamedTuple):
    """`describe(*operands, **params)` gives a `Product` with at least one term, which the compiler tiles.

    With `windows`, an operand's element is in its matrix many times.
    """

    describe: Callable[..., Product]
    windows: bool = False
    computes: bool = True
