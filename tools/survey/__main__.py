"""Runs packages that depend on JAX, unchanged, on JAX and on jiffy's shim. It needs uv and NumPy.

    python tools/survey FOLDER jobs [NAME...]          import each package, run its job and compare the numbers
    python tools/survey FOLDER imports [NAME...]       only import
    python tools/survey FOLDER tests [NAME...]         run the packages' tests; with --jax, on JAX itself
    python tools/survey FOLDER check [NAME...]         list the names that the packages use and jiffy lacks
    python tools/survey FOLDER python NAME ARGS...     Python with one package; --jax goes before NAME

FOLDER keeps the environments and JAX's answers between runs. A NAME is a package or a field of packages.toml.
A job is a file in jobs/: child.py says what it defines, and comparing.py when two results agree.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import reporting
from environments import InstallError, Side, install_package, jax_side, jiffy_side
from packages import CLONE, Package, read_packages
from running import run, run_or_recall

TESTS = [CLONE / "tests/libraries", CLONE / "tests/dropin/compat/test_wider_libraries.py"]


def survey_one(package: Package, jax: Side, jiffy: Side, options: argparse.Namespace) -> reporting.Row:
    try:
        install_package(options.folder, package)
    except InstallError as error:
        return reporting.Row(package.name, package.field, package.version, unusable=f"does not install: {error}")
    job = options.command == "jobs"
    theirs = run_or_recall(jax, package, job=job)
    if options.time and package.job:
        # A run of its own, since the first ever also pays for the package's bytecode, which jiffy's side would reuse.
        theirs = run(jax, package, job=True, timed=True)
    ours = run(jiffy, package, job=job, timed=options.time)
    if options.verbose:
        print(theirs.output, ours.output, sep="", end="")
    return reporting.judge(package, theirs, ours)


def survey(packages: list[Package], options: argparse.Namespace) -> int:
    jax, jiffy, rows = jax_side(options.folder), jiffy_side(options.folder), []
    for package in packages:
        rows.append(survey_one(package, jax, jiffy, options))
        print(reporting.line(rows[-1]), flush=True)
    print(reporting.summary(rows))
    if options.markdown:
        options.markdown.write_text(reporting.markdown(rows))
    if options.json:
        options.json.write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
    return any(row.failed for row in rows)


def in_each(packages: list[Package], options: argparse.Namespace, arguments: Callable[[Package], list]) -> int:
    """Run Python in each package's environment."""
    side, failed = (jax_side if options.jax else jiffy_side)(options.folder), []
    for package in packages:
        print(f"== {package.name} {package.version} on {side.name}", file=sys.stderr)
        install_package(options.folder, package)
        if subprocess.call([side.python, *arguments(package)], env=side.variables(package)):
            failed.append(package.name)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


def tests(packages: list[Package], options: argparse.Namespace) -> int:
    # On JAX nothing is expected to fail, and tests/dropin's check that `jax` is jiffy must not run.
    pytest = ["-m", "pytest", "-q", "--tb=short", *TESTS, *(["--runxfail", "--noconftest"] if options.jax else [])]
    return in_each([each for each in packages if each.tests], options, lambda package: [*pytest, "-k", package.tests])


def check(packages: list[Package], options: argparse.Namespace) -> int:
    code = "import sys; from jiffy.compat.checking import check; sys.exit(check(sys.argv[1:]))"
    return in_each(packages, options, lambda package: ["-P", "-c", code, package.name])


def python(packages: list[Package], options: argparse.Namespace) -> int:
    return in_each(packages, options, lambda package: options.arguments)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("survey", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    commands = parser.add_subparsers(dest="command", required=True)
    for name, action in {"jobs": survey, "imports": survey, "tests": tests, "check": check, "python": python}.items():
        command = commands.add_parser(name)
        command.set_defaults(action=action, time=False, jax=False)
        command.add_argument("names", nargs=1 if action is python else "*")
        if action is survey:
            command.add_argument("-v", "--verbose", action="store_true", help="show each side's output and tracebacks")
            command.add_argument("--markdown", type=Path, metavar="FILE", help="write the table")
            command.add_argument("--json", type=Path, metavar="FILE", help="write the rows, with their seconds")
        if action in (tests, python):
            command.add_argument("--jax", action="store_true", help="on JAX itself")
    commands.choices["jobs"].add_argument("--time", action="store_true", help="also give JAX's times over jiffy's")
    commands.choices["python"].add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    packages = read_packages()
    if unknown := set(options.names) - {name for package in packages for name in (package.name, package.field)}:
        parser.error(f"packages.toml has no {', '.join(sorted(unknown))}")
    chosen = [package for package in packages if not options.names or {package.name, package.field} & {*options.names}]
    return options.action(chosen, options)


sys.exit(main())
