"""The rules of built-in primitives that libraries have replaced. Code that was made with one cannot be stored."""

from __future__ import annotations

from typing import Any

from jiffy._engine.core.tracing import Primitive, Rule, builtin_primitives

names: set[tuple[str, str]] = set()
calls = 0  # Of all of them together.


def set_rule(primitive: Primitive, name: str, rule: Rule) -> None:
    """Give any primitive a library's rule."""

    def counted(*args: Any, **params: Any) -> Any:
        global calls
        calls += 1
        return rule(*args, **params)

    if is_builtin := builtin_primitives.get(primitive.name) is primitive:
        names.add((primitive.name, name))
    setattr(primitive, name, counted if is_builtin else rule)
