"""Run the probes: `python -m tools.cuda_probe [WORD ...]`, where words select probes by name."""

import argparse
import multiprocessing
import platform
import sys
import traceback

import cupy
import llvmlite.binding

from . import arithmetic, cooperation, graphs, launching, libraries, memory, overheads  # noqa: F401
from .checks import PROBES

SECONDS_PER_PROBE = 90
REPORTED_FAILURE = 3  # An exit status that neither Python nor a signal gives.


def describe_machine() -> str:
    card = cupy.cuda.runtime.getDeviceProperties(0)
    return (
        f"{card['name'].decode()} (sm_{card['major']}{card['minor']}), "
        f"driver API {cupy.cuda.runtime.driverGetVersion()}, "
        f"CuPy {cupy.__version__}, llvmlite {llvmlite.__version__} (LLVM {llvmlite.binding.llvm_version_info[0]}), "
        f"Python {platform.python_version()}"
    )


def report(name: str) -> None:
    try:
        print(f"pass  {name}: {PROBES[name]()}", flush=True)
    except Exception as error:
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if "cuda_probe" in frame.filename][1]
        print(f"FAIL  {name}: {type(error).__name__} under {place.name}:{place.lineno}: {error}", flush=True)
        sys.exit(REPORTED_FAILURE)


def passes(name: str) -> bool:
    """Run a probe in a process of its own: LLVM aborts on what it cannot select, and some CUDA errors are sticky."""
    process = multiprocessing.get_context("spawn").Process(target=report, args=(name,))
    process.start()
    process.join(SECONDS_PER_PROBE)
    if process.is_alive():
        process.kill()
        print(f"FAIL  {name}: no answer in {SECONDS_PER_PROBE} s", flush=True)
    elif process.exitcode not in (0, REPORTED_FAILURE):
        print(f"FAIL  {name}: the process ended with status {process.exitcode}", flush=True)
    return process.exitcode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.cuda_probe", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the probes whose names contain one of these")
    words = parser.parse_args().words
    names = [name for name in PROBES if not words or any(word in name for word in words)]
    if not names:
        parser.error(f"no probe matches; the probes are {', '.join(PROBES)}")
    print(describe_machine(), flush=True)
    passed = sum(map(passes, names))
    print(f"{passed} of {len(names)} probes passed")
    return int(passed < len(names))
