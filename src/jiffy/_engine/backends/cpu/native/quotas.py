"""The limits on CPU time that Linux's control groups put on this process, as `docker run --cpus` and Kubernetes do."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")
# By kind of file system, the files that hold a quota and then its period.
_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
# A sandbox may show the files here without listing a mount.
_USUAL_MOUNTS = [("cgroup2", "/", "/sys/fs/cgroup"), ("cgroup", "/", "/sys/fs/cgroup/cpu")]


def _lines(name: str) -> list[str]:
    with suppress(OSError), open(ROOT / "proc/self" / name, encoding="utf-8", errors="surrogateescape") as file:
        return file.read().splitlines()
    return []


def _own_groups() -> dict[str, str]:
    """By kind of file system, the group that accounts for this process's CPU time."""
    groups = {}
    for _, controllers, group in [line.split(":", 2) for line in _lines("cgroup")]:
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = group
    return groups


def _mounts() -> Iterator[tuple[str, str, str]]:
    """The kind, the group at the top, and the folder of each mount that may show quotas."""
    for line in _lines("mountinfo"):
        place, _, system = map(str.split, line.partition(" - "))
        if system[0] == "cgroup2" or (system[0] == "cgroup" and "cpu" in system[-1].split(",")):
            yield system[0], place[3], place[4]


def cpu_quotas() -> dict[tuple[int, int], float]:
    """In cores, the quota of each group that has one, from this process's own outwards. Keys tell groups apart."""
    groups, found = _own_groups(), {}
    for kind, top, mount in [*_mounts(), *_USUAL_MOUNTS]:
        own = PurePosixPath(groups.get(kind, top))
        inner = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
        for group in (inner, *inner.parents):
            folder = ROOT / mount.lstrip("/") / group
            with suppress(OSError, ValueError):  # No quota is written "max" or "-1".
                quota, period = map(int, " ".join([(folder / name).read_text() for name in _FILES[kind]]).split())
                if quota > 0:
                    status = folder.stat()
                    found[status.st_dev, status.st_ino] = quota / period
    return found
