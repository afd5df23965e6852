"""The table from platform to back end. Each is loaded when its device is first asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder

from jiffy._engine.backends.cpu.backend import CpuBackend
from jiffy._engine.backends.interface import Backend
from jiffy._engine.base import forks
from jiffy._engine.topology.devices import Device, roster

CPU_BACKEND = CpuBackend()
_opened: dict[Device, Backend] = {}


def backend_of(device: Device) -> Backend:
    return CPU_BACKEND if device.on_host else _opened[device]


def forget_code() -> None:
    for backend in [CPU_BACKEND, *_opened.values()]:
        backend.forget_code()


def register_backend(platform: str, open_backend: Callable[[], Backend | list[Backend] | str]) -> None:
    """`open_backend` gives one for each device, or says why there is none. Call this before the platform is used."""

    def open_device() -> Device | str:
        if isinstance(found := open_backend(), str):
            return found
        backends = found if isinstance(found, list) else [found]
        if (chosen := roster.chosen.get(platform)) is not None:
            numbers, backends = [each.number for each in backends], [each for each in backends if each.number == chosen]
            if not backends:
                return f"this process should have number {chosen}, but the machine has only {numbers}"
        devices = [Device(each.number, 0, platform, each.device_kind, each.memory_stats) for each in backends]
        _opened.update(zip(devices, backends))
        roster.accelerators[platform] = devices
        if not backends[0].survives_fork:
            forks.in_child(partial(roster.lose, platform, "this process was forked from one that had started it"))
        return devices[0]

    if platform in roster.opened:
        raise RuntimeError(f"The platform {platform!r} has already been looked for.")
    roster.openers[platform] = open_device


def _cuda() -> list[Backend] | str:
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
