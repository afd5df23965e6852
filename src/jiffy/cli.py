"""The `jiffy` command."""

from __future__ import annotations

import argparse
import sys

from jiffy._engine.llvm import disk_cache
from jiffy._version import __version__
from jiffy.compat import running, shim, version
from jiffy.compat.environment import print_environment_info

_RUN_USAGE = """\
jiffy run [PYTHON OPTIONS] SCRIPT [ARGS]
       jiffy run [PYTHON OPTIONS] -m MODULE [ARGS]
       jiffy run [PYTHON OPTIONS] -c CODE [ARGS]
       jiffy run COMMAND [ARGS]"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jiffy", description="An independent implementation of JAX.")
    parser.add_argument("--version", action="version", version=f"jiffy {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "run",
        help="run a script, a module or a command such as pytest, with jiffy as jax",
        usage=_RUN_USAGE,
        description="Run a program in which `import jax` gives jiffy, in child processes too, even if JAX is "
        "installed. A COMMAND, such as pytest or jupyter, is looked for in this environment and then on PATH. "
        "With no arguments, start Python's prompt.",
    )
    check_command = commands.add_parser("check", help="list the names of JAX that code uses and jiffy lacks")
    check_command.add_argument(
        "targets", nargs="+", metavar="PATH_OR_PACKAGE", help="a file, a folder or an installed package"
    )
    commands.add_parser("info", help="print versions, CPU features, threads, devices and the cache")
    cache_command = commands.add_parser("cache", help="delete the compiled code that is kept on disk")
    cache_command.add_argument("action", choices=["clear"])
    shim_command = commands.add_parser("shim", help="make `import jax` give jiffy throughout this environment")
    shim_command.add_argument("action", choices=["install", "remove"])
    return parser


def _carry_out(arguments: list[str]) -> None:
    if arguments[:1] == ["run"] and arguments[1:2] not in (["-h"], ["--help"]):  # The rest is the program's to parse.
        running.run(arguments[1:])
    options = _parser().parse_args(arguments)
    if options.command == "check":
        from jiffy.compat.checking import check  # Late, so that `jiffy run` does not wait for it.

        sys.exit(check(options.targets))
    elif options.command == "info":
        print_environment_info()
    elif options.command == "cache":
        disk_cache.clear()
        print(f"Cleared {disk_cache.folder()}.")
    elif options.action == "install":
        print(f"Installed jax and jaxlib {version.__version__} in {shim.install()}. `import jax` now gives jiffy.")
    else:
        print("Removed the shim." if shim.remove() else "The shim is not installed.")


def main() -> None:
    try:
        _carry_out(sys.argv[1:])
    except (RuntimeError, OSError) as error:
        sys.exit(f"jiffy: {error}")
