"""Saying why a jitted function is traced again: in the log when asked, and in one warning if it keeps happening."""

import reprlib
import weakref
from collections import Counter
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from jiffy._engine.api.functions import argument_paths, keyword_names, name_of, positional_names
from jiffy._engine.api.trace_cache import Signature, Traces
from jiffy._engine.base import here, settings
from jiffy._engine.base.config import program_settings
from jiffy._engine.base.source import PACKAGE_FOLDER, log, warn
from jiffy._engine.core import ShapedArray
from jiffy._engine.core.jaxpr import is_computing
from jiffy._engine.trees.structure import NoneType, TreeNode, child_keys

COMPILES_BEFORE_WARNING = 50  # Well above the number of shapes that a program which pads into buckets has.
_SIGNATURES_COMPARED = 16
_CHANGES_SHOWN = 4
_MOST_WRAPPERS = 16

# By source code and name, not by function, so that a lambda which is made afresh in a loop is recognised.
_compiles: weakref.WeakKeyDictionary[CodeType, Counter[str]] = weakref.WeakKeyDictionary()
_brief = reprlib.Repr()
_brief.maxother = _brief.maxstring = 100


class RecompilationWarning(UserWarning):
    """A jitted function has been compiled many times."""


def note_miss(function: Any, traces: Traces, signature: Signature, will_run: bool) -> None:
    """Call this before tracing `function` for a signature that is not among its `traces`."""
    code, name = _code_of(function), name_of(function)
    missed_before, traces.misses = traces.misses > 0, traces.misses + 1
    if code is not None and code.co_filename.startswith(PACKAGE_FOLDER):
        return  # The user did not write this `jit`, and can do nothing about it.
    counts = Counter[str]() if code is None else _compiles.setdefault(code, Counter())
    seen, compiles = name in counts or missed_before, will_run and is_computing()
    counts[name] += compiles
    logs = settings.explain_cache_misses or (settings.log_compiles and seen)
    warns = compiles and counts[name] == COMPILES_BEFORE_WARNING
    if not (logs or warns):
        return
    if traces:
        cause = _nearest_change(function, list(traces)[-_SIGNATURES_COMPARED:], signature)
    elif missed_before:
        cause = "its last trace could not be kept, because it failed or closed over a traced value"
    elif seen:
        cause = "it is a new function object with the same code as an earlier one (define it once, outside the loop)"
    else:
        cause = "this is its first call"
    if logs:
        log("Tracing %s at %s: %s.", name, here(), cause)
    if warns:
        warn(f"{name} has been compiled {counts[name]} times. This time {cause}.", RecompilationWarning)


def forget_history() -> None:
    _compiles.clear()


def _code_of(function: Any) -> CodeType | None:
    """The code of the innermost function that `function` wraps."""
    for _ in range(_MOST_WRAPPERS):
        if isinstance(function, (partial, MethodType)):
            function = function.func if isinstance(function, partial) else function.__func__
        elif (inner := getattr(function, "__dict__", {}).get("__wrapped__")) is not None:
            function = inner
        else:
            break
    return getattr(function if isinstance(function, FunctionType) else type(function).__call__, "__code__", None)


def _nearest_change(function: Any, earlier: list[Signature], new: Signature) -> str:
    try:
        changes = min((list(_changes(function, old, new)) for old in reversed(earlier)), key=len)
    except ValueError:  # The call itself may be fine, and an explanation must not be what stops it.
        return "its arguments changed, and hold static values that cannot be compared"
    more = [f"and {len(changes) - _CHANGES_SHOWN} more"] * (len(changes) > _CHANGES_SHOWN)
    return "; ".join(changes[:_CHANGES_SHOWN] + more) or "another thread was tracing it too"


def _changes(function: Any, old: Signature, new: Signature) -> Iterator[str]:
    if old.in_tree == new.in_tree:
        paths = argument_paths(function, new.in_tree, _static_positions(new))
        for path, before, after in zip(paths, old.avals, new.avals):
            if before != after:
                yield f"{path} changed from {_type_text(before)} to {_type_text(after)}"
    else:
        yield _structure_change(_arguments(function, old), _arguments(function, new))
    statics = [{_name(function, x.place): (x.kind, x.value) for x in s.statics} for s in (old, new)]
    for name in statics[0] | statics[1]:
        if statics[0].get(name) != statics[1].get(name):
            yield _value_change(f"static argument {name}", *(s[name][1] if name in s else _ABSENT for s in statics))
    was, now = program_settings(old.trace_key), program_settings(new.trace_key)
    yield from (_value_change(flag, was[flag], now[flag]) for flag in now if was[flag] != now[flag])
    if old.axes != new.axes:
        yield _value_change("the list of named axes", old.axes, new.axes)


class _Absent:
    def __repr__(self) -> str:
        return "its default"


_ABSENT = _Absent()


def _value_change(subject: str, before: Any, after: Any) -> str:
    by_identity = type(before) is type(after) and type(after).__eq__ is object.__eq__
    hint = f" ({type(after).__name__} objects compare by identity)" * by_identity
    return f"{subject} changed from {_brief.repr(before)} to {_brief.repr(after)}{hint}"


def _type_text(aval: ShapedArray) -> str:
    return aval.str_short() + " (weakly typed, like a Python number)" * aval.weak_type


def _name(function: Any, place: int | str) -> str:
    known = positional_names(function)
    return place if isinstance(place, str) else known[place] if place < len(known) else f"args[{place}]"


def _static_positions(signature: Signature) -> list[int]:
    return [x.place for x in signature.statics if isinstance(x.place, int)]


def _arguments(function: Any, signature: Signature) -> dict[str, TreeNode]:
    """The structure of each traced argument. Those passed by keyword are named as `x=`."""
    (args, kwargs), skipped = signature.in_tree.children(), _static_positions(signature)
    positions = [n for n in range(len(args.children()) + len(skipped)) if n not in skipped]
    names = [_name(function, n) for n in positions] + [f"{name}=" for name in keyword_names(kwargs)]
    return {name: child._root for name, child in zip(names, args.children() + kwargs.children())}


def _structure_change(old: dict[str, TreeNode], new: dict[str, TreeNode]) -> str:
    if list(old) != list(new):
        return f"the arguments changed from ({', '.join(old)}) to ({', '.join(new)})"
    path, before, after = next((name.rstrip("="), old[name], new[name]) for name in new if old[name] != new[name])
    while before and after and before[:2] == after[:2] and len(before[2]) == len(after[2]):
        key, before, after = next(row for row in zip(child_keys(after), before[2], after[2]) if row[1] != row[2])
        path += str(key)
    if before and after and before[0] is after[0] is not dict and before[1] != after[1]:
        return _value_change(f"the static part of {path}", before[1], after[1])
    return f"{path} changed from {_node_text(before)} to {_node_text(after)}"


def _node_text(node: TreeNode) -> str:
    if node is None or node[0] is NoneType:
        return "an array" if node is None else "None"
    cls, metadata, children = node
    return f"a dict with keys {_brief.repr(list(metadata))}" if cls is dict else f"a {cls.__name__} of {len(children)}"
