"""`jax.extend.backend`: the client that owns a platform's devices."""

from __future__ import annotations

from jiffy._engine.api.compiling.jit import (
    clear_caches as clear_backends,
    clear_caches as clear_in_memory_compilation_cache,
)
from jiffy._engine.topology.devices import Client, Device, default_device, local_devices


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
