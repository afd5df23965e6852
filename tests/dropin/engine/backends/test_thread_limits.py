"""How many threads a process takes: its cores, its container's quota, and the limits in its environment."""

import os
import sys
from types import SimpleNamespace

import pytest
from children import child

from jiffy._engine.backends.cpu.native import quotas, threads
from jiffy._engine.backends.cpu.native.threads import Allowance, fair_share

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

V2 = "30 20 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "31 20 0:27 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 20 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset"


def v1(group, quota):
    return {f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def count_on_64_cores(monkeypatch, tmp_path):
    """The size of the pool, under a made-up /proc and /sys."""
    monkeypatch.setattr(quotas, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    for variable in ("NPROC", "PJRT_NPROC"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(threads, "_requested", SimpleNamespace(value=None))
    return threads.num_threads.__wrapped__


@pytest.mark.parametrize(
    "groups, mounts, files, expected",
    [
        ("0::/", V2, {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2, {"cpu.max": "250000 100000"}, 3),
        ("0::/", V2, {"cpu.max": "1000 100000"}, 1),
        ("0::/", V2, {"cpu.max": "max 100000"}, 64),
        ("0::/", V2, {"cpu.max": "9000000 100000"}, 64),
        ("0::/", "", {"cpu.max": "200000 100000"}, 2),
        ("0::/pod/box", V2, {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("0::/pod/box", V2, {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "100000 50000"}, 2),
        ("0::/pod/box", V2, {"pod/other/cpu.max": "100000 100000"}, 64),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a/b", f"{CPUSET}\n{V1.format('/')}", v1("a", "400000") | v1("a/b", "-1"), 4),
        ("2:cpu,cpuacct:/docker/1f", V1.format("/docker/1f"), v1(".", "500000"), 5),
        ("2:cpu,cpuacct:/docker/1f/in", V1.format("/docker/1f"), v1(".", "500000") | v1("in", "200000"), 2),
        ("2:cpu,cpuacct:/", V1.format("/"), v1(".", "-1"), 64),
        ("", "", {}, 64),
    ],
)
def test_the_pool_keeps_within_the_least_quota_around_it(count_on_64_cores, tmp_path, groups, mounts, files, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert count_on_64_cores() == expected


@pytest.mark.parametrize(
    "variables, expected",
    [({"NPROC": "3", "PJRT_NPROC": "5"}, 5), ({"NPROC": "500"}, 64), ({"NPROC": "$(nproc)", "PJRT_NPROC": "0"}, 64)],
)
def test_nproc_only_lowers_the_count_and_may_hold_anything(count_on_64_cores, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert count_on_64_cores() == expected


@pytest.mark.parametrize("variable", ["NPROC", "PJRT_NPROC"])
def test_the_thread_limit_that_jax_reads(variable):
    code = """
        import os
        before = os.listdir("/proc/self/task")
        jax.jit(lambda x: x @ x)(jnp.ones((1000, 1000))).block_until_ready()
        assert os.listdir("/proc/self/task") == before
    """
    child(code, JIFFY_NUM_THREADS="", **{variable: "1"})


@pytest.mark.parametrize(
    "cores, quota, expected",
    [
        ([range(8)] * 4, None, [2] * 4),
        ([range(6)] * 3, None, [2] * 3),
        ([range(2)] * 3, None, [1] * 3),
        ([range(4), range(4, 16)], None, [4, 12]),
        ([range(8), range(8), range(8, 16)], None, [4, 4, 8]),
        ([range(64)] * 2, 6.0, [3, 3]),
    ],
)
def test_ranks_divide_the_cores_and_the_quota_that_they_share(cores, quota, expected):
    everyone = [Allowance(frozenset(own), {(1, 2): quota} if quota else {}) for own in cores]
    assert [fair_share(own, everyone) for own in everyone] == expected
