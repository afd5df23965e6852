"""The folders in which each package runs, once on JAX and once on jiffy.

    common/           NumPy, SciPy and jiffy's other requirements
    packages/NAME/    one package and the rest of what it requires, less jax and jaxlib
    jax/              a virtual environment that holds only jax and jaxlib
    jiffy-HASH/       one for each clone, that holds only that clone, as an editable install, and its shim

A side is one of the virtual environments, with a package's folder and the common one on its path. So both sides run
the very same files of the package, and jiffy's has no JAX to fall back on.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from packages import CLONE, Package

JAX_PINS = ["jax==0.10.2", "jaxlib==0.10.2"]
_STAMP = "installed.txt"


class InstallError(Exception):
    pass


def _uv(*arguments: str | Path, lines: list[str] | None = None) -> str:
    command = ["uv", "--quiet", "--no-config", *arguments]
    done = subprocess.run(command, input="\n".join(lines or []), capture_output=True, text=True)
    if done.returncode:
        raise InstallError(" ".join(done.stderr.split()))
    return done.stdout


def _resolve(requirements: list[str]) -> list[str]:
    """Every release that the requirements lead to beside JAX, less JAX itself."""
    options = ["--no-header", "--no-annotate", "--python", sys.executable]
    pins = _uv("pip", "compile", "-", *options, lines=[*requirements, *JAX_PINS]).split()
    return [pin for pin in pins if pin not in JAX_PINS]


def _install(folder: Path, pins: list[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    _uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", folder, "-r", "-", lines=pins)


def _virtual_environment(folder: Path, *requirements: str | Path) -> Path:
    python = folder / "bin" / "python"
    if not (folder / _STAMP).exists():
        _uv("venv", "--clear", "--python", sys.executable, folder)
        _uv("pip", "install", "--no-deps", "--python", python, *requirements)
        (folder / _STAMP).touch()
    return python


@dataclass(frozen=True)
class Side:
    name: str
    python: Path
    root: Path

    def variables(self, package: Package) -> dict[str, str]:
        path = [package_folder(self.root, package), self.root / "common"]
        return {**os.environ, **package.variables, "PYTHONPATH": os.pathsep.join(map(str, path))}


def package_folder(root: Path, package: Package) -> Path:
    return root / "packages" / package.name


def _common_pins(root: Path) -> list[str]:
    stamp = root / "common" / _STAMP
    if not stamp.exists():
        project = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]
        pins = _resolve([*project["dependencies"], "pytest"])
        _install(stamp.parent, pins)
        stamp.write_text("\n".join(pins))
    return stamp.read_text().split()


def install_package(root: Path, package: Package) -> None:
    stamp = package_folder(root, package) / _STAMP
    if not stamp.exists() or stamp.read_text().split() != package.pins:
        common = _common_pins(root)
        _install(stamp.parent, [pin for pin in _resolve(package.pins) if pin not in common])
        stamp.write_text("\n".join(package.pins))


def jax_side(root: Path) -> Side:
    return Side("jax", _virtual_environment(root / "jax", *JAX_PINS), root)


def jiffy_side(root: Path) -> Side:
    """This clone, with its shim written afresh."""
    _common_pins(root)
    folder = root / f"jiffy-{hashlib.sha256(bytes(CLONE)).hexdigest()[:8]}"
    python = _virtual_environment(folder, "--editable", CLONE)
    variables = {**os.environ, "PYTHONPATH": str(root / "common")}
    subprocess.run([python, "-m", "jiffy", "shim", "install"], env=variables, check=True, stdout=subprocess.DEVNULL)
    return Side("jiffy", python, root)
