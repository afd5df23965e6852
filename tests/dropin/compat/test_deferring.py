"""A library imports although it names something inside JAX that jiffy lacks, unless it asks whether that is there."""

import importlib
import itertools
import re
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from jiffy.compat import paths, unsupported
from jiffy.compat.checking import survey

numbers = itertools.count()


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        name = f"library{next(numbers)}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return name

    return write


@pytest.mark.parametrize(
    "source",
    [
        "from jax._src.numpy.vectorize import _absent as found",
        "from jax._src.interpreters.batching import absent as found",
        "from jax._src.no_such.module import absent as found",
        "from jax.lax import psend as found",
        "import jax; found = jax.lax.precv",
        "import jax\nclass Holder:\n  kind = jax.core.Absent\nfound = Holder.kind",
        "import contextlib\nwith contextlib.nullcontext():\n  from jax.extend.core import absent as found",
    ],
)
def test_the_error_waits_until_the_name_is_used(library, source):
    name = library(source)
    found = importlib.import_module(name).found
    with pytest.raises(NotImplementedError, match=f"does not support jax.*{found.__name__}"):
        found()
    assert [finding.at_import for finding in survey([name]).findings if finding.at_import] == []


@pytest.mark.parametrize(
    "source",
    [
        "try:\n  from jax._src.core import absent as found\nexcept ImportError:\n  found = None",
        "try:\n  with open(__file__):\n    found = jax.core.absent\nexcept AttributeError:\n  found = None",
        "try:\n  from {inner} import found\nexcept ImportError:\n  found = None",
        "from contextlib import suppress\nfound = None\nwith suppress(AttributeError):\n  found = jax.core.absent",
        "try:\n  import jax._src.nor_this as found\nexcept ImportError:\n  found = None",
        "found = getattr(jax.core, 'absent', None)",
        "found = hasattr(jax.lax, 'psend') or None",
    ],
)
def test_a_library_that_asks_learns_that_it_is_absent(library, source):
    inner = library("from jax.core import absent as found")
    assert importlib.import_module(library("import jax\n" + source.format(inner=inner))).found is None


def test_a_misspelt_public_name_or_one_in_a_function_fails_at_once(library):
    with pytest.raises(ImportError, match="sinn"):
        importlib.import_module(library("from jax.lax import sinn"))
    with pytest.raises(AttributeError, match="absent"):
        jax.core.absent()


def test_each_missing_public_name_can_be_imported(library):
    page = (Path(__file__).parents[3] / "docs" / "compatibility.md").read_text()
    rows = re.findall(
        r"- `([\w.]+)`: ([^-<]+)", page.partition("<!-- missing names: start -->")[2].partition("<!--")[0]
    )
    listed = {(module, name) for module, names in rows for name in re.findall(r"\w+", names)}
    for module, name in listed:
        assert unsupported.is_refusal(getattr(importlib.import_module(library(f"from {module} import {name}")), name))
    table = paths.MISSING_NAMES.items()
    assert {(f"jax.{path}".rstrip("."), name) for path, names in table for name in names.split()} <= listed


def test_the_class_of_c_can_be_subclassed():
    from jax._src.numpy.index_tricks import CClass

    assert type("Own", (CClass,), {})()[jnp.ones(2), jnp.zeros(2)].tolist() == [[1, 0], [1, 0]]
