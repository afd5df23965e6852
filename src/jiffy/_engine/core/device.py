"""Devices. There is one, the CPU, and every array lives on it."""

from __future__ import annotations

from typing import Any

from jiffy._engine.core import config
from jiffy._engine.core.config import Option, anything, positive_integer, settings
from jiffy._engine.core.source import warn

platforms = Option("jax_platforms", None, anything)
platform_name = Option("jax_platform_name", "", anything)
num_cpu_devices = Option("jax_num_cpu_devices", 1, positive_integer)


class Device:
    """A place where arrays live and programs run."""

    __slots__ = ("id",)
    platform = device_kind = "cpu"
    process_index = host_id = task_id = 0

    def __init__(self, id: int) -> None:
        self.id = id

    def __call__(self) -> Device:
        """`x.device` was once a method, and tutorials still write `x.device()`."""
        return self

    def memory_stats(self) -> None:
        """The CPU has no allocator of its own to report on."""

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"

    def __reduce__(self) -> str:
        return "CPU"


CPU = Device(0)


def devices(backend: str | None = None) -> list[Device]:
    """All the devices of a platform."""
    asked = backend or settings.platforms or settings.platform_name or "cpu"
    if "cpu" not in [name.strip() for name in str(asked).lower().split(",")]:
        raise RuntimeError(f"Unknown backend {asked!r}: the only platform is 'cpu'.")
    if settings.num_cpu_devices > 1:
        warn(f"jax_num_cpu_devices is {settings.num_cpu_devices}, but there is one CPU device, which uses every core.")
    return [CPU]


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of one process, by default this one. `host_id` is the old name of `process_index`."""
    process_index = host_id if process_index is None else process_index
    if process_index not in (None, 0):
        raise ValueError(f"Unknown process_index {process_index}: there is one process, number 0.")
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    """How many devices there are, over all processes."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """How many devices this process has."""
    return len(local_devices(backend=backend))


def default_backend() -> str:
    """The platform that arrays go to when none is named."""
    return devices()[0].platform


def process_count(backend: str | None = None) -> int:
    """How many processes take part in the computation."""
    return len(process_indices(backend))


def process_index(backend: str | None = None) -> int:
    """This process's number."""
    return local_devices(backend=backend)[0].process_index


def process_indices(backend: str | None = None) -> list[int]:
    """The numbers of all the processes."""
    return sorted({device.process_index for device in devices(backend)})


def _device_or_platform(value: Any) -> Any:
    if not (value is None or isinstance(value, Device) or value == CPU.platform):
        raise ValueError("expected one of jax.devices(), 'cpu' or None")
    return value


default_device = config.default_device
default_device.parse = _device_or_platform
