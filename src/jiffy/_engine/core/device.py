"""The devices of this process and of the others of a job: the CPU's, and at most one accelerator each."""

from __future__ import annotations

import importlib
import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

from jiffy._engine.core import config, forks
from jiffy._engine.core.config import Option, anything, positive_integer, settings

platforms = Option("jax_platforms", None, anything)
platform_name = Option("jax_platform_name", "", anything)
num_cpu_devices = Option("jax_num_cpu_devices", -1, positive_integer)
cuda_simulator = Option("jiffy_cuda_simulator", False)


class Memory(NamedTuple):
    """Somewhere that a device can keep arrays."""

    kind: str


class Device:
    """A place where arrays live and programs run."""

    __slots__ = ("id", "process_index")
    platform = device_kind = "cpu"

    def __init__(self, id: int, process_index: int = 0) -> None:
        self.id, self.process_index = id, process_index

    @property
    def on_host(self) -> bool:
        """Whether its arrays are NumPy's."""
        return type(self) is Device

    @property
    def host_id(self) -> int:
        return self.process_index

    task_id = host_id

    def __call__(self) -> Device:
        """`x.device` was once a method, and tutorials still write `x.device()`."""
        return self

    def default_memory(self) -> Memory:
        return Memory("device")

    def addressable_memories(self) -> list[Memory]:
        return [self.default_memory()]

    def memory_stats(self) -> dict[str, int] | None:
        """The CPU has no allocator of its own to report on."""
        return None

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"

    def __reduce__(self) -> Any:
        return "CPU" if self is CPU else (_cpu_device, (self.id,))


CPU = Device(0)  # This process's first.


class _Cpus:
    """The CPU's devices. Within a process they share its memory and its threads."""

    job: Any = None

    def __init__(self) -> None:
        self.made = [CPU]

    def devices(self) -> list[Device]:
        """The count can be raised at any time, since a device owns nothing."""
        if self.job is not None:
            return list(self.made)
        flag = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
        count = settings.num_cpu_devices if settings.num_cpu_devices > 0 else max(int(flag[-1]) if flag else 1, 1)
        self.made += map(Device, range(len(self.made), count))
        return self.made[:count]


cpus = _Cpus()


def _cpu_device(id: int) -> Device:
    return next((device for device in cpus.devices() if device.id == id), CPU)


def join(job: Any) -> None:
    """From now on the devices are those of all the job's processes, each of which has as many as this one."""
    own, gpu = cpus.devices(), first_device()
    for number, device in enumerate(own):
        device.id, device.process_index = job.rank * len(own) + number, job.rank
    everyone = [Device(number, number // len(own)) for number in range(job.size * len(own))]
    cpus.job, cpus.made = job, everyone[: CPU.id] + own + everyone[own[-1].id + 1 :]
    if gpu is not CPU:
        accelerators.everyone = [gpu if rank == job.rank else type(gpu)(gpu.runtime) for rank in range(job.size)]  # type: ignore[attr-defined]
        for rank, device in enumerate(accelerators.everyone):
            device.id = device.process_index = rank
    accelerators.keep_track()


@cache
def _names(asked: str) -> list[str]:
    return [name.strip() for name in asked.lower().split(",")]


def _allowed() -> list[str]:
    return _names(str(settings.platforms or settings.platform_name or "gpu,cpu"))


class _Accelerators:
    """`possible` is false while every array is sure to be on the first CPU device. Fast paths then skip placement."""

    _has_placed = False
    guarded = False  # Whether a transfer guard has ever been on.
    everyone: Sequence[Device] = ()  # The GPUs of a job.
    place_new_array: Callable[[Any], Any]

    def __init__(self) -> None:
        wanted = _allowed()
        self._installed = cuda_simulator.value or PathFinder.find_spec("cupy") is not None
        self.possible = wanted != ["cpu"] and (self._installed or wanted != ["gpu", "cpu"])
        self._found: Any = None  # The GPU, or why there is none.
        self._lock = threading.Lock()
        forks.locks.append(self._lock)

    def keep_track(self) -> None:
        """An array is about to be placed on one of several CPU devices, or transfers are to be guarded."""
        self.possible = self._has_placed = True

    @property
    def has_opened_gpu(self) -> bool:
        return isinstance(self._found, Device)

    def gpu(self) -> Device | str:
        if self._found is None:
            with self._lock:
                self._found = self._found or self._open()
                self.possible = (
                    self._has_placed or isinstance(self._found, Device) or _allowed() not in (["cpu"], ["gpu", "cpu"])
                )
        return self._found

    def _open(self) -> Device | str:
        if _allowed() == ["cpu"]:
            return "JAX_PLATFORMS leaves it out"
        if not self._installed:
            return 'CuPy is not installed. Install jiffy with the extra "cuda12" or "cuda13"'
        return importlib.import_module("jiffy._engine.backends.cuda.opening").open_device()


accelerators = _Accelerators()


@cache
def _through_xla(name: str) -> Device | str:
    if name not in _allowed() or not accelerators.possible:
        return f"to use it, start with JAX_PLATFORMS={name}"
    return importlib.import_module("jiffy._engine.backends.xla.opening").open_device(name)


def first_device(backend: str | None = None) -> Device:
    """The device of the first platform that works, among those asked for."""
    problem = "the platforms are 'cpu', 'gpu' (or 'cuda'), 'xla' and 'tpu'"
    for name in _names(backend) if backend else _allowed():
        if name == "cpu":
            return CPU
        if name in ("gpu", "cuda"):
            if isinstance(found := accelerators.gpu(), Device):
                return found
            problem = f"there is no GPU, because {found}"
        elif name in ("xla", "tpu"):
            if isinstance(found := _through_xla(name), Device):
                return found
            problem = found
    raise RuntimeError(f"Unknown backend {backend or ','.join(_allowed())!r}: {problem}.")


def current_device() -> Device:
    """Where new arrays go."""
    chosen = settings.default_device
    return chosen if isinstance(chosen, Device) else first_device(chosen)


def devices(backend: str | None = None) -> list[Device]:
    """All the devices of a platform."""
    device = first_device(backend)
    return cpus.devices() if device is CPU else list(accelerators.everyone or [device])


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of one process, by default this one. `host_id` is the old name of `process_index`."""
    process_index = host_id if process_index is None else process_index
    wanted = CPU.process_index if process_index is None else process_index
    if found := [device for device in devices(backend) if device.process_index == wanted]:
        return found
    raise ValueError(f"Unknown process_index {process_index}: the processes are {process_indices(backend)}.")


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
    if not (value is None or isinstance(value, Device) or value in ("cpu", "gpu", "cuda")):
        raise ValueError("expected one of jax.devices(), 'cpu', 'gpu' or None")
    return value


default_device = config.default_device
default_device.parse = _device_or_platform
