"""`install()`, `jiffy run` and the shim, each in processes of their own."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import jax
import pytest

import jiffy


def python(*arguments, executable=sys.executable, **options):
    return subprocess.run([executable, *arguments], capture_output=True, text=True, timeout=300, **options)


def output(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_install_gives_the_same_modules_under_both_names():
    source = """
import importlib, sys, jiffy
jiffy.install()
jiffy.install()
import jax
for path in "numpy numpy.linalg lax scipy.special tree_util core extend.core interpreters.ad _src.dtypes".split():
    assert importlib.import_module("jax." + path) is importlib.import_module("jiffy." + path), path
assert jax.jit is jiffy.jit and jax.core is jiffy.core and jax.numpy.__name__ == "jiffy.numpy"
assert "jaxlib" not in sys.modules and "jit" in dir(jax)
try:
    import jax.nothing
except ModuleNotFoundError as error:
    print(jax.__version__, jiffy.__version__, error.name)
"""
    assert output("-c", source).split() == [jax.__version__, jiffy.__version__, "jax.nothing"]


def test_install_after_importing_jax_says_so_and_changes_nothing():
    finders = list(sys.meta_path)
    with pytest.raises(RuntimeError, match="already imported"):
        jiffy.install()
    assert sys.meta_path == finders and sys.modules["jax"] is jax and jax.Array is not jiffy.Array


def test_import_loads_nothing_slow():
    source = "import sys, jiffy; jiffy.device_put(1.0) + 1; print(*sys.modules)"
    assert not {"scipy", "ml_dtypes", "llvmlite", "opt_einsum", "jax"} & set(output("-c", source).split())


PROGRAM = """
import multiprocessing, os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax.numpy as jnp

def describe():
    return jnp.__name__, jnp.ones(1).dtype.name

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
print(jax.numpy.__name__, sitecustomize.customised)
"""
    shown = output("-m", "jiffy", "run", "-c", source, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert shown == "jiffy.numpy True\n"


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


def test_the_shim_refuses_where_jax_is_installed():
    done = python("-m", "jiffy", "shim", "install")
    assert done.returncode == 1 and "pip uninstall jax jaxlib" in done.stderr


def test_the_shim_installs_and_removes_completely(tmp_path):
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": str(tmp_path / "env")})
    site, executable = Path(paths["purelib"]), Path(paths["scripts"], "python")
    # The new environment sees what this one has, except JAX.
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("jax", "jiffy")):
            (borrowed / entry.name).symlink_to(entry)
    (borrowed / "jiffy").symlink_to(Path(jiffy.__file__).parent)
    (site / "borrowed.pth").write_text(str(borrowed))

    for _ in range(2):
        output("-m", "jiffy", "shim", "install", executable=executable)
    source = "import jax.numpy, jaxlib, importlib.metadata as m; print(jax.numpy.__name__, m.version('jaxlib'))"
    assert output("-c", source, executable=executable) == "jiffy.numpy 0.10.2+jiffy\n"
    output("-m", "jiffy", "shim", "remove", executable=executable)
    assert [entry.name for entry in site.iterdir()] == ["borrowed.pth"]


def test_the_example_learns(tmp_path):
    shown = output(Path(__file__).parents[3] / "examples" / "train_mlp.py", cwd=tmp_path)
    assert int(shown.split()[-1].rstrip("%")) >= 98
