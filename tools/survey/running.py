"""Starts a fresh process for a package on one side, and keeps JAX's outcomes for later runs."""

from __future__ import annotations

import hashlib
import pickle
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from environments import JAX_PINS, Side
from packages import HERE, Package

SECONDS_ALLOWED = 300


@dataclass(frozen=True)
class Outcome:
    imported: bool = False
    error: str | None = None
    numbers: dict[str, list[np.ndarray]] | None = None
    first: float | None = None
    steady: float | None = None
    output: str = ""


def run(side: Side, package: Package, *, job: bool, timed: bool) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        result, log = Path(folder, "outcome"), Path(folder, "log")
        # -P keeps the survey's own modules off the path.
        command = [side.python, "-P", HERE / "child.py", side.name, result, *package.imports]
        if job and package.job:
            command += ["--job", package.job, *(["--repeat"] if timed else [])]
        variables = side.variables(package) | {"JIFFY_CACHE_DIR": str(Path(folder, "cache"))}
        with log.open("w") as file:
            try:
                status = subprocess.call(
                    command, env=variables, cwd=folder, stdout=file, stderr=file, timeout=SECONDS_ALLOWED
                )
                ending = {"error": f"the process ended with status {status}"} if status else {}
            except subprocess.TimeoutExpired:
                ending = {"error": f"not done after {SECONDS_ALLOWED} s"}
        fields = pickle.loads(result.read_bytes()) if result.exists() else {}
        return Outcome(**(ending | fields), output=log.read_text(errors="replace"))


def run_or_recall(side: Side, package: Package, *, job: bool) -> Outcome:
    """As `run`, unless the same releases and job have run before. No time is kept."""
    source = package.job.read_text() if job and package.job else None
    inputs = (JAX_PINS, package.pins, package.imports, source, *package.variables.items())
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    stored = side.root / "answers" / f"{package.name}-{key}"
    if stored.exists():
        return Outcome(imported=True, numbers=pickle.loads(stored.read_bytes()))
    outcome = run(side, package, job=job, timed=False)
    if not outcome.error:
        stored.parent.mkdir(exist_ok=True)
        stored.write_bytes(pickle.dumps(outcome.numbers))
    return outcome
