"""`jax.extend.backend`: the client that owns a platform's devices."""

from __future__ import annotations

from jiffy._engine.core import device


class Client:
    """What libraries ask of a platform."""

    runtime_type = "jiffy"
    devices = staticmethod(device.devices)
    local_devices = staticmethod(device.local_devices)
    device_count = staticmethod(device.device_count)
    local_device_count = staticmethod(device.local_device_count)
    process_index = staticmethod(device.process_index)

    def __init__(self, platform: str) -> None:
        self.platform = platform


def get_backend(platform: str | None = None) -> Client:
    """The client of a platform, by default the one that arrays go to."""
    return Client(device.devices(platform)[0].platform)
