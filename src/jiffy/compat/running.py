"""`jiffy run`: Python, or any other command, with jiffy as `jax`."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

from jiffy.compat.installing import stand_in_for_children


def _is_for_python(target: str) -> bool:
    """Whether this is an option or a script. What can run by itself, as `./train.sh` can, is left to do so."""
    path = Path(target)
    runs_itself = path.name != target and not path.suffix.startswith(".py") and shutil.which(target)
    return target.startswith("-") or (path / "__main__.py").is_file() or (path.is_file() and not runs_itself)


def _refuse_isolation(arguments: list[str]) -> None:
    """Python would not read PYTHONPATH, and the program would get JAX itself without a word."""
    remaining = iter(arguments)
    for argument in remaining:
        # Switches can be joined, and the last may take a value, as in `-IWerror`.
        option = re.fullmatch(r"-(?=\w)([^cmWX]*)([cmWX]?)(.*)", argument, re.DOTALL)
        if option is None:
            return
        switches, with_value, value = option.groups()
        if {"E", "I"} & set(switches):
            raise RuntimeError(
                "with -E or -I, Python ignores PYTHONPATH, by which `jiffy run` works. "
                "Call `jiffy.install()` in the program, or use `jiffy shim install`."
            )
        if with_value in ("c", "m"):
            return
        if with_value and not value:
            next(remaining, None)


def _command(arguments: list[str]) -> list[str]:
    if not arguments or _is_for_python(arguments[0]):
        _refuse_isolation(arguments)
        return [sys.executable, *arguments]
    # As if this environment were activated: the commands of another would not have jiffy.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(arguments[0])
    if program is None:
        raise RuntimeError(f"there is no script or command called {arguments[0]!r}.")
    if re.fullmatch(r"python[\d.]*", Path(program).stem):
        _refuse_isolation(arguments[1:])
    return [program, *arguments[1:]]


def run(arguments: list[str]) -> NoReturn:
    """Become `python ARGUMENTS`, or the command that they name.

    It takes a new interpreter, because scripts set variables such as JAX_ENABLE_X64 just before they import jax,
    and this one has read them already.
    """
    command = _command(arguments[1:] if arguments[:1] == ["--"] else arguments)
    stand_in_for_children()
    if os.name == "nt":  # There, exec starts a second process and the first one's exit status is lost.
        sys.exit(subprocess.call(command))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which a shell's pipelines would inherit.
    os.execv(command[0], command)
