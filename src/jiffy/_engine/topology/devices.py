"""The devices of this process and of the others of a job: the CPU's, and accelerators."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from jiffy._engine.base import forks, settings
from jiffy._engine.base.config import Option, Reach, guards_transfers, positive_integer


class DeviceMemory(NamedTuple):
    """Somewhere that a device can keep arrays."""

    kind: str


class Device:
    """A place where arrays live and programs run. `memory_stats()` gives what its allocator reports, or None."""

    __slots__ = ("id", "process_index", "platform", "device_kind", "memory_stats", "on_host")

    def __init__(
        self,
        id: int,
        process_index: int = 0,
        platform: str = "cpu",
        device_kind: str = "cpu",
        memory_stats: Callable[[], dict[str, int] | None] = lambda: None,
    ) -> None:
        self.id, self.process_index, self.platform, self.device_kind = id, process_index, platform, device_kind
        self.memory_stats, self.on_host = memory_stats, platform == "cpu"

    @property
    def host_id(self) -> int:
        return self.process_index

    task_id = host_id

    @property
    def client(self) -> Client:
        return Client(self.platform)

    @property
    def local_hardware_id(self) -> int:
        return local_devices(self.process_index, self.platform).index(self)

    def __call__(self) -> Device:
        """`x.device` was once a method, and tutorials still write `x.device()`."""
        return self

    def default_memory(self) -> DeviceMemory:
        return DeviceMemory("device")

    def addressable_memories(self) -> list[DeviceMemory]:
        return [self.default_memory()]

    def __str__(self) -> str:
        return f"{'cuda' if self.platform == 'gpu' else self.platform}:{self.id}"

    def __repr__(self) -> str:
        return f"{str(self).partition(':')[0].capitalize()}Device(id={self.id})"

    def __reduce__(self) -> Any:
        if self.on_host:
            return (first_device, ("cpu",)) if self is CPU else (_cpu_device, (self.id,))
        return _accelerator, (self.platform, self.id)


CPU = Device(0)  # This process's first.


def _device_or_platform(value: Any) -> Any:
    if not (value is None or isinstance(value, Device) or value in ("cpu", "gpu", "cuda")):
        raise ValueError("expected one of jax.devices(), 'cpu', 'gpu' or None")
    return value


def _text(value: Any) -> str | None:
    return str(value) if value else None


platforms = Option("jax_platforms", None, _text, Reach.CALLS)
platform_name = Option("jax_platform_name", "", lambda value: _text(value) or "", Reach.CALLS)
default_device = Option("jax_default_device", None, _device_or_platform, Reach.CALLS)
num_cpu_devices = Option("jax_num_cpu_devices", -1, positive_integer)


class _Roster:
    """The devices that are known so far. The CPU's share this process's memory and threads."""

    job: Any = None  # The MPI job that this process has joined.

    def __init__(self) -> None:
        self.cpus = [CPU]
        self.openers: dict[str, Callable[[], Device | str]] = {}  # By platform. Each gives its first, or why not.
        self.opened: dict[str, Device | str] = {}
        self.accelerators: dict[str, list[Device]] = {}  # This process's, by platform.
        self.chosen: dict[str, int] = {}  # The number of the only one that it is to open.
        self.gpus_of_job: list[Device] = []
        self._lock = forks.guarded_lock()

    def cpu_devices(self) -> list[Device]:
        """The count can be raised at any time, since a device owns nothing."""
        if self.job is not None:
            return list(self.cpus)
        flag = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
        count = settings.num_cpu_devices if settings.num_cpu_devices > 0 else max(int(flag[-1]) if flag else 1, 1)
        self.cpus += map(Device, range(len(self.cpus), count))
        return self.cpus[:count]

    def open(self, platform: str) -> Device | str:
        if platform not in self.opened:
            if platform == "gpu" and allowed_platforms() == ["cpu"]:
                return "JAX_PLATFORMS leaves it out"
            if platform != "gpu" and platform not in allowed_platforms():
                return f"to use it, start with JAX_PLATFORMS={platform}"
            with self._lock:
                self.opened[platform] = self.opened.get(platform) or self.openers[platform]()
        return self.opened[platform]

    def lose(self, platform: str, why: str) -> None:
        """From now on, work goes to the next platform."""
        self.opened[platform] = why
        plain_calls.clear()

    @property
    def has_accelerator(self) -> bool:
        return not first_device().on_host or Device in map(type, self.opened.values())

    @property
    def has_one_device(self) -> bool:
        """If so, where an array was put says nothing."""
        return len(self.cpus) == 1 and not self.has_accelerator

    def join(self, job: Any) -> None:
        """From now on the devices are those of all the job's processes, each of which has as many as this one."""
        own, gpu = self.cpu_devices(), first_device()
        for number, device in enumerate(own):
            device.id, device.process_index = job.rank * len(own) + number, job.rank
        everyone = [Device(number, number // len(own)) for number in range(job.size * len(own))]
        self.job, self.cpus = job, everyone[: CPU.id] + own + everyone[own[-1].id + 1 :]
        if gpu is not CPU and job.size > 1:
            self.gpus_of_job = [Device(rank, rank, gpu.platform, gpu.device_kind) for rank in range(job.size)]
            gpu.id = gpu.process_index = job.rank
            self.gpus_of_job[job.rank] = gpu


roster = _Roster()


def _cpu_device(id: int) -> Device:
    return next((device for device in roster.cpu_devices() if device.id == id), CPU)


def _accelerator(platform: str, id: int) -> Device:
    own = local_devices(backend=platform)
    return next((device for device in own if device.id == id), own[0])


@cache
def _names(asked: str) -> list[str]:
    return [name.strip().replace("cuda", "gpu") for name in asked.lower().split(",")]


def allowed_platforms() -> list[str]:
    return _names(settings.platforms or settings.platform_name or "gpu,cpu")


def first_device(backend: str | None = None) -> Device:
    """The device of the first platform that works, among those asked for."""
    problem = "the platforms are 'cpu', 'gpu' (or 'cuda'), 'xla' and 'tpu'"
    for name in _names(backend) if backend else allowed_platforms():
        if name == "cpu":
            return CPU
        if name in roster.openers:
            if isinstance(found := roster.open(name), Device):
                return found
            problem = f"there is no GPU, because {found}" if name == "gpu" else found
    raise RuntimeError(f"Unknown backend {backend or settings.platforms or settings.platform_name!r}: {problem}.")


def current_device() -> Device:
    """Where new arrays go."""
    chosen = settings.default_device
    return chosen if isinstance(chosen, Device) else first_device(chosen)


class _PlainCalls(dict[int, bool]):
    """By `settings.call_key`, whether work on arrays that nobody has placed simply runs on the CPU, unwatched."""

    def __missing__(self, key: int) -> bool:
        is_watched = settings.debug_nans or settings.debug_infs or guards_transfers()
        is_plain = current_device() is first_device() is CPU and not is_watched
        if key == settings.call_key:  # Another thread may have changed a setting meanwhile.
            self[key] = is_plain
        return is_plain


plain_calls = _PlainCalls()


def devices(backend: str | None = None) -> list[Device]:
    """All the devices of a platform."""
    device = first_device(backend)
    return roster.cpu_devices() if device is CPU else list(roster.gpus_of_job or roster.accelerators[device.platform])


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


class Client:
    """What libraries ask of a platform."""

    runtime_type = "jiffy"

    def __init__(self, backend: str | None) -> None:
        self._backend, self.platform = backend, devices(backend)[0].platform
        self.platform_version = devices(backend)[0].device_kind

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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Client) and self.platform == other.platform

    def __hash__(self) -> int:
        return hash(self.platform)
