"""Run the GPU's tests, race JAX, and profile the programs that lose, in under eight minutes.

    python -m tools.gpu_trial [--out FOLDER] [--peer PYTHON]

Each result is printed, and added to FOLDER/results.jsonl, as soon as it is known. Whatever has not finished when its
share of the time is up counts as a failure. The exit status is 1 if anything fails or a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.race import check_agreement

ROOT = Path(__file__).parents[2]
# When each part must be over, as a share of the whole time. One that ends early leaves the rest to the next.
TESTS_END, ALONE_END, RACE_END = 0.28, 0.38, 0.9
PROGRAMS_PER_PROCESS = 10  # Of the small ones. Starting a process takes longer than timing one of them.
LEAST_STEADY, MEAN_STEADY_AT_REAL_SIZES, MEAN_FIRST = 0.9, 1.3, 5.0
NO_TESTS_SELECTED = 5  # pytest's status.


def files_in(paths: list[Path], pattern: str) -> list[Path]:
    return [file.absolute() for path in paths for file in (sorted(path.rglob(pattern)) if path.is_dir() else [path])]


class Trial:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.out, self.start = options, options.out.absolute(), time.monotonic()
        self.results: list[dict[str, Any]] = []
        self._writing = threading.Lock()
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "results.jsonl").write_text("")
        self.ours, self.peer = {"JAX_PLATFORMS": "cuda", "JIFFY_TEST_GPU": "real"}, {"JAX_PLATFORMS": "cuda"}
        if options.simulated:
            paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests" / "simulator")])
            self.ours |= {"JIFFY_TEST_GPU": "simulated", "PYTHONPATH": os.pathsep.join(paths)}
            self.peer = {"JAX_PLATFORMS": "cpu"}

    def note(self, part: str, name: str, passed: bool, summary: str, **figures: Any) -> None:
        elapsed = round(time.monotonic() - self.start, 1)
        result = {"part": part, "name": name, "passed": passed, "summary": summary, "elapsed": elapsed, **figures}
        with self._writing, open(self.out / "results.jsonl", "a", encoding="utf-8") as file:
            self.results.append(result)
            file.write(json.dumps(result | {"simulated": self.options.simulated}) + "\n")
            print(f"{elapsed:6.1f} {'ok  ' if passed else 'FAIL'} {part:8}{name:28}{summary}", flush=True)

    def run(self, command: list[Any], variables: dict[str, str], log: str, end: float) -> tuple[int | None, str]:
        """Gives the exit status, which is None if time ran out, and the last line that was written to the log."""
        left, path = self.start + end * self.options.seconds - time.monotonic(), self.out / f"{log}.txt"
        if left <= 0:
            return None, "not started: out of time"
        with open(path, "w", encoding="utf-8") as file:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, start_new_session=True, **streams)
        try:
            status = process.wait(left)
        except subprocess.TimeoutExpired:
            return None, "stopped: out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # With its children, which would go on using the card.
                process.wait()
        return status, (path.read_text("utf-8", "replace").strip().splitlines() or [f"exit status {status}"])[-1][:160]

    def worker(self, task: str, python: str = sys.executable) -> list[Any]:
        return [python, "-m", "tools.gpu_trial.worker", task]

    def has_a_card(self) -> bool:
        status, said = self.run(self.worker("describe"), self.ours, "card", TESTS_END)
        self.note("card", "found", status == 0, said)
        return status == 0

    def test(self) -> None:
        """A process for each file, since some of CUDA's errors last as long as the process does."""

        def run_tests(name: str, arguments: list[Any], end: float) -> None:
            command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", *arguments]
            status, said = self.run(command, self.ours, name, end)
            self.note("tests", name, status in (0, NO_TESTS_SELECTED), said.strip("= "))

        files = files_in(self.options.tests, "test_*.py")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(lambda file: run_tests(file.stem, [file, "-m", "not alone"], TESTS_END), files))
        run_tests("alone", [*files, "-m", "alone"], ALONE_END)

    def _measured(self, side: str, programs: list[Path], folder: Path) -> dict[Path, Any]:
        """Each one's figures, or why it has none. After a failure, a new process takes the rest."""
        python, variables = (sys.executable, self.ours) if side == "ours" else (self.options.peer, self.peer)
        variables = variables | {
            "JAX_DEFAULT_MATMUL_PRECISION": self.options.precision,
            "JAX_ENABLE_CHECKS": "0",
            "JIFFY_CACHE_DIR": str(folder / "cache"),
            "CUDA_CACHE_DISABLE": "1",  # The driver keeps compiled kernels too.
        }
        found: dict[Path, Any] = {}
        while rest := [program for program in programs if program not in found]:
            command = [*self.worker(side, python), folder, *rest]
            _, said = self.run(command, variables, f"race_{side}_{rest[0].stem}", RACE_END)
            for program in rest:
                if not (path := folder / f"{side}_{program.stem}.json").exists():
                    found[program] = f"{side}: {said}"
                    break
                found[program] = json.loads(path.read_text())
        return found

    def race(self, programs: list[Path], part: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            all_ours, all_theirs = (self._measured(side, programs, Path(folder)) for side in ("ours", "peer"))
        for program in programs:
            ours, theirs = all_ours[program], all_theirs[program]
            if reasons := [each for each in (ours, theirs) if isinstance(each, str)]:
                self.note(part, program.stem, False, "; ".join(reasons))
                continue
            try:
                check_agreement(ours.pop("outputs"), theirs.pop("outputs"))
                problem = ""
            except RuntimeError as error:
                problem = f", but {error}"
            first, steady = (theirs[measure] / ours[measure] for measure in ("first", "steady"))
            summary = f"steady {steady:.2f}x, first {first:.2f}x{problem}"
            figures = {"first": first, "steady": steady, "ours": ours, "peer": theirs, "path": str(program)}
            self.note(part, program.stem, not problem, summary, **figures)

    def judge(self, raced: list[dict[str, Any]]) -> None:
        mean = statistics.geometric_mean
        targets = {
            "least steady": (min, [each["steady"] for each in raced], LEAST_STEADY),
            "mean steady, real sizes": (
                mean,
                [r["steady"] for r in raced if r["part"] == "large"],
                MEAN_STEADY_AT_REAL_SIZES,
            ),
            "mean first call": (mean, [each["first"] for each in raced], MEAN_FIRST),
        }
        for name, (combine, ratios, wanted) in targets.items():
            if ratios and not self.options.simulated:
                self.note("target", name, combine(ratios) >= wanted, f"{combine(ratios):.2f}x, of {wanted}x wanted")

    def profile(self, raced: list[dict[str, Any]]) -> None:
        """The worst first."""
        variables = self.ours | {"JAX_DEFAULT_MATMUL_PRECISION": self.options.precision}
        for loser in sorted((each for each in raced if each["steady"] < self.options.below), key=lambda r: r["steady"]):
            log = f"profile_{loser['name']}"
            status, said = self.run([*self.worker("explain"), loser["path"]], variables, log, 1)
            self.note("profile", loser["name"], status == 0, said if status != 0 else f"in {log}.txt")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    paths: dict[str, Any] = {"nargs": "*", "type": Path, "metavar": "PATH"}
    parser.add_argument("--out", type=Path, default=Path("gpu-trial"))
    parser.add_argument("--peer", default=sys.executable, help="an interpreter that has JAX with CUDA")
    parser.add_argument("--seconds", type=float, default=465, help="for all of it")
    parser.add_argument("--precision", default="highest", help="of float32 products, on both sides")
    parser.add_argument("--below", type=float, default=1, help="profile a program whose steady ratio is less")
    parser.add_argument("--tests", default=[ROOT / "tests" / "cuda"], **paths)
    parser.add_argument("--large", default=[ROOT / "benchmarks" / "gpu"], help="a process each", **paths)
    parser.add_argument("--small", default=[ROOT / "benchmarks" / "workloads"], **paths)
    parser.add_argument("--simulated", action="store_true", help="try this command out: the times mean nothing")
    trial = Trial(options := parser.parse_args())
    if trial.has_a_card():
        if options.tests:
            trial.test()
        for program in files_in(options.large, "*.py"):
            trial.race([program], "large")
        small = files_in(options.small, "*.py")
        for first in range(0, len(small), PROGRAMS_PER_PROCESS):
            trial.race(small[first : first + PROGRAMS_PER_PROCESS], "small")
        trial.judge(raced := [result for result in trial.results if "steady" in result])
        trial.profile(raced)
    failed = [result["name"] for result in trial.results if not result["passed"]]
    print(f"Failed: {', '.join(failed)}." if failed else "Everything passed.", f"The logs are in {trial.out}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
