"""Small `jax` and `jaxlib` distributions, so that installers fetch no JAX and `import jax` is jiffy in any process.

Their version is JAX's own, with no mark of jiffy, so that what `pip freeze` prints can be installed. They are known by
their INSTALLER file.
"""

from __future__ import annotations

import base64
import hashlib
import importlib.metadata
import shutil
import sysconfig
from pathlib import Path

from jiffy.compat import shim_stubs, version
from jiffy.compat.hook import STANDIN_FOLDER

_NAMES = ("jax", "jaxlib")
_INSTALLER = "jiffy\n"
_WATCH = "_jiffy_shim_watch"


def _site_packages() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _is_ours(distribution: importlib.metadata.Distribution) -> bool:
    return distribution.read_text("INSTALLER") == _INSTALLER


def _info_folders(name: str) -> list[Path]:
    return list(_site_packages().glob(f"{name}-*.dist-info"))


def _ours(name: str) -> list[Path]:
    """The metadata folders of shims, whichever jiffy wrote them."""
    return [folder for folder in _info_folders(name) if _is_ours(importlib.metadata.Distribution.at(folder))]


def _not_ours(*names: str) -> list[str]:
    return [
        f"{name} {found.version}"
        for name in names
        for found in importlib.metadata.distributions(name=name)
        if not _is_ours(found)
    ]


def _record_line(path: str, text: str) -> str:
    data = text.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}\n"


def _files(name: str) -> dict[str, str]:
    info = f"{name}-{version.__version__}.dist-info"
    files = {
        f"{info}/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version.__version__}\n"
            "Summary: Stands in for this package on behalf of jiffy. Undo with `jiffy shim remove`.\n"
            "Provides-Extra: cpu\n"
        ),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: jiffy\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/INSTALLER": _INSTALLER,
    }
    if name == "jax":
        files["jax/__init__.py"] = Path(STANDIN_FOLDER, "jax", "__init__.py").read_text()
        files.update(shim_stubs.for_jax())
    else:
        files["jaxlib/__init__.py"] = (
            "import jax\nfrom jaxlib.version import __version__\n"  # jax brings what pickles need.
        )
        files["jaxlib/version.py"] = "from jiffy.compat.version import __version__, __version_info__\n"
    files[f"{info}/RECORD"] = "".join(map(_record_line, files, files.values())) + f"{info}/RECORD,,\n"
    return files


def _watch_files() -> dict[str, str]:
    """No RECORD lists these, so an installer that replaces the shim leaves them."""
    return {
        f"{_WATCH}.py": Path(__file__).with_name("shim_watch.py").read_text(),
        f"{_WATCH}.pth": f"import {_WATCH}; {_WATCH}.watch()\n",
        f"{_WATCH}.start": f"{_WATCH}:watch\n",  # From Python 3.15, this takes the place of that line (PEP 829).
    }


def _watch_on_disk() -> list[Path]:
    return [*_site_packages().glob(f"{_WATCH}.*"), *_site_packages().glob(f"__pycache__/{_WATCH}.*")]


def state() -> str:
    """For `jiffy info`."""
    if _watch_on_disk() and (real := _not_ours("jax")):
        return f"replaced by JAX itself ({', '.join(real)})"
    return "installed" if _ours("jax") else "not installed"


def install() -> Path:
    """Write both distributions into this environment, and return where."""
    folder = _site_packages()
    if real := _not_ours(*_NAMES):
        raise RuntimeError(
            f"JAX itself is installed here ({', '.join(real)}). Run `pip uninstall jax jaxlib` first, "
            "or keep it and start your programs with `jiffy run`."
        )
    for name in _NAMES:
        if (folder / name).exists() and not _ours(name):
            raise RuntimeError(f"{folder / name} exists and is not jiffy's. Move it away first.")
    remove()
    for path, text in (_files("jax") | _files("jaxlib") | _watch_files()).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    return folder


def remove() -> bool:
    """Delete what is left of what `install` wrote, and say whether there was any."""
    watch, folders = _watch_on_disk(), []
    for name in _NAMES:
        ours, package = _ours(name), _site_packages() / name
        # An installer that wrote the real package over the shim's now owns that folder.
        if ours and ours == _info_folders(name) and package.exists():
            folders.append(package)
        folders += ours
    for file in watch:
        file.unlink()
    for folder in folders:
        shutil.rmtree(folder)
    return bool(watch or folders)
