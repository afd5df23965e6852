"""The code in the README and the tutorial runs, and prints what those pages show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parents[2]


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_readme_sample_prints_what_is_shown(tmp_path):
    (source,), (session,) = ([text for kind, text in blocks("README.md") if kind == k] for k in ("python", "console"))
    typed, _, shown = session.partition("\n")
    command = shlex.split(typed.removeprefix("$ "))
    (tmp_path / command[-1]).write_text(source)
    done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", shown)


def test_the_tutorial_prints_and_plots_what_is_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = blocks("docs/tutorial.md"), {}
    # The page as it would be if it were written now: each piece of code, then what it prints, if anything.
    rewritten = []
    for source in (text for kind, text in page if kind == "python"):
        exec(source, names)
        rewritten.append(("python", source))
        if printed := capsys.readouterr().out:
            rewritten.append(("text", printed))
    assert rewritten == page

    plot = imread(tmp_path / "tutorial.png")
    assert plot.shape == imread(ROOT / "docs" / "tutorial.png").shape and plot[..., :3].std() > 0


@pytest.mark.parametrize("page, count", [("refs.md", 4), ("many-devices.md", 2)])
def test_a_page_prints_what_is_shown(page, count):
    shown = blocks(f"docs/{page}")[:count]
    source, printed = ("".join(text for kind, text in shown if kind == k) for k in ("python", "text"))
    command, environment = (
        [sys.executable, "-m", "jiffy", "run", "-c", source],
        os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout) == ("", printed) and printed
