"""`jax.extend.source_info_util`: the user's line that an equation came from, and the names of the open scopes.

Equations hold no names, so a stack shows only what is open now: `named_scope` blocks, and those made here.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from jiffy import _scopes
from jiffy._engine.base.source import Source, describe as summarize, user_source as current
from jiffy._engine.core.tracing import state
from jiffy._scopes import NameStack, Scope, Transform
from jiffy.compat._src.traceback_util import register_exclusion

SourceInfo = Source


def new_source_info() -> Source | None:
    """For an equation that is made by hand: the line that makes it."""
    return current()


def new_name_stack(name: str = "") -> NameStack:
    return NameStack() + name


def current_name_stack() -> NameStack:
    return _scopes.current.names


@contextmanager
def set_name_stack(name_stack: NameStack) -> Iterator[NameStack]:
    """Make a stack this thread's, for a block or a decorated function."""
    before, _scopes.current.names = _scopes.current.names, NameStack() + name_stack
    try:
        yield _scopes.current.names
    finally:
        _scopes.current.names = before


def reset_name_stack() -> AbstractContextManager[NameStack]:
    return set_name_stack(NameStack())


@contextmanager
def extend_name_stack(name: str) -> Iterator[NameStack]:
    with set_name_stack(current_name_stack().extend(name)) as names:
        yield names


@contextmanager
def transform_name_stack(name: str) -> Iterator[NameStack]:
    with set_name_stack(current_name_stack().transform(name)) as names:
        yield names


@contextmanager
def user_context(traceback: Source | None, *, name_stack: NameStack | None = None) -> Iterator[None]:
    """Attribute the operations of the block to this line."""
    before, state.source = state.source, traceback
    try:
        with set_name_stack(current_name_stack() if name_stack is None else name_stack):
            yield
    finally:
        state.source = before
