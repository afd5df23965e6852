"""The one way in which a table is kept from growing without end."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(dict[K, V]):
    """A `dict` that forgets its oldest entries once it has `most`. Threads may share it with no lock."""

    __slots__ = ("most",)

    def __init__(self, most: int) -> None:
        self.most = most

    def add(self, key: K, value: V) -> V:
        """Gives the value that is kept, which is another thread's if that one was first."""
        if len(self) >= self.most:
            # Listing is safe while others add, as iterating is not. Dropping many at once pays for it.
            for oldest in list(self)[: self.most // 8 + 1]:
                self.pop(oldest, None)
        return self.setdefault(key, value)

    def renewed(self, key: K) -> V | None:
        """Look an entry up, and make it the newest."""
        value = self.pop(key, None)
        return None if value is None else self.setdefault(key, value)
