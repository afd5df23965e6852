"""`jiffy check`: what it finds in programs and their libraries, and what it leaves alone."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from jiffy.compat.checking import check, survey


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


@pytest.fixture
def found_in(tmp_path):
    def found(source):
        write(tmp_path, {"program.py": source})
        findings = survey([tmp_path / "program.py"], search_path=[]).findings
        return [(each.name, each.line, each.at_import, each.guard) for each in findings]

    return found


@pytest.mark.parametrize(
    "source",
    [
        "import jax\njax.numpy.nothing",
        "import jax.numpy\njax.numpy.nothing.deeper()",
        "import jax.numpy as jnp\nprint([jnp.nothing(x) for x in ()])",
        "from jax import numpy as np\nnp.nothing",
        "from jax.numpy import (sin,\n nothing)",
        "import jax; xp = jax.numpy\nxp.nothing",
        "import jax\ngetattr(jax.numpy, 'nothing')",
        "import importlib; xp = importlib.import_module('jax.numpy')\nxp.nothing",
        "import jax.numpy as jnp\nclass A(jnp.nothing): pass",
        "import jax.numpy as jnp\ndef f(x=jnp.nothing): pass",
        "import jax.numpy as jnp\ndef f(x: jnp.nothing): pass",
        "import jax.numpy as jnp\n@jnp.nothing\ndef f(): pass",
        "if input(): import jax.numpy as xp\nelif 1: xp.nothing",
        "try: import jax\nexcept ImportError: raise SystemExit(jax.numpy.nothing)",
    ],
)
def test_each_spelling_of_a_name(found_in, source):
    assert found_in(source) == [("jax.numpy.nothing", 2, True, None)]


@pytest.mark.parametrize(
    "source",
    [
        "import jax, jax.numpy as jnp, jaxlib\njax.jit(jnp.sin).lower, jax.Array.shape, jaxlib.__version__",
        "from jax._src.numpy.util import promote_dtypes\nimport jax.experimental.checkify, jax.version",
        "import jax.numpy as jnp\ndef f(jnp): return jnp.nothing",
        "import jax.numpy as jnp\njnp = object()\njnp.nothing",
        "import jax as jaxlib\njaxlib.jit",
        "from . import jax\njax.nothing",
        "import jax\njax.mine = 1\ngetattr(jax, 'nothing', None)",
        "import jax\n'jax.nothing'  # jax.nothing",
        "import jax\njax.config.update('jax_enable_x64', True)",
        "from jax.experimental.mosaic import Tile\ndef f(x: Tile): return isinstance(x, (int, Tile))\nT = int | Tile",
    ],
)
def test_what_works_is_not_reported(found_in, source):
    assert found_in(source) == []


@pytest.mark.parametrize(
    ("source", "guard"),
    [
        ("try:\n  jax.nothing\nexcept AttributeError:\n  pass", "try"),
        ("try:\n  jax.nothing\nexcept KeyError:\n  pass", None),
        ("try:\n  jax.nothing\nexcept Exception as error:\n  raise ValueError from error", None),
        ("with contextlib.suppress(ImportError):\n  from jax import nothing", "try"),
        ("if hasattr(jax, 'nothing'):\n  jax.nothing", "hasattr"),
        ("(hasattr(jax, 'nothing') and\n  jax.nothing)", "hasattr"),
        ("if 'jax_x' in jax.config.values:\n  jax.nothing", "hasattr"),
        ("if jax.__version_info__ < (0, 4):\n  jax.nothing", "version test"),
        ("if TYPE_CHECKING:\n  jax.nothing", "TYPE_CHECKING"),
        ("if not TYPE_CHECKING:\n  jax.nothing", None),
        ("if verbose:\n  jax.nothing", None),
    ],
)
def test_guards(found_in, source, guard):
    assert found_in(f"import jax\n{source}") == [("jax.nothing", 3, True, guard)]


def test_functions_run_later_and_see_later_imports(found_in):
    source = """
        from __future__ import annotations
        def f(x: jax.first):
            return jax.second
        def g():
            if not hasattr(jax, "third"):
                return
            jax.third
        import jax
    """
    assert found_in(source) == [("jax.second", 3, False, None), ("jax.third", 7, False, "hasattr")]


def test_a_refusal_is_found_where_it_is_used(tmp_path):
    source = """
        import jax
        from jax.experimental import jax2tf, pallas as pl
        pl.core_map(print)
        def later(): return jax2tf.convert(print)
        jax.config.update("jax_nothing", 1)
    """
    findings = survey([write(tmp_path, {"program.py": source})], search_path=[]).findings
    assert [(each.name, each.problem, each.line, each.at_import) for each in findings] == [
        ("jax.experimental.pallas.core_map", "unsupported", 3, True),
        ("jax.config.jax_nothing", "missing", 5, True),
        ("jax.experimental.jax2tf.convert", "unsupported", 4, False),
    ]


SITE = {
    "models/__init__.py": "import layers\nraise SystemExit('This must not run.')",
    "layers/__init__.py": "from . import dense\ndef later():\n    from . import rare",
    "layers/backend.py": "import jax.numpy as jnp",
    "layers/dense.py": "from .backend import jnp\njnp.in_dense",
    "layers/rare.py": "import jax\njax.in_rare",
    "layers/unused.py": "import jax\njax.in_unused",
    "layers/tests/test_dense.py": "import jax\njax.in_tests",
    "plain/__init__.py": "this is not Python",
    "jax_layers-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: jax-layers\nVersion: 1.0\n",
    "jax_layers-1.0.dist-info/RECORD": "layers/__init__.py,,\nlayers/dense.py,,\n",
}


def test_imports_are_followed_through_libraries(tmp_path):
    site = write(tmp_path / "site", SITE)
    own = write(tmp_path / "own", {"train.py": "import helper, plain, absent_package", "helper.py": "import models"})
    found = survey([own / "train.py"], search_path=[site])
    assert [(each.name, each.path, each.package, each.at_import) for each in found.findings] == [
        ("jax.numpy.in_dense", site / "layers/dense.py", "layers", True),
        ("jax.in_rare", site / "layers/rare.py", "layers", False),
    ]
    assert (found.libraries, found.not_installed, found.unreadable) == ({"models", "layers"}, {"absent_package"}, {})


@pytest.mark.parametrize("target", ["layers", "jax-layers"])
def test_an_installed_package_is_read_whole_without_its_tests(tmp_path, target):
    findings = survey([target], search_path=[write(tmp_path, SITE)]).findings
    at_import = {each.name: each.at_import for each in findings}
    assert at_import == {"jax.numpy.in_dense": True, "jax.in_rare": False, "jax.in_unused": False}


def test_a_notebook_is_reported_by_cell(tmp_path, capsys):
    cells = [
        ("markdown", "jax.in_prose"),
        ("code", "%pip install jax\nimport jax\nfiles = !ls"),
        ("code", "%%bash\njax.in_bash"),
        ("code", ["jax.jit?\n", "%timeit -n 3 jax.nothing()"]),
        ("code", "a cell that was left broken"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": source} for kind, source in cells]}
    assert check([str(write(tmp_path, {"lesson.ipynb": json.dumps(notebook)}))]) == 1
    lines = [line for line in capsys.readouterr().out.splitlines() if "lesson" in line]
    path = tmp_path / "lesson.ipynb"
    assert lines == [f"  {path}:cell 4:2: jax.nothing is missing", f"Could not read {path}: cell 5 is not Python"]


@pytest.mark.parametrize(
    ("files", "status", "shown"),
    [
        ({"a.py": "import jax\njax.jit", ".venv/b.py": "import jax.nothing"}, 0, "has every name"),
        ({"a.py": "try: import jax.nothing\nexcept ImportError: pass"}, 0, "a.py:1: jax.nothing is missing (try)"),
        ({"a.py": "import jax\nlambda: jax.nothing"}, 1, "lacks 1 name."),
        ({"a.py": "print 'old'"}, 2, "Could not read a.py: SyntaxError"),
        ({"a.ipynb": "[]"}, 2, "Could not read a.ipynb"),
        ({"a.txt": ""}, 2, "no Python file"),
    ],
)
def test_exit_status(tmp_path, monkeypatch, capsys, files, status, shown):
    monkeypatch.chdir(write(tmp_path, files))
    assert check(["."]) == status
    assert shown in "".join(capsys.readouterr())


def test_the_page_shows_what_is_printed(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs" / "checking.md").read_text()
    source, session, _ = re.findall(r"^```(?:python|console)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(write(tmp_path, {"train.py": source}))
    assert check(["train.py"]) == 1
    assert capsys.readouterr().out == session.partition("\n")[2]


def test_an_unknown_target_is_an_error(capsys):
    assert check(["no-such-thing"]) == 2
    assert "'no-such-thing' is not a file, a folder, or a package" in capsys.readouterr().err


def test_a_real_library_is_checked_without_loading_it_or_jax():
    source = """
import sys
from jiffy.compat.checking import survey
found = survey(["lineax"])
assert "equinox" in found.libraries and not [each for each in found.findings if each.at_import and not each.guard]
assert "jax.experimental.jax2tf.convert" in {each.name for each in found.findings}
assert not {"jax", "jaxlib", "lineax", "equinox"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
