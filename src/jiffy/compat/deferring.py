"""Letting a library import although it names something inside JAX that jiffy lacks.

Most such names serve one feature of the library, so the error waits until the name is used. Code that asks whether the
name is there, by `try`, `hasattr` or `getattr`, still learns that it is not, and takes its other path.
"""

from __future__ import annotations

import sys
from types import FrameType, ModuleType
from typing import Any

from jiffy.compat import paths, unsupported

_INTERNAL = ("_src", "api_util", "core", "extend", "interpreters")
_READS = ("IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD")
_IS_FUNCTION = 0x1  # CO_OPTIMIZED, which the code of a module or a class body lacks.
_OWN_FRAMES = ("<frozen importlib", __file__.removesuffix("deferring.py"))


def _is_guarded(frame: FrameType) -> bool:
    """Whether the running instruction is in a `try`, or in a `with` block that may be a `suppress`."""
    import dis

    code: Any = dis.Bytecode(frame.f_code)
    names, offset = {step.offset: step.opname for step in code}, frame.f_lasti
    while handlers := [entry.target for entry in code.exception_entries if entry.start <= offset < entry.end]:
        offset = handlers[0]
        is_with = names.get(offset + 2) == "WITH_EXCEPT_START"
        if names[offset] == "PUSH_EXC_INFO" and (not is_with or "suppress" in frame.f_code.co_names):
            return True
    return False


def _fatal_step() -> tuple[str, str]:
    """The instruction that is running and its name, if its failure would stop the import of a library."""
    import dis

    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_OWN_FRAMES):
        frame = frame.f_back
    is_importing = frame and getattr(frame.f_globals.get("__spec__"), "_initializing", False)
    if not is_importing or frame.f_code.co_flags & _IS_FUNCTION:
        return "", ""
    outer = frame
    while outer:  # A function's `try` is more often a test runner's than the library's.
        if not outer.f_code.co_flags & _IS_FUNCTION and _is_guarded(outer):
            return "", ""
        outer = outer.f_back
    step = next(each for each in reversed(list(dis.get_instructions(frame.f_code))) if each.offset <= frame.f_lasti)
    return step.opname, str(step.argval)


def is_deferred(path: str, name: str) -> bool:
    """Whether a library may import `jax.path.name`, if jiffy lacks it."""
    is_internal = path.partition(".")[0] in _INTERNAL and not name.startswith("__")
    return is_internal or name in paths.MISSING_NAMES.get(path, "").split()


def is_needed(module: str) -> bool:
    """Whether a library's import stands or falls with that of this module."""
    operation, wanted = _fatal_step()
    return operation == "IMPORT_NAME" and f"{wanted}.".startswith(f"{module}.")


def extend(alias: str, module: ModuleType) -> None:
    path, before = alias.partition(".")[2], vars(module).get("__getattr__")
    lacks_names = path.partition(".")[0] in _INTERNAL or path in paths.MISSING_NAMES
    if not lacks_names or getattr(before, "__module__", None) == __name__:
        return

    def find(name: str) -> Any:
        try:
            if before is None:
                raise AttributeError(f"module {alias!r} has no attribute {name!r}", name=name)
            return before(name)
        except AttributeError:
            if is_deferred(path, name) and _fatal_step() in [(step, name) for step in _READS]:
                return unsupported.anything(f"{alias}.{name}")
            raise

    vars(module)["__getattr__"] = find
