"""Run the libraries' own test suites on jiffy, and tally them. It is slow, so it is not part of tests/run.py.

    pip install -e ".[test,suites]" && python tests/library_suites.py [SUITE ...] [--sample N]

What does not pass on jiffy is then run on JAX, and counts against jiffy if it passes there. Results are written as
they come, so the same command resumes. Delete the folder's .jsonl files to start afresh, or pass --retry after a fix.
"""

import argparse
import faulthandler
import importlib.metadata
import json
import os
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

SECONDS_PER_TEST = 300
# The suites that are installed with their library, and the paths of the others within its source distribution.
INSTALLED = ("optax", "chex", "einops")
IN_SOURCE = {
    "flax": ["tests/linen", "tests/nnx"],
    "blackjax": ["tests"],
    "numpyro": ["test/test_distributions.py", "test/test_transforms.py"],
    # The tests of MCMC proper are not distributed. These do run samplers, and would be lost in a sample of the above.
    "numpyro-mcmc": ["test/test_compile.py", "test/test_pickle.py"],
}
PYTHONS = {"jiffy": [sys.executable, "-m", "jiffy", "run"], "jax": [sys.executable]}


def read_outcomes(log):
    """The last word on each test: passed, skipped, or why it failed."""
    return dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}


def not_passed(outcomes):
    return {name: outcome for name, outcome in outcomes.items() if outcome != "passed"}


class Recorder:
    """A pytest plugin that picks the tests still to run and logs each outcome."""

    def __init__(self, log, sample, only):
        self.log, self.sample, self.only = log, sample, only

    def write(self, name, outcome):
        with self.log.open("a") as file:
            print(json.dumps([name, outcome]), file=file)

    def pytest_collectreport(self, report):
        if report.failed:
            self.write(report.nodeid, f"not collected: {report.longreprtext.splitlines()[-1]}")
        elif report.nodeid in self.only:
            self.write(report.nodeid, "passed")

    def pytest_collection_modifyitems(self, items):
        sampled = sorted((item.nodeid for item in items), key=lambda name: zlib.crc32(name.encode()))[: self.sample]
        wanted = set(self.only or sampled) - read_outcomes(self.log).keys()
        items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_logstart(self, nodeid):
        self.write(nodeid, "crashed or timed out")
        self.outcome = "passed"
        faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True, file=sys.__stderr__)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.outcome = getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longreprtext)[:400]
        elif report.skipped and self.outcome == "passed":
            self.outcome = "skipped"

    def pytest_runtest_logfinish(self, nodeid):
        faulthandler.cancel_dump_traceback_later()
        self.write(nodeid, self.outcome)


def source_folder(library, folder):
    version = importlib.metadata.version(library)
    source = folder / f"{library}-{version}"
    if not source.exists():
        download = ["pip", "download", "--quiet", "--no-deps", "--no-binary", library, "--dest", folder]
        subprocess.run([sys.executable, "-m", *download, f"{library}=={version}"], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return source


def run_side(suite, side, options):
    """Inside the child process: run what is left of one suite."""
    import pytest

    only = not_passed(read_outcomes(options.folder / f"{suite}.jiffy.jsonl")) if side == "jax" else {}
    if suite in INSTALLED:
        root, paths = Path(importlib.metadata.distribution(suite).locate_file(suite)), ["."]
    else:
        root, paths = source_folder(suite.partition("-")[0], options.folder), IN_SOURCE[suite]
    os.chdir(root)
    os.environ["EINOPS_TEST_BACKENDS"] = "numpy,jax"
    # Without -c, pytest would look upwards for settings and could find jiffy's.
    flags = ["-q", "--tb=no", "-rN", "--continue-on-collection-errors", "-p", "no:cacheprovider", "-c", os.devnull]
    recorder = Recorder(options.folder / f"{suite}.{side}.jsonl", options.sample, only)
    pytest.main([*flags, "--rootdir", str(root), *paths], plugins=[recorder])
    assert sys.modules["jax"].Array.__module__ == side, f"The suite did not run on {side}."


def outcomes_on(side, suite, options):
    log = options.folder / f"{suite}.{side}.jsonl"
    sample = ["--sample", str(options.sample)] if options.sample else []
    command = [*PYTHONS[side], __file__, suite, "--side", side, "--folder", options.folder, *sample]
    done = read_outcomes(log)
    while subprocess.call(command):  # A test took the process down with it. Carry on after that one.
        before, done = done, read_outcomes(log)
        if done == before:
            sys.exit(f"The {suite} suite cannot run on {side}.")
    return read_outcomes(log)


def tally(suite, options):
    log = options.folder / f"{suite}.jiffy.jsonl"
    if options.retry:
        log.write_text("".join(json.dumps(item) + "\n" for item in read_outcomes(log).items() if item[1] == "passed"))
    ours = outcomes_on("jiffy", suite, options)
    rest = not_passed(ours)
    theirs = outcomes_on("jax", suite, options) if rest else {}
    faults = {name: why for name, why in rest.items() if name not in not_passed(theirs)}
    for name, why in faults.items():
        print(f"  {name}: {why.partition(chr(10))[0]}")
    return f"{suite}: {len(ours) - len(rest)} pass, {len(faults)} only on JAX, {len(rest) - len(faults)} on neither"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", default=[*INSTALLED, *IN_SOURCE], help=" ".join([*INSTALLED, *IN_SOURCE]))
    parser.add_argument("--sample", type=int, help="run only this many tests of each suite, always the same ones")
    parser.add_argument("--retry", action="store_true", help="run the tests that did not pass again")
    parser.add_argument("--folder", type=lambda text: Path(text).absolute(), default="build/library-suites")
    parser.add_argument("--side", choices=PYTHONS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.suites) - {*INSTALLED, *IN_SOURCE}:
        parser.error(f"there is no suite called {unknown.pop()}")
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.side:
        run_side(options.suites[0], options.side, options)
    else:
        print(*[tally(suite, options) for suite in options.suites], sep="\n")


if __name__ == "__main__":
    main()
