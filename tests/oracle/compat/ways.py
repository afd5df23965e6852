"""Starting Python as a user would, in this environment or in a new one."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import jiffy


def python(*arguments, executable=sys.executable, **options):
    return subprocess.run([executable, *arguments], capture_output=True, text=True, timeout=300, **options)


def output(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def environment_without_jax(folder):
    """A new environment that sees what this one has, except JAX. Give its Python and its site-packages."""
    venv.create(folder / "env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": str(folder / "env")})
    site, borrowed = Path(paths["purelib"]), folder / "borrowed"
    borrowed.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("jax", "jiffy")):
            (borrowed / entry.name).symlink_to(entry)
    (borrowed / "jiffy").symlink_to(Path(jiffy.__file__).parent)
    (site / "borrowed.pth").write_text(str(borrowed))
    return Path(paths["scripts"], "python"), site
