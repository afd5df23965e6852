"""The `jiffy` command."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from typing import NoReturn

from jiffy._engine.llvm import disk_cache
from jiffy._version import __version__
from jiffy.compat import shim
from jiffy.compat.environment import print_environment_info
from jiffy.compat.hook import STANDIN_FOLDER


def run_python(arguments: list[str]) -> NoReturn:
    """Become `python ARGUMENTS`, with our `jax` ahead of any installed one, for its child processes too.

    It takes a new interpreter, because scripts set variables such as JAX_ENABLE_X64 just before they import jax,
    and this one has read them already.
    """
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([STANDIN_FOLDER, *inherited]))
    command = [sys.executable, *arguments]
    if os.name == "nt":  # There, exec starts a second process and the first one's exit status is lost.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jiffy", description="An independent implementation of JAX.")
    parser.add_argument("--version", action="version", version=f"jiffy {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="run Python with jiffy as jax: SCRIPT [ARGS], -m MODULE [ARGS] or -c CODE")
    commands.add_parser("info", help="print versions, CPU features, threads, devices and the cache")
    cache_command = commands.add_parser("cache", help="delete the compiled code that is kept on disk")
    cache_command.add_argument("action", choices=["clear"])
    shim_command = commands.add_parser("shim", help="make `import jax` give jiffy throughout this environment")
    shim_command.add_argument("action", choices=["install", "remove"])
    return parser


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:  # What follows is Python's to parse.
        run_python(arguments[1:])
    options = _parser().parse_args(arguments)
    try:
        if options.command == "info":
            print_environment_info()
        elif options.command == "cache":
            disk_cache.clear()
            print(f"Cleared {disk_cache.folder()}.")
        elif options.action == "install":
            print(f"Installed jax and jaxlib {shim.VERSION} in {shim.install()}. `import jax` now gives jiffy.")
        else:
            print("Removed the shim." if shim.remove() else "The shim is not installed.")
    except (RuntimeError, OSError) as error:
        sys.exit(f"jiffy: {error}")
