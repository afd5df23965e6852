"""Run the tests on other Pythons and other platforms, from Linux on x86-64. See docs/platforms.md.

It needs micromamba, and for the platforms so named, `wine` and `qemu-aarch64-static`.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], "pytest", "matplotlib"]
TESTS = [
    "test_tutorial.py",
    "test_beyond_jax.py",
    "engine/runtime/test_checks.py",
    "engine/backends/test_timeline.py",
    "engine/runtime/test_faults.py",
    "engine/llvm/test_disk_cache.py",
]
FOREIGN_PYTHON = "3.12"

Python = tuple[list[str], dict[str, str]]  # A command, and the variables that it needs.


def _create(prefix: Path, version: str, system: str, wheels: list[str], site: str, *more: str) -> None:
    """A conda-forge Python with jiffy's dependencies, unless an earlier run made it."""
    ready = prefix / "ready"
    if ready.exists():
        return
    create = ["micromamba", "create", "-q", "-y", "-p", str(prefix), "--platform", system, "-c", "conda-forge"]
    subprocess.run([*create, f"python={version}", *more], check=True)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    destination = ["--target", str(prefix / site), "--python-version", version, *(f"--platform={w}" for w in wheels)]
    # pip judges markers by the platform that it runs on, so it would leave out what pytest needs on Windows.
    subprocess.run([*install, *destination, *PACKAGES, "colorama"], check=True)
    ready.touch()


def linux(version: str, prefix: Path) -> Python:
    _create(prefix, version, "linux-64", [], f"lib/python{version}/site-packages")
    return [str(prefix / "bin" / "python")], {}


def wine(prefix: Path) -> Python:
    _create(prefix, FOREIGN_PYTHON, "win-64", ["win_amd64"], "Lib/site-packages")
    # Wine 8 lacks a call that the `platform` module makes through _wmi, and parts of the C library.
    (prefix / "Lib/site-packages/sitecustomize.py").write_text('import sys\nsys.modules["_wmi"] = None\n')
    variables = {
        "WINEPREFIX": str(prefix / "windows"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "WINEPATH": f"Z:{prefix / 'Library' / 'bin'}",
    }
    subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | variables, check=True)
    return ["wine", str(prefix / "python.exe")], variables | {"PYTHONPATH": f"Z:{ROOT / 'src'}"}


def qemu(prefix: Path) -> Python:
    wheels = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 29)] + ["manylinux2014_aarch64"]
    site = f"lib/python{FOREIGN_PYTHON}/site-packages"
    _create(prefix, FOREIGN_PYTHON, "linux-aarch64", wheels, site, "sysroot_linux-aarch64=2.28")
    # The kernel cannot start an Arm program by itself, so `sys.executable` has to be a script that can.
    script, system = prefix / "bin" / "emulated-python", prefix / "aarch64-conda-linux-gnu" / "sysroot"
    command = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", system, "-0", script, prefix / "bin" / "python"]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return [str(script)], {"LD_LIBRARY_PATH": str(prefix / "lib")}


PYTHONS: dict[str, Callable[[Path], Python]] = {
    **{f"python{version}": partial(linux, version) for version in ("3.11", "3.12", "3.13")},
    "wine": wine,
    "qemu": qemu,
}


def _succeeds(command: list[str], environment: dict[str, str]) -> bool:
    # All three streams are pipes, since Python under Wine cannot start with a file or /dev/null as one.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, cwd=ROOT / "tests" / "dropin", errors="replace", **pipes) as child:
        for line in child.stdout:
            print(line, end="", flush=True)
    return child.returncode == 0


def passes(platform: str, folder: Path, pytest_arguments: list[str]) -> bool:
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Under emulation, parsing SciPy in each process takes minutes.
    if platform == "cross":
        command = [sys.executable, "-m", "jiffy", "run", str(ROOT / "tools" / "cross_compile.py")]
        return subprocess.call(command, env=environment) == 0
    python, variables = PYTHONS[platform](folder / platform)
    pytest = ["-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider", *TESTS, *pytest_arguments]
    commands = [[*python, "-m", "jiffy", *arguments] for arguments in (["info"], ["run", *pytest])]
    return all(_succeeds(command, environment | variables) for command in commands)


def main() -> None:
    everything = [*PYTHONS, "cross"]
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--on", action="append", choices=everything, help="one platform; the default is all of them")
    parser.add_argument("--folder", type=Path, help="keep the Pythons here, to use them again")
    options, pytest_arguments = parser.parse_known_args()
    results = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        for platform in options.on or everything:
            print(f"== {platform}", flush=True)
            try:
                passed = passes(platform, (options.folder or Path(temporary)).resolve(), pytest_arguments)
                results[platform] = "passed" if passed else "FAILED"
            except (OSError, subprocess.CalledProcessError) as error:
                results[platform] = f"NOT RUN: {error}"
    for platform, result in results.items():
        print(f"{platform}: {result}")
    sys.exit(any(result != "passed" for result in results.values()))


if __name__ == "__main__":
    main()
