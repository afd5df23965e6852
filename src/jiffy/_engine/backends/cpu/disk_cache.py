"""Object code on disk, by content. Whatever goes wrong with it costs only time."""

from __future__ import annotations

import hashlib
import importlib
import os
import threading
from contextlib import suppress

from jiffy._engine.core.config import settings

MOST_BYTES = 256 << 20
_TRIM_ONE_IN = 64  # Listing the folder takes longer than a small compilation, so only some writes do it.
_SUFFIX = ".object"


def folder() -> str:
    return os.fspath(settings.cache_dir or importlib.import_module("platformdirs").user_cache_dir("jiffy"))


def _is_private(status: os.stat_result) -> bool:
    """The files are machine code that will be run, so nobody else may have been able to write them."""
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    if settings.disk_cache:
        with suppress(OSError), open(os.path.join(folder(), key + _SUFFIX), "rb") as file:
            checksum, code = file.read(32), file.read()
            if _is_private(os.fstat(file.fileno())) and checksum == _checksum(key, code):
                return code
    return None


def save(key: str, code: bytes) -> None:
    if not settings.disk_cache:
        return
    path = os.path.join(folder(), key + _SUFFIX)
    unfinished = f"{path}.{os.getpid()}-{threading.get_ident()}{_SUFFIX}"
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(key, code) + code)
        os.replace(unfinished, path)
        if int(key[:4], 16) % _TRIM_ONE_IN == 0 or len(code) * _TRIM_ONE_IN > MOST_BYTES // 16:
            trim(MOST_BYTES)
    except OSError:
        with suppress(OSError):
            os.remove(unfinished)


def trim(most_bytes: int) -> int:
    """Delete the oldest entries until the rest fit. Returns the bytes that remain."""
    total = 0
    with suppress(OSError), os.scandir(folder()) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if most_bytes and total + status.st_size <= most_bytes:
                total += status.st_size
            else:
                os.remove(path)
    return total
