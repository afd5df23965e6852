"""`jax.extend.backend`: the client that owns a platform's devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jiffy._engine.api.compiling.jit import (
    clear_caches as clear_backends,
    clear_caches as clear_in_memory_compilation_cache,
    clear_with_caches,
)
from jiffy._engine.topology.devices import Client, Device, default_device, local_devices


class ClearedWithCaches:
    """While this lives, `clear_caches` calls the function, as it does the `clear_cache` of each jitted function."""

    def __init__(self, clear: Callable[[], None]) -> None:
        self.clear_cache = clear
        clear_with_caches(self)


_registered: list[ClearedWithCaches] = []


def register_backend_cache(cache: Any, for_what: str) -> None:
    """Have `clear_backends` and `clear_caches` call `cache.cache_clear`. `for_what` is a note for the reader."""
    _registered.append(ClearedWithCaches(cache.cache_clear))


def backend_xla_version(platform: str | None = None) -> None:
    """None, as for any back end that is not a versioned XLA plug-in. A platform that is not there is an error."""
    get_backend(platform)


def get_backend(platform: str | None = None) -> Client:
    """The client of a platform, by default the one that arrays go to."""
    return Client(platform)


def backends() -> dict[str, Client]:
    """By platform, the clients of the CPU and of the default device."""
    return {client.platform: client for client in (get_backend("cpu"), get_backend())}


def get_default_device() -> Device:
    """Where new arrays go."""
    chosen = default_device.value
    return chosen if isinstance(chosen, Device) else local_devices(backend=chosen)[0]
