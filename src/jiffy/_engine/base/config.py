"""Settings: process-wide values that a thread can override for the length of a `with` block."""

from __future__ import annotations

import enum
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from jiffy._engine.base import forks


class _Settings(threading.local):
    """Class attributes are the process-wide values and instance attributes a thread's overrides.

    Reading a setting is then one attribute lookup, which matters because every operation does it.
    """

    trace_key: int = 0  # Equal whenever all the settings that shape a traced program are equal.
    call_key: int = 0  # Equal whenever those are, and also the ones that steer where and how it runs.

    # gevent's `local` sees only the attributes that the class had at first. On Python's, this would slow every read.
    if TYPE_CHECKING or threading.local.__module__ != "_thread":

        def __getattr__(self, name: str) -> Any:
            return getattr(type(self), name)


class Reach(enum.Enum):
    """What must be made again when a setting changes."""

    PROGRAMS = "Traces, and so everything after them."
    CALLS = "Only the plans by which calls run."
    NEITHER = "Nothing."


settings = _Settings()
MESH, UNSET = "the mesh", object()  # The meshes in scope shape programs too, but are not a user's setting.
_options: dict[str, Option] = {}
_trace_keys: dict[tuple[Any, ...], int] = {(): 0}
_call_keys: dict[tuple[Any, ...], int] = {(0, ()): 0}
_overriding_threads: dict[int, dict[str, Any]] = {}
_lock = forks.guarded_lock()


def _keys(overrides: dict[str, Any]) -> dict[str, int]:
    def changed(reach: Reach) -> tuple[Any, ...]:
        return tuple(
            (name, value)
            for name, option in _options.items()
            if option.reach is reach and (value := overrides.get(name, getattr(_Settings, name))) != option.initial
        )

    meshes = tuple((name, value) for name, value in overrides.items() if name == MESH)
    trace_key = _trace_keys.setdefault(changed(Reach.PROGRAMS) + meshes, len(_trace_keys))
    return {
        "trace_key": trace_key,
        "call_key": _call_keys.setdefault((trace_key, changed(Reach.CALLS)), len(_call_keys)),
    }


def program_settings(trace_key: int) -> dict[str, Any]:
    """By flag name, the values that the settings which shape programs have under a `trace_key`."""
    changed = dict(list(_trace_keys)[trace_key])
    named = {o.name: changed.get(name, o.initial) for name, o in _options.items() if o.reach is Reach.PROGRAMS}
    return named | {MESH: changed.get(MESH)}


def _refresh_keys() -> None:
    _Settings.trace_key, _Settings.call_key = _keys({}).values()
    for overrides in _overriding_threads.values():
        overrides.update(_keys(overrides))


def override(attribute: str, value: Any) -> Any:
    """Change a value for this thread, and give the one that it had. UNSET stands for the process-wide one."""
    overrides = settings.__dict__
    with _lock:
        before = overrides.pop(attribute, UNSET)
        overrides.pop("trace_key", None)
        overrides.pop("call_key", None)
        _overriding_threads.pop(id(overrides), None)
        if value is not UNSET:
            overrides[attribute] = value
        if overrides:
            overrides.update(_keys(overrides))
            _overriding_threads[id(overrides)] = overrides
    return before


def with_these_settings(function: Callable[[], Any]) -> Callable[[], Any]:
    """A function that calls this one, on any thread, with the overrides that this thread has now."""
    overrides = {name: value for name, value in settings.__dict__.items() if name not in ("trace_key", "call_key")}

    def call() -> Any:
        with ExitStack() as stack:
            for attribute, value in overrides.items():
                stack.callback(override, attribute, override(attribute, value))
            return function()

    return call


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

    def __init__(self, flag: str, default: Any, parse: Callable[[Any], Any] = boolean, reach: Reach = Reach.NEITHER):
        self.name = flag
        self.attribute = flag.partition("_")[2]
        self.parse = parse
        self.reach = reach
        self._default, self._variable = default, os.environ.get(flag.upper())
        self.initial = self._from_environment()
        with _lock:
            setattr(_Settings, self.attribute, self.initial)
            _options[self.attribute] = self

    def _checked(self, value: Any, spelling: str) -> Any:
        try:
            return self.parse(value)
        except ValueError as error:
            raise ValueError(f"{spelling} cannot be {value!r}: {error}.") from None

    def _from_environment(self) -> Any:
        text = os.environ.get(self.name.upper())
        return self._checked(text, self.name.upper()) if text else self._default

    def follow_environment(self) -> None:
        """Take up the environment variable, if it has changed since it was last read."""
        text = os.environ.get(self.name.upper())
        if text != self._variable:
            self.set(self._from_environment())
            self._variable = text

    @property
    def value(self) -> Any:
        return getattr(settings, self.attribute)

    def set(self, value: Any) -> None:
        with _lock:
            setattr(_Settings, self.attribute, self._checked(value, self.name))
            _refresh_keys()

    @contextmanager
    def __call__(self, new_val: Any = True) -> Iterator[None]:
        before = override(self.attribute, self._checked(new_val, self.name))
        try:
            yield
        finally:
            override(self.attribute, before)

    def __bool__(self) -> bool:
        raise TypeError(f"{self.name} is a setting, not its value. Read `.value`.")


def _hashable(value: Any) -> Any:
    hash(value)
    return value


class UserContext(Option):
    """A program's own setting. What `jit` traced under one value is not used under another."""

    def get_global(self) -> Any:
        """The value outside any `with` block."""
        return getattr(_Settings, self.attribute)

    set_global = Option.set


_user_contexts = itertools.count()


def make_user_context(default_value: Any = None) -> UserContext:
    """A new setting with hashable values: `with context(value)` changes it, and `context.value` reads it."""
    return UserContext(
        f"jiffy_user_context_{next(_user_contexts)}", _hashable(default_value), _hashable, Reach.PROGRAMS
    )


def follow_environment() -> None:
    """JAX reads its variables on `import jax`, which can come long after `import jiffy`."""
    for option in _options.values():
        option.follow_environment()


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
        return {option.name: option.value for option in _options.values() if type(option) is not UserContext}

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

enable_x64 = Option("jax_enable_x64", False, reach=Reach.PROGRAMS)
disable_jit = Option("jax_disable_jit", False, reach=Reach.PROGRAMS)
debug_nans = Option("jax_debug_nans", False, reach=Reach.PROGRAMS)
debug_infs = Option("jax_debug_infs", False, reach=Reach.PROGRAMS)
check_tracer_leaks = checking_leaks = Option("jax_check_tracer_leaks", False, reach=Reach.PROGRAMS)
no_tracing = Option("jax_no_tracing", False)
log_compiles = Option("jax_log_compiles", False)
explain_cache_misses = Option("jax_explain_cache_misses", False)
threefry_partitionable = Option("jax_threefry_partitionable", True, reach=Reach.PROGRAMS)
enable_custom_prng = Option("jax_enable_custom_prng", False, reach=Reach.PROGRAMS)  # PRNGKey gives typed keys.
default_prng_impl = Option(
    "jax_default_prng_impl",
    "threefry2x32",
    one_of("threefry2x32", "threefry4x32", "philox2x32", "philox4x32", "rbg", "unsafe_rbg"),
    Reach.PROGRAMS,
)
legacy_prng_key = Option("jax_legacy_prng_key", "allow", one_of("allow", "warn", "error"), Reach.PROGRAMS)
random_seed_offset = Option("jax_random_seed_offset", 0, lambda value: int(str(value)), Reach.PROGRAMS)
high_dynamic_range_gumbel = Option("jax_high_dynamic_range_gumbel", False, reach=Reach.PROGRAMS)
numpy_dtype_promotion = Option("jax_numpy_dtype_promotion", "standard", one_of("standard", "strict"), Reach.PROGRAMS)
numpy_rank_promotion = Option("jax_numpy_rank_promotion", "allow", one_of("allow", "warn", "raise"), Reach.PROGRAMS)
default_matmul_precision = Option("jax_default_matmul_precision", None, anything, reach=Reach.PROGRAMS)
traceback_filtering = Option(
    "jax_traceback_filtering", "auto", one_of("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames")
)
remove_size_one_mesh_axis_from_type = Option("jax_remove_size_one_mesh_axis_from_type", False, reach=Reach.PROGRAMS)
check_bounds = Option("jiffy_check_bounds", False, reach=Reach.PROGRAMS)
check_static_indices = Option("jax_check_static_indices", False, reach=Reach.PROGRAMS)
# While a function is exported for other platforms than the one in use, their names. Only `jax.export` sets it.
export_platforms = Option("jiffy_export_platforms", (), tuple, Reach.PROGRAMS)
enable_checks = Option("jax_enable_checks", False)  # Verify the compiler's work after every pass.
dump_dir = Option("jiffy_dump_dir", None, anything)
cache_dir = Option("jiffy_cache_dir", None, anything)
defer = Option("jiffy_defer", True)
disk_cache = Option("jiffy_disk_cache", True)


_LEVELS = one_of(None, "allow", "log", "disallow", "log_explicit", "disallow_explicit")
transfer_guard_host_to_device = Option("jax_transfer_guard_host_to_device", None, _LEVELS, Reach.CALLS)
transfer_guard_device_to_device = Option("jax_transfer_guard_device_to_device", None, _LEVELS, Reach.CALLS)
transfer_guard_device_to_host = Option("jax_transfer_guard_device_to_host", None, _LEVELS, Reach.CALLS)
_DIRECTIONS = transfer_guard_host_to_device, transfer_guard_device_to_device, transfer_guard_device_to_host


class _EveryDirection(Option):
    """Sets the guards of all three directions: "allow", "log", "disallow", "log_explicit" or "disallow_explicit"."""

    def set(self, value: Any) -> None:
        super().set(value)
        for direction in _DIRECTIONS:
            direction.set(value)

    @contextmanager
    def __call__(self, new_val: Any = True) -> Iterator[None]:
        with ExitStack() as stack:
            for override in (super().__call__, *_DIRECTIONS):
                stack.enter_context(override(new_val))
            yield


transfer_guard = _EveryDirection("jax_transfer_guard", None, _LEVELS, Reach.CALLS)
for _direction in _DIRECTIONS:
    _direction.set(_direction.value or transfer_guard.value)


def guards_transfers() -> bool:
    levels = settings.transfer_guard_host_to_device, settings.transfer_guard_device_to_device
    return not {*levels, settings.transfer_guard_device_to_host} <= {None, "allow"}
