"""Finding the user's line: the innermost frame that is not jiffy's own."""

from __future__ import annotations

import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import wraps
from types import CodeType, FrameType, TracebackType
from typing import Any, TypeVar, cast

from jiffy._engine.base.config import settings

F = TypeVar("F", bound=Callable[..., Any])

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
STARTED_NS = time.time_ns()


class Source(tuple[CodeType, int]):
    """A code object and a bytecode offset: a line number costs too much to work out eagerly.

    Libraries pass on its `traceback` and `name_stack`. Scopes leave no names in programs.
    """

    __slots__ = ()
    name_stack = ""

    @property
    def traceback(self) -> Source:
        return self


def user_source() -> Source | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE_FOLDER):
            return Source((code, frame.f_lasti))
        frame = frame.f_back
    return None


def file_and_line(source: Source) -> tuple[str, int]:
    code, offset = source
    line = next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)
    return code.co_filename, line


def describe(source: Source | None) -> str:
    """`model.py:12`."""
    if source is None:
        return "an unknown line"
    file, line = file_and_line(source)
    return f"{os.path.basename(file)}:{line}"


def here() -> str:
    """The user's line that is running now, as `model.py:12`."""
    return describe(user_source())


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def hide_own_frames(error: BaseException) -> None:
    """Drop jiffy's frames from the traceback, unless `jax_traceback_filtering` is `off`."""
    if settings.traceback_filtering == "off":
        return
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            kept.append(entry)
        entry = entry.tb_next
    filtered = None
    for entry in reversed(kept):
        filtered = TracebackType(filtered, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = filtered


def api_boundary(function: F) -> F:
    """Mark a public entry point: exceptions leave it without jiffy's frames."""

    @wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise

    return cast(F, entry)


def log(message: str, *values: Any) -> None:
    logging.getLogger("jiffy").warning(message, *values)
