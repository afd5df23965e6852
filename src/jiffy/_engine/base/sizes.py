"""Arithmetic on sizes."""

from __future__ import annotations

Shape = tuple[int, ...]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
