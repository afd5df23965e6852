"""Type checkers and completion see the public names, which Python loads only on first use."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import grimp
import jedi
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import jiffy
from jiffy.compat import shim

PACKAGE = Path(jiffy.__file__).parent
STUBS = sorted(PACKAGE.rglob("__init__.pyi"))

PROGRAM = """
import jax
import jax.numpy as jnp
from jax import lax, nn, random
from jax.core import Tracer
from jax.scipy.special import logsumexp

def loss(w: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.sum(nn.relu(x @ w) ** 2).mean() + logsumexp(jnp.abs(w).T.astype(jnp.bfloat16)) + jnp.pi

x = random.normal(random.key(0), (3, 3))
step = jax.jit(jax.vmap(jax.grad(loss)))
step.lower(x, x), lax.scan(divmod, x, x), jax.P("x"), jnp.linalg.norm(x.at[0].set(1.0)), isinstance(x, Tracer)
reveal_type(x)  # Array
reveal_type(step)  # PjitFunction
reveal_type(jnp.sort(x).reshape(-1).shape)  # tuple[
reveal_type(jax.grad(loss))  # def (
jnp.summ(x)  # "summ"
x.summ()  # "summ"
jax.jitt(loss)  # "jitt"
lax.scann  # "scann"
nn.relu(x, slope=2)  # "slope"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with jiffy and the shim in it."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "jiffy").symlink_to(PACKAGE)
    for path, text in shim._files("jax").items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def test_mypy_accepts_a_program_and_finds_its_typos(site, tmp_path):
    programs = {"shimmed.py": PROGRAM, "direct.py": PROGRAM.replace("import jax\n", "import jiffy as jax\n")}
    programs["direct.py"] = re.sub(r"(import|from) jax\b", r"\1 jiffy", programs["direct.py"])
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
    # Without site-packages, JAX itself is out of sight, and NumPy's stubs need not be read.
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", *programs]
    env = os.environ | {"MYPYPATH": str(site)}
    shown = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300).stdout
    expected = {n: line.partition("  # ")[2] for n, line in enumerate(PROGRAM.split("\n"), 1) if "  # " in line}
    for name in programs:
        found = {int(n): text for n, text in re.findall(rf"^{name}:(\d+): (?:error|note): (.*)", shown, re.M)[::-1]}
        assert found.keys() == expected.keys(), shown
        assert all(text in found[n] for n, text in expected.items()), shown


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("jax.ji", "jit"),
        ("jnp.su", "sum"),
        ("jax.lax.sca", "scan"),
        ("jax.random.nor", "normal"),
        ("jax.nn.rel", "relu"),
        ("jnp.zeros(3).resh", "reshape"),
    ],
)
@pytest.mark.parametrize("package", ["jiffy", "jax"])
def test_completion(site, package, typed, name):
    code = f"import {package} as jax, {package}.numpy as jnp\n{typed}"
    project, environment = jedi.Project(site, sys_path=[str(site)]), jedi.InterpreterEnvironment()
    found = {each.name: each for each in jedi.Script(code, project=project, environment=environment).complete()}
    assert found[name].get_signatures()[0].params


def module_of(path):
    return ".".join(path.parent.relative_to(PACKAGE.parent).parts)


def imports_of(stub):
    for node in ast.parse(stub.read_text()).body:
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)


@pytest.mark.parametrize("eager", ["0", "1"])
def test_every_name_in_a_stub_loads(eager):
    names = [f"{module_of(stub)}.{name}" for stub in STUBS for _, name in imports_of(stub)]
    assert len(names) > 800
    done = subprocess.run(
        [sys.executable, "-"],
        input="\n".join(["import jiffy", *names, "assert jiffy.nn.relu.__module__ == 'jiffy.nn'"]),
        env=os.environ | {"EAGER_IMPORT": eager},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_no_import_circle_crosses_a_folder():
    """The import-layer check does not read stubs, whose imports are as real as any late one."""
    graph = grimp.build_graph("jiffy", cache_dir=None)
    for stub in STUBS:
        for module, name in imports_of(stub):
            imported = f"{module_of(stub)}.{module or name}"
            if imported in graph.modules:
                graph.add_import(importer=module_of(stub), imported=imported)
    modules = sorted(graph.modules)
    imported = [graph.find_modules_directly_imported_by(module) for module in modules]
    _, circles = connected_components(
        np.array([[m in each for m in modules] for each in imported]), connection="strong"
    )
    folders = {}
    for module, circle in zip(modules, circles):
        is_package = PACKAGE.parent.joinpath(*module.split(".")).is_dir()
        folders.setdefault(circle, set()).add(module if is_package else module.rpartition(".")[0])
    assert [each for each in folders.values() if len(each) > 1] == []
