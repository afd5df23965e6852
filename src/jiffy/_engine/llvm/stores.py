"""LLVM text for a nest's stores."""

from __future__ import annotations

from collections.abc import Container, Sequence

from jiffy._engine.compiler.loops.schedule import Access, Load, Store
from jiffy._engine.kernel.expr import Expr, Indexed
from jiffy._engine.kernel.index import Index
from jiffy._engine.llvm.addressing import MemoryWriter
from jiffy._engine.llvm.expressions import Scope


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
