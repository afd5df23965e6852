"""Runs the examples in docs/compatibility.md, in jiffy and in JAX, and holds each to what the page says of it.

JAX is slow to compile and its version is pinned, so it gets a fixed third of the examples unless JIFFY_TEST_SWEEP=1.
"""

import ast
import importlib
import os
import re
import traceback
import zlib
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest

import jiffy

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
PAGE = (Path(__file__).parents[2] / "docs" / "compatibility.md").read_text()
SOURCE = Path(jiffy.__file__).parent
ARRAY_LIBRARIES = "numpy lax random nn scipy image ops".split()
SUBMODULES = "experimental scipy.fft scipy.linalg scipy.ndimage scipy.signal scipy.special scipy.stats".split()
SUBMODULES += ["scipy.interpolate", "scipy.spatial.transform"]


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows(*titles):
    """The cells of each row, from the example on."""
    tables = [re.findall(r"^\| (?!---)(.*) \|$(?!\n\| ---)", section(title), re.MULTILINE) for title in titles]
    assert all(tables)
    return [[cell.strip("`") for cell in line.split(" | ")[1:]] for table in tables for line in table]


RESULTS = rows("Different numbers", "Execution", "What jiffy accepts and JAX refuses")
REFUSALS = rows("Unsupported arguments and features")


@cache
def names(package):
    for module in SUBMODULES:
        importlib.import_module(f"{package.__name__}.{module}")
    preamble = section("Examples on this page").partition("```python")[2].partition("```")[0]
    namespace = {"jax": package}
    exec(preamble.replace("import jax\n", ""), namespace)
    return namespace


def run(example, package):
    return eval(example, names(package))


def is_sampled(example):
    return SWEEP or not zlib.crc32(example.encode()) % 3


def assert_gives(example, package, stated):
    if package is jax and not is_sampled(example):
        return
    if stated == "error":
        # Neither a misspelt name nor a missing one passes for a refusal.
        with pytest.raises((NotImplementedError, ValueError, TypeError, RuntimeError)):
            run(example, package)
    elif stated == "runs":
        run(example, package)
    elif stated not in ("varies", "never returns", "needs a GPU", "newer"):
        want = float(stated == "True" if stated in ("True", "False") else stated)
        np.testing.assert_allclose(np.asarray(run(example, package), float), want, rtol=2e-3)


@pytest.mark.parametrize("example, ours, theirs", RESULTS)
def test_each_library_gives_the_stated_result(example, ours, theirs):
    assert_gives(example, jiffy, ours)
    assert_gives(example, jax, theirs)


@pytest.mark.parametrize("example", [row[0] for row in rows("Random streams that differ") if is_sampled(row[0])])
def test_listed_streams_differ(example):
    ours, theirs = (np.asarray(run(example, package), float) for package in (jiffy, jax))
    assert ours.shape == theirs.shape and not np.allclose(ours, theirs, rtol=0.02, atol=0.02)


def refusal(example):
    """The places, as (file, line), through which jiffy's refusal passed."""
    before = jiffy.config.jax_traceback_filtering
    jiffy.config.update("jax_traceback_filtering", "off")
    try:
        with pytest.raises(NotImplementedError) as caught:
            run(example, jiffy)
    finally:
        jiffy.config.update("jax_traceback_filtering", before)
    return {(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(caught.tb)}


@pytest.mark.parametrize("example, theirs", REFUSALS)
def test_what_is_unsupported_is_refused(example, theirs):
    assert refusal(example)
    assert_gives(example, jax, theirs)


def test_every_function_that_can_refuse_is_on_the_page():
    reached = set().union(*(refusal(example) for example, _ in REFUSALS))
    unlisted = [
        f"{path.relative_to(SOURCE)}: {function.name}"
        for library in ARRAY_LIBRARIES
        for path in (SOURCE / library).rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef)
        and any(getattr(node, "id", None) == "NotImplementedError" for node in ast.walk(function))
        and not any((path, line) in reached for line in range(function.lineno, function.end_lineno + 1))
    ]
    assert unlisted == []
