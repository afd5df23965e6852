"""The bytes of a file: a header, a description in JSON, and the contents of arrays.

The header has the magic number, the format's version, the lengths of the other two parts, and their SHA-256.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import here

MAGIC = b"\x89JIFFY\r\n"
VERSION = 1  # It goes up when files can hold something that an earlier release could not read.
minimum_supported_calling_convention_version, maximum_supported_calling_convention_version = 1, VERSION
LONGEST_DESCRIPTION = 2**27  # About a million operations.
_HEADER = struct.Struct("<8sIQQ32s")
_MLIR_MAGIC = b"ML\xefR"


class Refusal(ValueError):
    """A file is not loaded, and the message says why."""


def damaged(problem: str) -> Refusal:
    return Refusal(f"{here()}: this exported function is damaged: {problem.rstrip('.')}.")


def check_length(what: str, count: int, most: int) -> None:
    if count > most:
        raise Refusal(
            f"{here()}: this exported function is too large: it has {count:,} {what}, and the limit is {most:,}."
        )


def pack(description: Any, contents: Sequence[Any]) -> bytearray:
    text = json.dumps(description, separators=(",", ":")).encode()
    check_length("bytes of description", len(text), LONGEST_DESCRIPTION)
    blob = bytearray().join([bytes(_HEADER.size), text, *contents])
    digest = hashlib.sha256(memoryview(blob)[_HEADER.size :]).digest()
    _HEADER.pack_into(blob, 0, MAGIC, VERSION, len(text), len(blob) - _HEADER.size - len(text), digest)
    return blob


def unpack(blob: Any) -> tuple[Any, memoryview]:
    if not isinstance(blob, (bytes, bytearray)):
        blob = bytes(memoryview(blob))
    if not blob or not MAGIC.startswith(blob[: len(MAGIC)]):
        if _MLIR_MAGIC in blob:
            raise Refusal(
                f"{here()}: this function was exported by JAX, as StableHLO, which jiffy does not read. "
                "Export it again under jiffy."
            )
        raise Refusal(f"{here()}: these bytes are not an exported function: they lack its magic number.")
    if len(blob) < _HEADER.size:
        raise damaged("it is cut short in its header")
    _, version, described, stored, digest = _HEADER.unpack_from(blob)
    if not 1 <= version <= VERSION:
        raise Refusal(
            f"{here()}: this exported function is in format {version}, and this release reads up to {VERSION}. "
            "It is from a newer jiffy, or else damaged."
        )
    check_length("bytes of description", described, LONGEST_DESCRIPTION)
    body = memoryview(blob)[_HEADER.size :]
    if len(body) != described + stored:
        raise damaged(f"it should have {described + stored:,} bytes after its header, but has {len(body):,}")
    if hashlib.sha256(body).digest() != digest:
        raise damaged("its checksum is wrong")
    return json.loads(str(body[:described], "utf-8")), body[described:]
