"""Compiled code on disk, by content. Whatever goes wrong with it costs only time.

An entry may answer to several keys, each of which is a hard link to it. A file has a checksum, a line of its keys, and
then the contents.
"""

import hashlib
import importlib
import os
import stat
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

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


class Entry(NamedTuple):
    keys: list[str]
    contents: bytes


def load(key: str) -> Entry | None:
    if settings.disk_cache:
        with suppress(OSError), open(os.path.join(folder(), key + _SUFFIX), "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MOST_BYTES:
                checksum, keys, contents = file.read(32), file.readline(), file.read()
                if checksum == hashlib.sha256(keys + contents).digest() and key.encode() in keys.split():
                    return Entry(keys.decode().split(), contents)
    return None


def save(keys: Sequence[str], contents: bytes) -> None:
    if not settings.disk_cache:
        return
    first, *others = (os.path.join(folder(), key + _SUFFIX) for key in keys)
    unfinished = f"{first}.{os.getpid()}-{threading.get_ident()}{_SUFFIX}"
    checked = " ".join(keys).encode() + b"\n" + contents
    checksum = hashlib.sha256(checked).digest()
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(unfinished, "xb", opener=_open) as file:
            file.write(checksum + checked)
        os.replace(unfinished, first)
        for other in others:
            os.link(first, unfinished)
            os.replace(unfinished, other)
    except OSError:
        with suppress(OSError):
            os.remove(unfinished)
    if checksum[0] % _TRIM_ONE_IN == 0 or len(keys) * len(contents) * _TRIM_ONE_IN > MOST_BYTES // 4:
        trim(MOST_BYTES)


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
