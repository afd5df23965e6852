"""Runs inside one side: imports a package, runs its job, and pickles what happened.

A job is a file with a function `prepare`, which builds a model and returns a function of no arguments. That function
does the work, and returns a dictionary of pytrees of numbers.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import pickle
import runpy
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

MOST_REPEATS = 20
SECONDS_OF_REPEATS = 0.5


def assert_side(side: str) -> None:
    import jax

    ours = side == "jiffy"
    for name in ("jax", "jaxlib"):
        installers = [found.read_text("INSTALLER") for found in importlib.metadata.distributions(name=name)]
        assert len(installers) == 1 and (installers == ["jiffy\n"]) == ours, f"{name} was installed by {installers}"
    assert ("jiffy" in sys.modules) == ours
    assert not ours or jax.Array is sys.modules["jiffy"].Array


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    import jax

    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return result, time.perf_counter() - start


def run_job(path: str, repeat: bool) -> dict[str, Any]:
    import jax

    prepare = runpy.run_path(path)["prepare"]
    work, preparing = timed(prepare)
    results, calling = timed(work)
    numbers = {name: [np.array(leaf) for leaf in jax.tree.leaves(tree)] for name, tree in results.items()}
    if not repeat:
        return {"numbers": numbers}
    later = [timed(work)[1]]
    while len(later) < MOST_REPEATS and sum(later) < SECONDS_OF_REPEATS:
        later.append(timed(work)[1])
    return {"numbers": numbers, "first": preparing + calling, "steady": min(later)}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("side")
    parser.add_argument("output", type=Path)
    parser.add_argument("modules", nargs="+")
    parser.add_argument("--job")
    parser.add_argument("--repeat", action="store_true")
    options = parser.parse_args()

    outcome: dict[str, Any] = {"imported": False}
    try:
        # The package comes first, as in a script: some set variables that JAX reads when it is imported.
        for module in options.modules:
            importlib.import_module(module)
        assert_side(options.side)
        outcome["imported"] = True
        options.output.write_bytes(pickle.dumps(outcome))  # The job may end the process.
        if options.job:
            outcome |= run_job(options.job, options.repeat)
    except Exception as error:
        traceback.print_exc()
        outcome["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
    options.output.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main()
