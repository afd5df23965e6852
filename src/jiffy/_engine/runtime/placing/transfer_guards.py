"""`transfer_guard`: logging or refusing the transfers that a user's call makes.

The library's own constants are not transfers, though an eager function makes them as it makes any array. So an array
counts as arriving from the host only if it equals host data among the arguments of the user's call.
"""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from jiffy._engine.base import here
from jiffy._engine.base.config import Option, transfer_guard_host_to_device
from jiffy._engine.base.dtypes import PYTHON_SCALARS, kind
from jiffy._engine.base.errors import JaxRuntimeError
from jiffy._engine.base.source import PACKAGE_FOLDER
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core import ConcreteArray
from jiffy._engine.trees.flattening import tree_leaves

# Calls that ask for a transfer in so many words.
_EXPLICIT = ("device_put", "device_get", "make_array_from_", "from_dlpack", "_restore_array", "reshard", "to_device")
_CONVERSIONS = ("array", "asarray")  # These make nothing but their argument, which may be nested lists.
# Parameters in which a Python number is data, and not an axis, a size or an option.
_OPERANDS = frozenset("x y x1 x2 a b other operand object values".split())
_NOTED = "arrays from the host"  # A key among the locals of the user's call, so that the note ends with the call.
_VARIADIC_FLAGS = 0x4, 0x8  # Of a code object that takes `*args`, and `**kwargs`.


def _users_call() -> FrameType:
    """The frame of the function that the user called."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    return frame


def _is_explicit() -> bool:
    return _users_call().f_code.co_name.startswith(_EXPLICIT)


def _arguments(frame: FrameType) -> list[tuple[str, Any]]:
    """The leaves of a call's arguments, each with the name of its parameter."""
    code, variables = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + sum(bool(code.co_flags & flag) for flag in _VARIADIC_FLAGS)
    return [(name, leaf) for name in code.co_varnames[:count] for leaf in tree_leaves(variables.get(name))]


def is_argument(array: Any) -> bool:
    """Whether the user passed this very array."""
    return any(leaf is array for _, leaf in _arguments(_users_call()))


def _is_host_data(leaf: Any, parameter: str, function: str) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return parameter != "indices"  # Functions replace that argument with its contents.
    if parameter in ("args", "kwargs"):  # Unless a jitted function or a ufunc gets it, an integer may be an axis.
        return type(leaf) in (PYTHON_SCALARS if function == "__call__" else (float, complex))
    is_setting = (function, parameter) == ("squareplus", "b")  # The only such name that has a number as its default.
    return parameter in _OPERANDS and type(leaf) in PYTHON_SCALARS and not is_setting


def _is_callers_data(array: ConcreteArray) -> bool:
    call = _users_call()
    data = [leaf for name, leaf in _arguments(call) if _is_host_data(leaf, name, call.f_code.co_name)]
    if not data or is_argument(array):
        return False
    return call.f_code.co_name in _CONVERSIONS or any(_equals(leaf, array) for leaf in data)


def _equals(data: Any, array: ConcreteArray) -> bool:
    data = np.asarray(data)
    if data.shape != array.shape or kind(data.dtype) in "?0" or (kind(data.dtype) == "c") > (kind(array.dtype) == "c"):
        return False
    return quiet().run(data.astype, array.aval.storage).tobytes() == array._value.tobytes()


def report(direction: Option, array: Any) -> None:
    """Log or refuse a transfer, as the guard for its direction says."""
    action, _, explicit_too = (direction.value or "allow").partition("_")
    if action == "allow" or (_is_explicit() and not explicit_too):
        return
    way = direction.name.removeprefix("jax_transfer_guard_").replace("_", "-")
    what = f"{way} transfer of a {array.aval.str_short()}"
    if action == "log":
        print(f"{here()}: {what}.", file=sys.stderr)
        return
    advice = "" if explicit_too else " Make it explicit, with jax.device_put or jax.device_get."
    raise JaxRuntimeError(f"{here()}: Disallowed {what}, as {direction.name} is {direction.value!r}.{advice}")


def note_new(array: ConcreteArray) -> None:
    """It has just been copied from the host. Tracing copies too, so it counts only if the call goes on to compute."""
    if transfer_guard_host_to_device.value not in (None, "allow") and _is_callers_data(array):
        if _is_explicit():
            report(transfer_guard_host_to_device, array)
        else:
            _users_call().f_locals.setdefault(_NOTED, []).append(array)


def check_arrivals(operands: Sequence[Any]) -> None:
    """The user's call is about to compute with these, or to hand them back."""
    if transfer_guard_host_to_device.value in (None, "allow"):
        return
    noted = _users_call().f_locals.get(_NOTED)
    if noted is None:  # Python numbers come from a cache, so they may not have been noted.
        noted = [x for x in operands if type(x) is ConcreteArray and not x.ndim and _is_callers_data(x)]
    while noted:
        report(transfer_guard_host_to_device, noted.pop(0))
