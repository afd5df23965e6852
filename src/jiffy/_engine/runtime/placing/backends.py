"""The table from platform to back end. Each is loaded when its device is first asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder

from jiffy._engine.backends.cpu.backend import CpuBackend
from jiffy._engine.backends.interface import Backend
from jiffy._engine.topology.devices import Device, roster

CPU_BACKEND = CpuBackend()
_opened: dict[str, Backend] = {"cpu": CPU_BACKEND}


def backend_of(device: Device) -> Backend:
    return _opened[device.platform]


def forget_code() -> None:
    for backend in list(_opened.values()):
        backend.forget_code()


def register_backend(platform: str, open_backend: Callable[[], Backend | str]) -> None:
    """`open_backend` gives the back end, or says why there is none. Call this before the platform is used."""

    def open_device() -> Device | str:
        if isinstance(found := open_backend(), str):
            return found
        _opened[platform] = found
        return Device(0, 0, platform, found.device_kind, found.memory_stats)

    if platform in roster.opened:
        raise RuntimeError(f"The platform {platform!r} has already been looked for.")
    roster.openers[platform] = open_device


def _cuda() -> Backend | str:
    if PathFinder.find_spec("cupy") is None:
        return 'CuPy is not installed. Install jiffy with the extra "cuda12" or "cuda13"'
    from jiffy._engine.backends.cuda.backend import open_cuda

    return open_cuda()


def _xla(platform: str) -> Backend | str:
    from jiffy._engine.backends.xla.opening import open_xla

    return open_xla(platform)


register_backend("gpu", _cuda)
register_backend("xla", partial(_xla, "xla"))
register_backend("tpu", partial(_xla, "tpu"))
