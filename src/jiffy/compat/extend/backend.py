"""`jax.extend.backend`: the client that owns a platform's devices."""

from __future__ import annotations

from jiffy._engine.topology.devices import Device, devices, local_devices, process_index


class Client:
    """What libraries ask of a platform."""

    runtime_type = "jiffy"

    def __init__(self, backend: str | None) -> None:
        self._backend, self.platform = backend, devices(backend)[0].platform

    def devices(self) -> list[Device]:
        return devices(self._backend)

    def local_devices(self) -> list[Device]:
        return local_devices(backend=self._backend)

    def device_count(self) -> int:
        return len(self.devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def process_index(self) -> int:
        return process_index(self._backend)


def get_backend(platform: str | None = None) -> Client:
    """The client of a platform, by default the one that arrays go to."""
    return Client(platform)
