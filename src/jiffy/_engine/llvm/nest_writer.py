"""LLVM text for what every back end's kernels have: stores, folds, and a schedule's loops and branches."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from jiffy._engine.compiler.loops.schedule import Access, Load, Nest, Store
from jiffy._engine.kernel import expr as ex, folds
from jiffy._engine.kernel.expr import Expr, Fold, Indexed, Parameter
from jiffy._engine.kernel.folds import COMBINERS
from jiffy._engine.kernel.index import Index
from jiffy._engine.llvm.addressing import MemoryWriter
from jiffy._engine.llvm.expressions import Scope, literal

T = TypeVar("T")


class NestWriter(MemoryWriter):
    """Emits stores. By itself it serves the scalar kernels, which have no loops."""

    def leaf(self, expr: Expr, width: int, scope: Scope) -> str:
        if type(expr) is Load:
            return self.load(expr.buffer, expr.at, width, scope)
        assert type(expr) is Indexed and type(expr.at) is Index
        return self.index(expr.at, expr.dtype, width)

    def is_streamed(self, store: Store) -> bool:
        return False

    def stores(self, stores: Sequence[Store], written: Container[Access] = ()) -> None:
        scope = self.scopes[-1]
        for store in stores:
            if store.buffer.kind != "registers" and (store.buffer, store.at) not in written:
                value = self.value(store.value, self.width)
                self.store(store.buffer, store.at, value, self.width, scope, self.is_streamed(store))
            if store.load is not None:
                scope.values[store.load] = self.value(store.value, self.width)

    def read_first(self, nest: Nest) -> None:
        """If the nest overwrites its operands, work out all its values before any is stored."""
        for expr in (*(store.value for store in nest.stores), *nest.early_loads) if nest.overwrites else ():
            self.value(expr, self.width)

    def pending_folds(self, nest: Nest) -> list[list[Fold]]:
        """Those that have no value yet, in groups that can share their loops."""
        groups: dict[Hashable, list[Fold]] = {}
        for fold in nest.folds:
            if fold not in self.scopes[level := fold.loops.bit_length()].values:
                key = level, bool(fold.loops & self.vector_mask), fold.combiner, fold.depth, fold.lengths
                groups.setdefault(key, []).append(fold)
        return list(groups.values())

    def identity(self, fold: Fold, width: int = 1) -> str:
        return literal(ex.const(folds.identity(fold.combiner, fold.dtype), fold.dtype).value, fold.dtype, width)

    def combine(self, fold: Fold, values: Sequence[str], width: int = 1) -> str:
        """A total with one more term, or with the product of two factors."""
        total, *term = (ex.unique(Parameter, n, fold.dtype) for n in range(len(values)))
        combined = ex.muladd(term[0], term[1], total) if len(term) == 2 else COMBINERS[fold.combiner](term[0], total)
        return self.apply([combined], values, width, self.scopes[-1])[0]

    @contextmanager
    def repeating(self, test: Callable[[], str]) -> Iterator[str]:
        """The block is a loop's body, which runs while `test` gives a byte that is not zero. Gives the test's label."""
        scope, (head, body, after) = self.scopes[0], (self.label() for _ in range(3))
        scope.lines.append(f"br label %{head}")
        self.start_block(scope, head)
        scope.lines.append(f"br i1 {self.emit(scope, f'trunc i8 {test()} to i1')}, label %{body}, label %{after}")
        self.start_block(scope, body)
        yield head
        scope.lines.append(f"br label %{head}")
        self.start_block(scope, after)

    def cases(self, chosen: str, branches: Sequence[T]) -> Iterator[T]:
        """Gives each branch while its block is the one being written."""
        scope, labels, after = self.scopes[0], [self.label() for _ in branches], self.label()
        listed = " ".join(f"i32 {n}, label %{label}" for n, label in enumerate(labels[:-1]))
        scope.lines.append(f"switch i32 {chosen}, label %{labels[-1]} [{listed}]")
        for label, branch in zip(labels, branches):
            self.start_block(scope, label)
            yield branch
            scope.lines.append(f"br label %{after}")
        self.start_block(scope, after)
