"""`jax.extend.backend`: the client that owns a platform's devices."""

from __future__ import annotations

from jiffy._engine.core import device


class Client:
    """What libraries ask of a platform."""

    runtime_type = "jiffy"

    def __init__(self, backend: str | None) -> None:
        self._backend, self.platform = backend, device.devices(backend)[0].platform

    def devices(self) -> list[device.Device]:
        return device.devices(self._backend)

    def local_devices(self) -> list[device.Device]:
        return device.local_devices(backend=self._backend)

    def device_count(self) -> int:
        return len(self.devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def process_index(self) -> int:
        return device.process_index(self._backend)


def get_backend(platform: str | None = None) -> Client:
    """The client of a platform, by default the one that arrays go to."""
    return Client(platform)
