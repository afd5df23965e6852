"""Whatever happens to the disk cache costs only time."""

import errno
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from jiffy._engine.backends.cpu import compiling
from jiffy._engine.backends.cpu.native import functions
from jiffy._engine.base import config
from jiffy._engine.llvm import disk_cache

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")
PROGRAM = "import jax; assert jax.jit(lambda x: x * 3)(2.0) == 6"


@pytest.fixture
def folder(tmp_path):
    jax.jit(lambda x: x)(1.0)  # The runtime is compiled once in a process, and is not what these tests count.
    with config.cache_dir(tmp_path / "cache"):
        yield tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """A function that runs a program as a new process would, and says whether any of it had to be compiled."""
    calls, compile_program = [], compiling.compile_program
    monkeypatch.setattr(compiling, "compile_program", lambda *args: calls.append(0) or compile_program(*args))

    def run(factor=3):
        calls.clear()
        functions.forget()
        with config.enable_checks(False):
            np.testing.assert_array_equal(jax.jit(lambda x: x * factor)(np.arange(4)), np.arange(4) * factor)
        return bool(calls)

    return run


@pytest.fixture(params=["image", "program"])
def entries(request, folder):
    """Lists the files that hold whole programs, or else those that hold their functions."""
    return lambda: sorted(folder.glob(f"*-{request.param}_*"))


def start_python(source, folder):
    return subprocess.Popen([sys.executable, "-c", source], env=os.environ | {"JIFFY_CACHE_DIR": str(folder)})


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[:-1],
    "extended": lambda data: data + b"\0",
    "one bit": lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_replaced(damage, entries, compiles):
    assert compiles() and not compiles()
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiles() and not compiles()


def test_a_sound_entry_under_another_name_is_not_run(entries, compiles):
    compiles(3), compiles(5)
    first, second = entries()
    second.write_bytes(first.read_bytes())
    assert compiles(3) != compiles(5)


@posix
def test_entries_are_private_and_those_that_are_not_are_ignored(folder, entries, compiles, monkeypatch):
    compiles()
    (entry,) = entries()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o666)
    assert compiles() and not compiles()
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    assert compiles()


@posix
@pytest.mark.parametrize("make", [os.mkdir, lambda path: os.mkfifo(path)], ids=["folder", "pipe"])
def test_something_else_in_the_place_of_an_entry(make, entries, compiles):
    compiles()
    (entry,) = entries()
    entry.unlink()
    make(entry)
    assert compiles() and entries() == [entry]


def test_a_folder_that_cannot_be_made(folder, compiles):
    folder.touch()
    assert compiles() and compiles()


def test_a_read_only_disk_is_still_read(folder, compiles, monkeypatch):
    def read_only(path, flags, *mode, open=os.open):  # Permissions would not stop root.
        if flags & os.O_WRONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open(path, flags, *mode)

    compiles(3)
    monkeypatch.setattr(os, "open", read_only)
    assert not compiles(3) and compiles(5) and len(list(folder.iterdir())) == 2


# The limit cuts a write short. Then the next one fails, or kills a process that does not ignore SIGXFSZ.
AFTER_100_BYTES = "import resource, signal, sys; sys.dont_write_bytecode = True\n" + (
    "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
)


@posix
def test_a_full_disk_leaves_nothing_behind(folder):
    assert start_python(AFTER_100_BYTES + PROGRAM, folder).wait() == 0
    assert not list(folder.iterdir())


@posix
def test_a_kill_in_mid_write_leaves_no_entry(folder):
    assert start_python(f"{AFTER_100_BYTES}signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n{PROGRAM}", folder).wait() < 0
    (remnant,) = folder.iterdir()
    assert remnant.stat().st_size == 100 and not (folder / f"{remnant.name.partition('.')[0]}.object").exists()
    assert start_python(PROGRAM, folder).wait() == 0
    disk_cache.clear()
    assert not list(folder.iterdir())


def test_processes_race_to_write_read_and_trim(folder):
    source = (
        "import jax; from jiffy._engine.llvm import disk_cache\n"
        "jax.config.update('jax_enable_checks', False)\n"
        "for n in range(40):\n"
        "    assert jax.jit(lambda x: x * (n % 4))(2) == 2 * (n % 4)\n"
        "    jax.clear_caches(), disk_cache.trim(2000 * (n % 3))\n"
    )
    assert [racer.wait() for racer in [start_python(source, folder) for _ in range(3)]] == [0, 0, 0]


def test_the_size_is_bounded_even_if_entries_vanish_during_a_trim(folder, compiles, monkeypatch):
    def lose_the_race(path, remove=os.remove):
        remove(path)
        raise FileNotFoundError(path)

    for factor in range(2, 8):
        compiles(factor)
    most = 3 * max(entry.stat().st_size for entry in folder.iterdir())
    monkeypatch.setattr(disk_cache, "MOST_BYTES", most)
    monkeypatch.setattr(os, "remove", lose_the_race)
    compiles(8)
    assert 0 < sum(entry.stat().st_size for entry in folder.iterdir()) <= most


def test_the_cache_can_be_switched_off(folder, compiles):
    with config.disk_cache("off"):
        assert compiles() and compiles() and not folder.exists()


def test_a_disk_without_links_still_gives_right_answers(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", refuse)
    for _ in range(2):
        functions.forget()
        with config.enable_checks(False):
            assert jax.jit(lambda x: (x + x[::-1]).sum())(np.ones(100)) == 200
    assert not [entry for entry in folder.iterdir() if entry.name.count(".") > 1]
