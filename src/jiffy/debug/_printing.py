"""Debug callbacks, and printing and logging through them."""

from __future__ import annotations

import builtins
import functools
import logging
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from jiffy._engine.api.callback_functions import debug_callback
from jiffy._engine.base.source import here
from jiffy._engine.core import as_array
from jiffy._engine.core.tracing import state
from jiffy._engine.primitives.across_devices.inspection import Inspection, inspect_sharding_p
from jiffy._engine.topology.devices import device_count
from jiffy._engine.topology.sharding import Sharding
from jiffy._engine.trees.flattening import tree_leaves


def _refuse_pieces(partitioned: bool) -> None:
    if partitioned and not state.axes and device_count() > 1:
        raise NotImplementedError(
            f"{here()}: outside a map, a callback gets whole arrays, so it cannot be `partitioned`. Use shard_map."
        )


def callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function with run-time values, each time this point is reached. It changes no result or derivative.

    Given only options, this returns a function that takes the rest.
    """
    _refuse_pieces(partitioned)
    if callback is None and not args and not kwargs:
        return lambda function, /, *args, **kwargs: debug_callback(function, args, kwargs, ordered)
    return debug_callback(callback, args, kwargs, ordered)  # type: ignore[arg-type]


class _FieldChecker(string.Formatter):
    """Finds a format's mistakes while tracing, when the user's line is still known."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return super().get_field(field_name.partition(".")[0].partition("[")[0], args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(self, used_args: Any, args: Any, kwargs: Any) -> None:
        unused = [key for key in (*range(len(args)), *kwargs) if key not in used_args]
        if unused:
            raise ValueError(
                f"{here()}: Unused arguments {unused} for the format. "
                "Write debug.print('x = {}', x), and not an f-string, which is filled in before there are values."
            )


def _to_stdout(text: str) -> None:
    builtins.print(text, flush=True)


def _to_logger(text: str) -> None:
    logging.getLogger("jiffy.debug").info("%s", text)


@functools.lru_cache(64)  # The same function for the same options lets a loop that is traced again reuse its code.
def _formatting(write: Callable[[str], None], options: tuple[Any, ...], formatters: tuple[Any, ...]) -> Any:
    chosen: dict[str, Any] = dict(options, formatter=dict(formatters) or None)

    def show(fmt: str, args: Any, kwargs: Any) -> None:
        with np.printoptions(**chosen):
            text = fmt.format(*args, **kwargs)
        write(text)

    return show


def _show(write: Callable[..., None], ordered: bool, unchecked: bool, fmt: Any, /, *args: Any, **kwargs: Any) -> Any:
    if fmt is None and not args and not kwargs:
        return functools.partial(_show, write, ordered, unchecked)
    if not isinstance(fmt, str):
        raise TypeError(f"{here()}: the format comes first, as in debug.print('{{}}', x), but got {fmt!r}.")
    if not unchecked:
        _FieldChecker().vformat(fmt, args, kwargs)
    options: dict[str, Any] = dict(np.get_printoptions())
    formatters = options.pop("formatter") or {}
    show = _formatting(write, tuple(options.items()), tuple(formatters.items()))
    return debug_callback(show, (fmt, args, kwargs), {}, ordered)


def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print `fmt.format(*args, **kwargs)` with run-time values. Lines always come in program order."""
    _refuse_pieces(partitioned)
    return _show(_to_stdout, ordered, skip_format_check, fmt, *args, **kwargs)


def log(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Like `print`, to the logger `jiffy.debug` at level INFO."""
    _refuse_pieces(partitioned)
    return _show(_to_logger, ordered, skip_format_check, fmt, *args, **kwargs)


def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], None]) -> None:
    """Call `callback` with the sharding of each array in `value`. Under `jit`, that is just before the first run."""
    for leaf in tree_leaves(value):
        inspect_sharding_p.bind(as_array(leaf), inspection=Inspection(callback))
