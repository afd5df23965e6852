"""The code on these pages runs, and prints what they show."""

import pytest
from test_manual import blocks


@pytest.mark.parametrize("name", ["random", "specialised-tools"])
def test_a_page_prints_what_is_shown(name, capsys):
    page, names, rewritten = blocks(f"docs/{name}.md"), {}, []
    for source in (text for kind, text in page if kind == "python"):
        exec(source, names)
        rewritten += [("python", source), ("text", capsys.readouterr().out)]
    assert rewritten == page
