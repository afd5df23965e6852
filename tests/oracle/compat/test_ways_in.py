"""`install()` and the `jiffy` command, each in processes of their own."""

import os
import sys
from pathlib import Path

import jax
import pytest
from ways import output, python

import jiffy
from jiffy.compat import version

WHICH = "import jax.numpy; print(jax.numpy.__spec__.name)"


def test_install_gives_the_same_modules_under_both_names():
    source = """
import importlib, sys, jiffy
jiffy.install()
jiffy.install()
import jax
for path in "numpy numpy.linalg lax scipy.special tree_util core extend.core interpreters.ad _src.dtypes".split():
    assert importlib.import_module("jax." + path) is importlib.import_module("jiffy." + path), path
assert jax.jit is jiffy.jit and jax.core is jiffy.core and jax.numpy.__spec__.name == "jiffy.numpy"
assert "jaxlib._jax" not in sys.modules and "jit" in dir(jax)
try:
    import jax.nothing
except ModuleNotFoundError as error:
    print(jax.__version__, jiffy.__version__, error.name)
"""
    assert output("-c", source).split() == [version.__version__, jiffy.__version__, "jax.nothing"]


def test_install_after_importing_jax_says_so_and_changes_nothing():
    finders = list(sys.meta_path)
    with pytest.raises(RuntimeError, match="already imported"):
        jiffy.install()
    assert sys.meta_path == finders and sys.modules["jax"] is jax and jax.Array is not jiffy.Array


def test_variables_set_between_install_and_importing_jax_count():
    source = """
import os, jiffy
jiffy.install()
jiffy.config.update("jax_debug_nans", True)
os.environ.update(JAX_ENABLE_X64="1", JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")
del os.environ["JAX_DISABLE_JIT"]
import jax
print(jax.numpy.ones(1).dtype, jax.device_count(), jax.config.jax_disable_jit, jax.config.jax_debug_nans)
"""
    assert output("-c", source, env=os.environ | {"JAX_DISABLE_JIT": "1"}) == "float64 3 False True\n"


CHILDREN = f"""
import multiprocessing, multiprocessing.forkserver, subprocess, sys

def which():
    import jax.numpy
    return jax.numpy.__spec__.name

if __name__ == "__main__":
    multiprocessing.forkserver.ensure_running()
    import jiffy
    jiffy.install()
    subprocess.run([sys.executable, "-c", {WHICH!r}])
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(which), flush=True)
"""


def test_the_children_of_install_get_jiffy(tmp_path):
    (tmp_path / "program.py").write_text(CHILDREN)
    assert output(tmp_path / "program.py").split() == ["jiffy.numpy"] * 4


def test_import_loads_nothing_slow():
    source = "import sys, jiffy; jiffy.device_put(1.0) + 1; print(*sys.modules)"
    assert not {"scipy", "ml_dtypes", "llvmlite", "opt_einsum", "jax"} & set(output("-c", source).split())


PROGRAM = """
import multiprocessing, os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax.numpy as jnp

def describe():
    return jnp.__spec__.name, jnp.ones(1).dtype.name

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], *describe(), *pool.apply(describe))
    sys.exit(7)
"""


@pytest.mark.parametrize("target", [["my program.py"], ["-m", "my program"]])
def test_run_behaves_as_python_and_children_inherit(tmp_path, target):
    (tmp_path / "my program.py").write_text(PROGRAM)
    done = python("-m", "jiffy", "run", *target, "--help", "a b", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (7, "['--help', 'a b'] jiffy.numpy float64 jiffy.numpy float64\n")


def test_run_wins_whatever_the_path_and_keeps_the_users_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("customised = True")
    source = f"""
import sys
sys.path.insert(0, {str(Path(jax.__file__).parents[1])!r})
import jax.numpy, sitecustomize
print(jax.numpy.__spec__.name, sitecustomize.customised)
"""
    shown = output("-m", "jiffy", "run", "-c", source, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert shown == "jiffy.numpy True\n"


def test_run_finds_this_environments_commands_without_activation(tmp_path):
    (tmp_path / "pytest").mkdir()  # A folder with nothing to run does not hide the command.
    (tmp_path / "test_which.py").write_text(f"def test_it():\n    {WHICH}\n    assert False")
    done = python("-m", "jiffy", "run", "pytest", "-qs", cwd=tmp_path, env=os.environ | {"PATH": os.defpath})
    assert done.returncode == 1 and done.stdout.startswith("jiffy.numpy\n")


@pytest.mark.parametrize(
    "target", [["./job"], ["sh", "job"], ["--", "./job"], ["script"], ["./script.py"], ["app"], ["python", "script"]]
)
def test_run_tells_commands_from_scripts(tmp_path, target):
    (tmp_path / "app").mkdir()
    files = dict.fromkeys(["script", "script.py", "app/__main__.py"], WHICH)
    for name, text in (files | {"job": "#!/bin/sh\nyes | head -n 0\npython script"}).items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    done = python("-m", "jiffy", "run", *target, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("jiffy.numpy\n", "")


def test_run_names_what_it_cannot_find():
    done = python("-m", "jiffy", "run", "no such thing")
    assert (done.returncode, done.stderr) == (1, "jiffy: there is no script or command called 'no such thing'.\n")


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_run_has_its_own_help(flag):
    assert output("-m", "jiffy", "run", flag).startswith("usage: jiffy run")


@pytest.mark.parametrize("options", [["-I"], ["-uE"], ["-W", "ignore", "-I"], ["python", "-I"]])
def test_run_refuses_options_that_would_give_jax_itself(options):
    done = python("-m", "jiffy", "run", *options, "-c", WHICH)
    assert (done.returncode, done.stdout) == (1, "") and "ignores PYTHONPATH" in done.stderr


def test_run_passes_on_options_that_only_look_like_those():
    assert output("-m", "jiffy", "run", "-Wignore::ImportWarning", "-uc", WHICH, "-I") == "jiffy.numpy\n"


def test_a_failing_program_looks_as_it_does_under_python():
    ours, plain = python("-m", "jiffy", "run", "-c", "1 / 0"), python("-c", "1 / 0")
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)


def test_info():
    facts = dict(line.split(":", 1) for line in output("-m", "jiffy", "info").splitlines())
    assert (facts["devices"].strip(), int(facts["threads"])) == ("cpu:0", jiffy.num_threads())


def test_clearing_the_cache_deletes_only_compiled_code(tmp_path):
    env = os.environ | {"JIFFY_CACHE_DIR": str(tmp_path)}
    (tmp_path / "notes.txt").touch()
    output("-c", "import jiffy; jiffy.jit(lambda x: x * 3)(1.0)", env=env)
    assert len(list(tmp_path.iterdir())) > 1
    output("-m", "jiffy", "cache", "clear", env=env)
    assert [entry.name for entry in tmp_path.iterdir()] == ["notes.txt"]


def test_check_gives_the_status_of_what_it_found(tmp_path):
    (tmp_path / "good.py").write_text("import jax\njax.jit")
    (tmp_path / "bad.py").write_text("import jax\njax.nothing")
    good, bad = (python("-m", "jiffy", "check", name, cwd=tmp_path) for name in ("good.py", "bad.py"))
    assert (good.returncode, bad.returncode) == (0, 1) and "bad.py:2" in bad.stdout


def test_the_example_learns(tmp_path):
    shown = output(Path(__file__).parents[3] / "examples" / "train_mlp.py", cwd=tmp_path)
    assert int(shown.split()[-1].rstrip("%")) >= 98
