"""`jax.extend.source_info_util`: the user's line that an equation came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jiffy._engine.base.source import Source, describe as summarize, user_source as current
from jiffy._engine.core.tracing import state
from jiffy.compat._src.traceback_util import register_exclusion

SourceInfo = Source


@contextmanager
def user_context(traceback: Source | None, *, name_stack: Any = None) -> Iterator[None]:
    """Attribute the operations of the block to this line. Equations hold no stack of names."""
    before, state.source = state.source, traceback
    try:
        yield
    finally:
        state.source = before
