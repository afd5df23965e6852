"""The live arrays as a profile for pprof, whose format is a gzipped protocol buffer."""

import gzip
import os
from collections import Counter
from pathlib import Path

from jiffy._engine.runtime.placing.transfers import live_arrays


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(tag << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(tag << 3 | 2) + _varint(len(value)) + value
        for tag, value in fields
    )


def device_memory_profile(backend: str | None = None) -> bytes:
    """The count and the bytes of the live arrays. jiffy does not note where one was made, so its frame is its type."""
    groups = Counter(
        (x.aval.str_short(), " ".join(sorted(map(str, x.devices()))), x.nbytes) for x in live_arrays(backend)
    )
    strings = {"": 0}

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    def pair(key: str, value: str) -> bytes:
        return _message((1, text(key)), (2, text(value)))

    sample_type, sample, location, function, string = 1, 2, 4, 5, 6  # The fields of a Profile.
    fields = [(sample_type, pair("allocations", "count")), (sample_type, pair("space", "bytes"))]
    for number, ((name, devices, nbytes), count) in enumerate(groups.items(), 1):
        labels = (3, pair("kind", "buffer")), (3, pair("device", devices))
        fields += [
            (sample, _message((1, number), (2, count), (2, count * nbytes), *labels)),
            (location, _message((1, number), (4, _message((1, number))))),
            (function, _message((1, number), (2, text(name)))),
        ]
    return gzip.compress(_message(*fields, *[(string, value.encode()) for value in strings]))


def save_device_memory_profile(filename: str | os.PathLike[str], backend: str | None = None) -> None:
    """Write `device_memory_profile` to a file."""
    Path(filename).write_bytes(device_memory_profile(backend))
