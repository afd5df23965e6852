"""Object code on disk, by content. Whatever goes wrong with it costs only time."""

import hashlib
import importlib
import os
import stat
import threading
from contextlib import suppress

from jiffy._engine.base import settings

MOST_BYTES = 256 << 20
_TRIM_ONE_IN = 64  # Listing the folder takes longer than a small compilation, so only some writes do it.
_SUFFIX = ".object"


def folder() -> str:
    return os.path.expanduser(settings.cache_dir or importlib.import_module("platformdirs").user_cache_dir("jiffy"))


def _is_private(status: os.stat_result) -> bool:
    """The files are machine code that will be run, so nobody else may have been able to write them."""
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)  # Opening a pipe would otherwise wait for ever.


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    if settings.disk_cache:
        with suppress(OSError), open(os.path.join(folder(), key + _SUFFIX), "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MOST_BYTES:
                checksum, code = file.read(32), file.read()
                return code if checksum == _checksum(key, code) else None
    return None


def save(key: str, code: bytes) -> None:
    if not settings.disk_cache:
        return
    path = os.path.join(folder(), key + _SUFFIX)
    unfinished = f"{path}.{os.getpid()}-{threading.get_ident()}{_SUFFIX}"
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(unfinished, "xb", opener=_open) as file:
            file.write(_checksum(key, code) + code)
        os.replace(unfinished, path)
        if int(key[:4], 16) % _TRIM_ONE_IN == 0 or len(code) * _TRIM_ONE_IN > MOST_BYTES // 16:
            trim(MOST_BYTES)
    except OSError:
        with suppress(OSError):
            os.remove(unfinished)


def clear() -> None:
    """Delete every entry. Unlike the rest of this module, it raises if it cannot."""
    for _, path in _entries():
        with suppress(FileNotFoundError):
            os.remove(path)


def _entries() -> list[tuple[os.stat_result, str]]:
    """Newest first. Other processes may be deleting them meanwhile."""
    entries = []
    with suppress(FileNotFoundError), os.scandir(folder()) as listing:
        for entry in listing:
            with suppress(FileNotFoundError):
                if entry.name.endswith(_SUFFIX) and entry.is_file():
                    entries.append((entry.stat(), entry.path))
    return sorted(entries, key=lambda entry: -entry[0].st_mtime)


def trim(most_bytes: int) -> int:
    """Delete the oldest entries until the rest fit. Returns the bytes that remain."""
    total = 0
    with suppress(OSError):
        for status, path in _entries():
            if most_bytes and total + status.st_size <= most_bytes:
                total += status.st_size
            else:
                with suppress(OSError):
                    os.remove(path)
    return total
