"""Settings: process-wide values that a thread can override for the length of a `with` block."""

from __future__ import annotations

import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from jiffy._engine.core import forks


class _Settings(threading.local):
    """Class attributes are the process-wide values and instance attributes a thread's overrides.

    Reading a setting is then one attribute lookup, which matters because every operation does it.
    """

    trace_key: int = 0  # Equal whenever all the settings that shape a traced program are equal.

    # gevent's `local` sees only the attributes that the class had at first. On Python's, this would slow every read.
    if TYPE_CHECKING or threading.local.__module__ != "_thread":

        def __getattr__(self, name: str) -> Any:
            return getattr(type(self), name)


settings = _Settings()
MESH, UNSET = "the mesh", object()  # The meshes in scope shape programs too, but are not a user's setting.
_options: dict[str, Option] = {}
_trace_keys: dict[tuple[Any, ...], int] = {}
_overriding_threads: dict[int, dict[str, Any]] = {}
_lock = threading.RLock()
forks.locks.append(_lock)


def _trace_key(overrides: dict[str, Any]) -> int:
    values = tuple(
        (name, value)
        for name, option in _options.items()
        if option.shapes_programs and (value := overrides.get(name, getattr(_Settings, name))) != option.initial
    )
    values += tuple((name, value) for name, value in overrides.items() if name == MESH)
    return _trace_keys.setdefault(values, len(_trace_keys))


def program_settings(trace_key: int) -> dict[str, Any]:
    """By flag name, the values that the settings which shape programs have under a `trace_key`."""
    changed = dict(list(_trace_keys)[trace_key])
    named = {o.name: changed.get(name, o.initial) for name, o in _options.items() if o.shapes_programs}
    return named | {MESH: changed.get(MESH)}


def _refresh_trace_keys() -> None:
    _Settings.trace_key = _trace_key({})
    for overrides in _overriding_threads.values():
        overrides["trace_key"] = _trace_key(overrides)


def override(attribute: str, value: Any) -> Any:
    """Change a value for this thread, and give the one that it had. UNSET stands for the process-wide one."""
    overrides = settings.__dict__
    with _lock:
        before = overrides.pop(attribute, UNSET)
        overrides.pop("trace_key", None)
        _overriding_threads.pop(id(overrides), None)
        if value is not UNSET:
            overrides[attribute] = value
        if overrides:
            overrides["trace_key"] = _trace_key(overrides)
            _overriding_threads[id(overrides)] = overrides
    return before


def boolean(value: Any) -> bool:
    """Read a switch as people write it: `True`, `"true"`, `1`, `"off"`."""
    text = str(value).strip().lower()
    if text in ("1", "true", "t", "yes", "y", "on"):
        return True
    if text in ("0", "false", "f", "no", "n", "off", ""):
        return False
    raise ValueError("expected true or false")


def one_of(*choices: str | None) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        value = getattr(value, "value", value)
        value = value.strip().lower() if isinstance(value, str) else value
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(map(repr, choices))}")
        return value

    return parse


def positive_integer(value: Any) -> int:
    text = str(value).strip()
    if not text.isdecimal() or int(text) < 1:
        raise ValueError("expected a whole number, 1 or more")
    return int(text)


def anything(value: Any) -> Any:
    return value


class Option:
    """One setting. Calling it gives a context manager (or decorator) that overrides it in this thread."""

    def __init__(self, flag: str, default: Any, parse: Callable[[Any], Any] = boolean, shapes_programs: bool = False):
        self.name = flag
        self.attribute = flag.partition("_")[2]
        self.parse = parse
        self.shapes_programs = shapes_programs
        from_environment = os.environ.get(flag.upper())
        self.initial = self._checked(from_environment, flag.upper()) if from_environment else default
        with _lock:
            setattr(_Settings, self.attribute, self.initial)
            _options[self.attribute] = self
            _refresh_trace_keys()

    def _checked(self, value: Any, spelling: str) -> Any:
        try:
            return self.parse(value)
        except ValueError as error:
            raise ValueError(f"{spelling} cannot be {value!r}: {error}.") from None

    @property
    def value(self) -> Any:
        return getattr(settings, self.attribute)

    def set(self, value: Any) -> None:
        with _lock:
            setattr(_Settings, self.attribute, self._checked(value, self.name))
            _refresh_trace_keys()

    @contextmanager
    def __call__(self, new_val: Any = True) -> Iterator[None]:
        before = override(self.attribute, self._checked(new_val, self.name))
        try:
            yield
        finally:
            override(self.attribute, before)

    def __bool__(self) -> bool:
        raise TypeError(f"{self.name} is a setting, not its value. Read `.value`.")


def _option(flag: str) -> Option:
    option = _options.get(flag.partition("_")[2])
    if option is None or option.name != flag:
        raise AttributeError(f"There is no setting called {flag!r}.")
    return option


class Config:
    """Reads and changes settings by their flag names, such as `jax_enable_x64`."""

    def update(self, name: str, val: Any) -> None:
        """Change a setting for the whole process."""
        _option(name).set(val)

    def read(self, name: str) -> Any:
        """The value that a setting has in this thread."""
        return _option(name).value

    @property
    def values(self) -> dict[str, Any]:
        return {option.name: option.value for option in _options.values()}

    @property
    def x64_enabled(self) -> bool:
        return settings.enable_x64

    def parse_flags_with_absl(self) -> None:
        """Take settings from the command line, as `--jax_enable_x64`, `--nojax_enable_x64` or `--name=value`."""
        absl = sys.modules.get("absl.flags")
        arguments = itertools.takewhile("--".__ne__, sys.argv[1:])
        for argument in arguments:
            if found := re.fullmatch(r"--(no)?((?:jax|jiffy)_\w+)(?:=(.*))?", argument):
                negated, name, value = found.groups()
                option = _options.get(name.partition("_")[2])
                if option is None or option.name != name:
                    continue  # It may be the program's own.
                is_switch = option.parse is boolean
                option.set(value if value is not None else not negated if is_switch else next(arguments, ""))
                if absl and name not in absl.FLAGS:  # Or it would refuse the flag as unknown.
                    (absl.DEFINE_boolean if is_switch else absl.DEFINE_string)(name, None, "A setting of jiffy's.")

    config_with_absl = parse_flags_with_absl

    def __getattr__(self, name: str) -> Any:
        return _option(name).value


config = Config()

enable_x64 = Option("jax_enable_x64", False, shapes_programs=True)
disable_jit = Option("jax_disable_jit", False, shapes_programs=True)
debug_nans = Option("jax_debug_nans", False, shapes_programs=True)
debug_infs = Option("jax_debug_infs", False, shapes_programs=True)
check_tracer_leaks = checking_leaks = Option("jax_check_tracer_leaks", False, shapes_programs=True)
log_compiles = Option("jax_log_compiles", False)
explain_cache_misses = Option("jax_explain_cache_misses", False)
threefry_partitionable = Option("jax_threefry_partitionable", True, shapes_programs=True)
enable_custom_prng = Option("jax_enable_custom_prng", False, shapes_programs=True)  # PRNGKey gives typed keys.
high_dynamic_range_gumbel = Option("jax_high_dynamic_range_gumbel", False, shapes_programs=True)
default_device = Option("jax_default_device", None, anything)
numpy_dtype_promotion = Option("jax_numpy_dtype_promotion", "standard", one_of("standard", "strict"), True)
numpy_rank_promotion = Option("jax_numpy_rank_promotion", "allow", one_of("allow", "warn", "raise"), True)
default_matmul_precision = Option("jax_default_matmul_precision", None, anything, shapes_programs=True)
traceback_filtering = Option(
    "jax_traceback_filtering", "auto", one_of("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames")
)
check_bounds = Option("jiffy_check_bounds", False, shapes_programs=True)
enable_checks = Option("jax_enable_checks", False)  # Verify the compiler's work after every pass.
dump_dir = Option("jiffy_dump_dir", None, anything)
cache_dir = Option("jiffy_cache_dir", None, anything)
disk_cache = Option("jiffy_disk_cache", True)
