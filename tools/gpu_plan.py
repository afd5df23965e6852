"""Say what one call of a workload would do on a GPU. It needs no card, and does not run the program.

    python -m tools.gpu_plan WORKLOAD.py [--architecture 90] [--no-libraries] [--assemble]

The last line is one JSON object:

  launches         kernels, copies and calls of NVIDIA's libraries. A library may make several kernels of one call.
  bytes_moved      what those read and write, each array once for each launch. Caches are ignored.
  temporary_bytes  the memory besides the arguments and results, less the libraries' workspaces, which only they know
  host_visits      operations that the host does, and flags that it waits for, once CUDA graphs have been recorded

A loop whose length depends on data counts as one step, and a branch as its costliest case. A workload with no `jit` is
planned as if it had one. The libraries are taken to accept what their documentation says that they do.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jiffy
from jiffy._engine.backends.cuda.actions import MOST_COPIED_BYTES
from jiffy._engine.backends.cuda.codegen.launches import Launch
from jiffy._engine.backends.cuda.codegen.teams import guards_of
from jiffy._engine.backends.cuda.executable import program_and_schedule
from jiffy._engine.backends.cuda.libraries import routines
from jiffy._engine.backends.cuda.libraries.jobs import Declined, Documented, Job
from jiffy._engine.backends.cuda.ptx import to_ptx
from jiffy._engine.compiler.loops.schedule import Branch, Call, Copy, Kernel, Loop, all_steps, loads_in, nests_in
from jiffy._engine.topology.devices import roster

ARCHITECTURES = "sm_80", "sm_90", "sm_100"


class NoLibraries:
    def workspace_bytes(self, job: Job) -> int:
        raise Declined("it is not installed")


def _kernel_bytes(kernel: Kernel) -> int:
    """A kernel that touches fewer words than a buffer has, as a slice or a gather does, is charged for those."""
    if guards := guards_of(kernel):  # Its other reads, and its writes, are for the rare words that need them.
        return sum(buffer.nbytes for buffer in {load.buffer for load in loads_in(guards)})
    words: Counter[tuple[Any, bool]] = Counter()
    for nest in nests_in(kernel.body):
        for load in [load for load in nest.loads if load.buffer in kernel.reads]:
            words[load.buffer, False] += math.prod(nest.lengths)
        for store in [store for store in nest.stores if store.buffer in kernel.writes]:
            words[store.buffer, True] += math.prod(nest.loops)
    return sum(min(count, buffer.count) * buffer.dtype.itemsize for (buffer, _), count in words.items())


def _bytes(step: Any) -> int:
    if isinstance(step, Kernel):
        return _kernel_bytes(step)
    if type(step) is Call:
        results = step.results[:-1] if "job" in step.params else step.results  # The last is a workspace.
        return sum(min(buffer.nbytes, aval.size * aval.storage.itemsize) for buffer, aval in step.operands + results)
    return 2 * step.target.nbytes if type(step) is Copy and not step.swap else 0


def _needs_the_host(step: Loop | Branch) -> bool:
    """Otherwise it is a conditional node of a graph."""
    for inner in all_steps([step]):
        if type(inner) is Call and not routines.can_be_recorded(inner):
            return True
        if type(inner) is Copy and inner.swap and inner.target.nbytes > MOST_COPIED_BYTES:
            return True
    return False


def _tallies(actions: Sequence[Any]) -> Iterator[Counter[str]]:
    for step in actions:
        if type(step) is Launch:
            yield Counter(launches=1, kernels=1, bytes_moved=sum(map(_bytes, all_steps(step.steps))))
        elif type(step) is Call and routines.visits_the_host(step):
            yield Counter({"host_visits": 1, "bytes_moved": _bytes(step), f"host: {step.primitive.name}": 1})
        elif type(step) is Call:
            calls = step.params["job"].calls if "job" in step.params else 1
            yield Counter({"launches": calls, "bytes_moved": _bytes(step), step.primitive.name: calls})
        elif type(step) is Copy:
            yield Counter(launches=int(not step.swap), copies=int(not step.swap), bytes_moved=_bytes(step))
        elif type(step) is Loop and step.trips is not None:
            yield Counter({name: count * step.trips for name, count in tally(step.body).items()})
        elif type(step) in (Loop, Branch):
            cases = step.branches if type(step) is Branch else [step.test + step.body]
            yield max(map(tally, cases), key=lambda case: (case["host_visits"], case["bytes_moved"]))
            yield Counter(host_visits=int(_needs_the_host(step)))


def tally(actions: Sequence[Any]) -> Counter[str]:
    return sum(_tallies(actions), Counter())


def traced(path: Path, **sizes: Any) -> Any:
    """The workload's program, as a process with a GPU would trace it. Its arguments are made on the CPU."""
    workload = runpy.run_path(str(path))
    with jiffy.enable_x64(workload.get("X64", False)), jiffy.default_device("cpu"):
        function, args = workload["build"](**sizes)
        with mock.patch.object(type(roster), "has_accelerator", True):
            return jiffy.make_jaxpr(function)(*args)


def summary(built: Any) -> dict[str, int]:
    counts = tally(built.actions)
    counts["temporary_bytes"] = built.arena_bytes
    return {name: counts[name] for name in ("launches", "bytes_moved", "temporary_bytes", "host_visits")}


def spilled_bytes(built: Any, architecture: str) -> int:
    if not (text := built.text()):
        return 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_bytes(to_ptx(text))
        command = ["ptxas", "-v", f"-arch={architecture}", "kernels.ptx"]
        report = subprocess.run(command, cwd=folder, stderr=subprocess.STDOUT, stdout=subprocess.PIPE, text=True)
    if report.returncode:
        raise RuntimeError(report.stdout)
    return sum(map(int, re.findall(r"(\d+) bytes spill", report.stdout)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--architecture", type=int, default=90, help="which limits the libraries have")
    parser.add_argument("--no-libraries", action="store_true", help="as if neither nvmath-python nor cuDNN were there")
    parser.add_argument("--assemble", action="store_true", help=f"run ptxas for {ARCHITECTURES}, and fail on a spill")
    options = parser.parse_args()
    if not options.workload.is_file():
        parser.error(f"there is no file {options.workload}")
    jiffy.config.update("jax_platforms", "cpu")
    jiffy.install()
    planner = NoLibraries() if options.no_libraries else Documented(options.architecture)
    built, _ = program_and_schedule(traced(options.workload), options.workload.stem, planner=planner)
    plan = summary(built)
    for name, count in sorted(tally(built.actions).items()):
        if name not in plan:
            print(f"{count:8,}  {name}")
    spills = {name: spilled_bytes(built, name) for name in ARCHITECTURES if options.assemble}
    for name, nbytes in spills.items():
        print(f"{nbytes:8,}  bytes spilled for {name}")
    print(json.dumps(plan))
    return int(any(spills.values()))


if __name__ == "__main__":
    sys.exit(main())
