"""orbax reads this to learn which process it is in, and takes its barriers and signals from the client."""

from collections.abc import Sequence

from jiffy._engine.base.errors import JaxRuntimeError
from jiffy._engine.runtime.jobs.store import JobStore, Key
from jiffy._engine.topology.devices import process_count, process_index, roster


def _parts(key: str) -> Key:
    """Keys are paths. The empty one stands for nothing, and not for everything."""
    return tuple(filter(None, key.split("/"))) or ("",)


class _Client:
    """The job's store, with the methods that libraries call on JAX's."""

    def __init__(self, store: JobStore) -> None:
        self._store = store

    def wait_at_barrier(self, barrier_id: str, timeout_in_ms: int, process_ids: Sequence[int] | None = None) -> None:
        members = frozenset(map(int, () if process_ids is None else process_ids)) or self._store.everyone
        if self._store.rank not in members or not members <= self._store.everyone:
            raise JaxRuntimeError(
                f"INVALID_ARGUMENT: process {self._store.rank} of {len(self._store.everyone)} cannot wait at a "
                f"barrier for processes {sorted(members)}."
            )
        self._store.ask("barrier", str(barrier_id), members, milliseconds=timeout_in_ms)

    def key_value_set_bytes(self, key: str, value: bytes, allow_overwrite: bool = False) -> None:
        self._store.ask("set", _parts(key), bytes(memoryview(value)), bool(allow_overwrite))

    def blocking_key_value_get_bytes(self, key: str, timeout_in_ms: int) -> bytes:
        return self._store.ask("get", _parts(key), milliseconds=timeout_in_ms)

    def key_value_try_get_bytes(self, key: str) -> bytes:
        return self._store.ask("look", _parts(key))

    def key_value_dir_get_bytes(self, key: str) -> list[tuple[str, bytes]]:
        return self._store.ask("list", _parts(key))

    def key_value_increment(self, key: str, increment: int) -> int:
        return self._store.ask("add", _parts(key), int(increment))

    def key_value_delete(self, key: str) -> None:
        """Delete a key, and every key below it."""
        self._store.ask("delete", _parts(key))

    def key_value_set(self, key: str, value: str, allow_overwrite: bool = False) -> None:
        self.key_value_set_bytes(key, value.encode(), allow_overwrite)

    def blocking_key_value_get(self, key: str, timeout_in_ms: int) -> str:
        return self.blocking_key_value_get_bytes(key, timeout_in_ms).decode()

    def key_value_try_get(self, key: str) -> str:
        return self.key_value_try_get_bytes(key).decode()

    def key_value_dir_get(self, key: str) -> list[tuple[str, str]]:
        return [(name, value.decode()) for name, value in self.key_value_dir_get_bytes(key)]


class _State:
    client = property(lambda _: roster.job and _Client(roster.job.store))
    process_id = property(lambda _: process_index())
    num_processes = property(lambda _: process_count())


global_state = _State()
