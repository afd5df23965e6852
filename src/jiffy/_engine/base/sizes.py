"""Arithmetic on sizes."""

Shape = tuple[int, ...]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
