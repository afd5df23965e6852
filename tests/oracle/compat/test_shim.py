"""The shim beside pip. Small wheels, made here, stand for JAX and for the libraries that require it."""

import sys
import zipfile

import pytest
from ways import environment_without_jax, output, python

from jiffy.compat.version import __version__ as VERSION

WHICH = "import jax.numpy; print(jax.numpy.__spec__.name)"


class Environment:
    def __init__(self, folder):
        folder.mkdir()
        self.executable, self.site = environment_without_jax(folder)

    def run(self, *arguments):
        return python(*arguments, executable=self.executable)

    def output(self, *arguments):
        return output(*arguments, executable=self.executable)

    def shim(self, action):
        return self.output("-m", "jiffy", "shim", action)

    def pip(self, *arguments):
        return self.output("-m", "pip", "--isolated", "--disable-pip-version-check", *arguments)

    def state(self):
        return self.output("-c", "from jiffy.compat import shim; print(shim.state())").strip()

    def is_empty(self):
        return [path.name for path in self.site.rglob("*") if path.name != "__pycache__"] == ["borrowed.pth"]


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path / "first")


@pytest.fixture
def offer(tmp_path):
    """Write a wheel, and give the arguments with which pip installs from those written, and nothing else."""

    def write(name, version, *requirements):
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}/__init__.py": "",
            f"{name}/numpy.py": "",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {each}\n" for each in requirements),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in (files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}).items():
                wheel.writestr(path, text)
        return "install", "--no-index", "--find-links", tmp_path

    return write


def test_it_refuses_where_jax_is_installed():
    done = python("-m", "jiffy", "shim", "install")
    assert done.returncode == 1 and "pip uninstall jax jaxlib" in done.stderr


def test_it_installs_and_removes_completely(env):
    for _ in range(2):
        env.shim("install")
    source = "import jax.numpy, jaxlib, importlib.metadata as m; print(jax.numpy.__spec__.name, m.version('jaxlib'))"
    done = env.run("-c", f"{source}; print(jax.__version__, jaxlib.__version__)")
    assert (done.stdout.split(), done.stderr) == (["jiffy.numpy", VERSION, VERSION, VERSION], "")
    assert env.shim("remove") == "Removed the shim.\n" and env.is_empty()
    assert env.shim("remove") == "The shim is not installed.\n"


def test_it_satisfies_what_flax_requires_on_this_python(env, offer):
    env.shim("install")
    offer("jax", "0.12.2")
    env.pip(*offer("library", "1", "jax>=0.11.1" if sys.version_info >= (3, 12) else "jax>=0.10.0"), "library")
    assert env.output("-c", WHICH) == "jiffy.numpy\n"


@pytest.mark.parametrize(("shim_first", "gets"), [(True, "jiffy.numpy\n"), (False, "jax.numpy\n")])
def test_what_pip_freezes_installs_elsewhere(env, offer, tmp_path, shim_first, gets):
    env.shim("install")
    frozen = env.pip("freeze", "--path", env.site).split()
    assert frozen == [f"jax=={VERSION}", f"jaxlib=={VERSION}"]
    other = Environment(tmp_path / "other")
    if shim_first:
        other.shim("install")
    offer("jaxlib", VERSION)
    other.pip(*offer("jax", VERSION), *frozen)
    assert other.output("-c", WHICH) == gets


@pytest.mark.parametrize(
    ("version", "how"), [("0.12.2", "--upgrade"), ("0.12.2", "--ignore-installed"), (VERSION, "--force-reinstall")]
)
def test_importing_the_jax_that_replaced_it_warns_until_the_user_chooses(env, offer, tmp_path, version, how):
    env.shim("install")
    env.pip(*offer("jax", version), how, "jax")
    (tmp_path / "program.py").write_text(f"\n{WHICH}")
    done = env.run(tmp_path / "program.py")
    assert done.stdout == "jax.numpy\n" and done.stderr.count("program.py:2: RuntimeWarning: This is JAX itself") == 1
    assert env.state() == f"replaced by JAX itself (jax {version})"
    for way in (["-m", "jiffy", "run", "-c", WHICH], ["-c", f"import jiffy; jiffy.install(); {WHICH}"]):
        done = env.run(*way)
        assert (done.stdout, done.stderr) == ("jiffy.numpy\n", "")

    env.shim("remove")
    done = env.run("-c", WHICH)
    assert (done.stdout, done.stderr, env.state()) == ("jax.numpy\n", "", "not installed")


def test_the_warnings_way_back_to_jiffy_works(env, offer):
    env.shim("install")
    env.pip(*offer("jax", "0.12.2"), "--upgrade", "jax")
    env.pip("uninstall", "--yes", "jax", "jaxlib")
    env.shim("install")
    done = env.run("-c", WHICH)
    assert (done.stdout, done.stderr) == ("jiffy.numpy\n", "")


@pytest.mark.parametrize("action", ["install", "remove"])
def test_the_first_releases_shim_works_and_gives_way(env, action):
    files = {
        "jax/__init__.py": "from jiffy.compat.hook import become_jax as _become_jax\n_become_jax(globals())\n",
        "jaxlib/__init__.py": "from jaxlib.version import __version__\n",
        "jaxlib/version.py": "from jiffy.compat.version import __version__, __version_info__\n",
    }
    for name in ("jax", "jaxlib"):
        files[f"{name}-0.10.2+jiffy.dist-info/METADATA"] = f"Name: {name}\nVersion: 0.10.2+jiffy\n"
        files[f"{name}-0.10.2+jiffy.dist-info/INSTALLER"] = "jiffy\n"
    for path, text in files.items():
        (env.site / path).parent.mkdir(exist_ok=True)
        (env.site / path).write_text(text)
    assert env.output("-c", f"import jaxlib; {WHICH}") == "jiffy.numpy\n"
    env.shim(action)
    assert not list(env.site.glob("*+jiffy*")) and env.is_empty() == (action == "remove")


def test_each_stub_is_of_the_module_that_the_name_imports(env):
    env.shim("install")
    source = """
import importlib, re, sys
from pathlib import Path
site = Path(sys.argv[1])
for path in {*site.glob("jax/**/*.pyi")} - {site / "jax/__init__.pyi"}:
    name = ".".join(path.relative_to(site).with_suffix("").parts).removesuffix(".__init__")
    exec(f"import {name} as module")
    text = path.read_text()
    if text.endswith("import *\\n"):
        assert module is importlib.import_module(text.split()[1]), name
    assert all(hasattr(module, each) for each in re.findall(r"^(\\w+): Any", text, re.MULTILINE)), name
    print(name)
"""
    names = env.output("-c", source, env.site).split()
    assert {"jax.numpy.linalg", "jax.core", "jax.extend.core", "jax.experimental.layout", "jax.lib"} <= set(names)
