"""LLVM text for a nest's stores."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from jiffy._engine.compiler.loops.schedule import Store
from jiffy._engine.kernel.expr import Expr
from jiffy._engine.llvm.addressing import MemoryWriter
from jiffy._engine.llvm.expressions import Scope


class NestWriter(MemoryWriter):
    """Emits stores. By itself it serves the scalar kernels, which have no loops."""

    def leaf(self, expr: Expr, width: int, scope: Scope) -> str:
        if expr.op == "load":
            return self.load(expr.detail[0], expr.detail[1], width, scope)
        return self.index(expr.detail, expr.dtype, width)

    def is_streamed(self, store: Store) -> bool:
        return False

    def stores(self, stores: Sequence[Store], written: Container[Any] = ()) -> None:
        scope = self.scopes[-1]
        for store in stores:
            if store.buffer.kind != "registers" and (store.buffer, store.at) not in written:
                value = self.value(store.value, self.width)
                self.store(store.buffer, store.at, value, self.width, scope, self.is_streamed(store))
            if store.load is not None:
                scope.values[store.load] = self.value(store.value, self.width)
