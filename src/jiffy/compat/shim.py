"""Small `jax` and `jaxlib` distributions, so that installers fetch no JAX and `import jax` is jiffy in any process."""

from __future__ import annotations

import base64
import hashlib
import importlib.metadata
import shutil
import sysconfig
from pathlib import Path

from jiffy._engine.base.source import PACKAGE_FOLDER
from jiffy.compat import version
from jiffy.compat.hook import STANDIN_FOLDER

VERSION = f"{version.__version__}+jiffy"
_NAMES = ("jax", "jaxlib")


def _site_packages() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _info_folder(name: str) -> str:
    return f"{name}-{VERSION}.dist-info"


def _ours(name: str) -> list[Path]:
    """The metadata folders of shims, whichever jiffy wrote them."""
    return list(_site_packages().glob(f"{name}-*+jiffy.dist-info"))


def _real_jax() -> list[str]:
    return [
        f"{name} {found.version}"
        for name in _NAMES
        for found in importlib.metadata.distributions(name=name)
        if not found.version.endswith("+jiffy")
    ]


def _record_line(path: str, text: str) -> str:
    data = text.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}\n"


def _stubs() -> dict[str, str]:
    """What shows editors and type checkers that each `jax.x` is `jiffy.x`. They do not run the import hook."""
    root = Path(PACKAGE_FOLDER)
    modules = {path.relative_to(root).with_suffix("") for path in root.rglob("*") if path.suffix in (".py", ".pyi")}
    stubs = {"jax/py.typed": ""}
    for module in sorted(modules):
        parts = module.parent.parts if module.name == "__init__" else module.parts
        if not any(part.startswith("_") or part in ("cli", "compat") for part in parts):
            stubs[f"jax/{module.as_posix()}.pyi"] = f"from {'.'.join(['jiffy', *parts])} import *\n"
    stubs["jax/__init__.pyi"] += "\n__version__: str\n"
    return stubs


def _files(name: str) -> dict[str, str]:
    info = _info_folder(name)
    files = {
        f"{info}/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\n"
            "Summary: Stands in for this package on behalf of jiffy. Undo with `jiffy shim remove`.\n"
            "Provides-Extra: cpu\n"
        ),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: jiffy\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/INSTALLER": "jiffy\n",
    }
    if name == "jax":
        files["jax/__init__.py"] = Path(STANDIN_FOLDER, "jax", "__init__.py").read_text()
        files.update(_stubs())
    else:
        files["jaxlib/__init__.py"] = (
            "import jax\nfrom jaxlib.version import __version__\n"  # jax brings what pickles need.
        )
        files["jaxlib/version.py"] = "from jiffy.compat.version import __version__, __version_info__\n"
    files[f"{info}/RECORD"] = "".join(map(_record_line, files, files.values())) + f"{info}/RECORD,,\n"
    return files


def is_installed() -> bool:
    return any(map(_ours, _NAMES))


def install() -> Path:
    """Write both distributions into this environment, and return where."""
    folder = _site_packages()
    if real := _real_jax():
        raise RuntimeError(
            f"JAX itself is installed here ({', '.join(real)}). Run `pip uninstall jax jaxlib` first, "
            "or keep it and start your programs with `jiffy run`."
        )
    for name in _NAMES:
        if (folder / name).exists() and not _ours(name):
            raise RuntimeError(f"{folder / name} exists and is not jiffy's. Move it away first.")
    remove()
    for name in _NAMES:
        for path, text in _files(name).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text.encode())
    return folder


def remove() -> bool:
    """Delete what `install` wrote, and say whether there was any."""
    installed = is_installed()
    for name in _NAMES:
        for info in _ours(name):
            package = _site_packages() / name
            # An installer that wrote the real package over the shim's now owns that folder.
            overwritten = any(not other.match("*+jiffy.dist-info") for other in info.parent.glob(f"{name}-*.dist-info"))
            if package.exists() and not overwritten:
                shutil.rmtree(package)
            shutil.rmtree(info)
    return installed
