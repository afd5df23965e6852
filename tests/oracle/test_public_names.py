"""JAX's public names against jiffy's: which exist, their docstrings and their signatures.

Run this file as a script to rewrite the list of missing names in docs/compatibility.md.
"""

import csv
import enum
import importlib
import inspect
import textwrap
import typing
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "compatibility.md"
START, END = "<!-- missing names: start -->\n", "<!-- missing names: end -->\n"

NAMES = defaultdict(list)
for entry in csv.DictReader((HERE / "jax_public_names.tsv").read_text().splitlines(), delimiter="\t"):
    NAMES[entry["module"]].append(entry["name"])

# Libraries call these by position, so only their names are compared.
FOR_LIBRARIES = """
    ad_checkpoint api_util distributed experimental.checkify experimental.hijax extend interpreters monitoring
""".split()
FOR_USERS = [module for module in NAMES if not module.removeprefix("jax.").startswith(tuple(FOR_LIBRARIES))]

ABSENT = object()
SENTINEL = "a private marker for 'not given'"
EMPTY = inspect.Parameter.empty


def look_up(package, module, name):
    """What `import package.module` then `module.name` gives, where `module` is spelled as in JAX."""
    path = package + module.removeprefix("jax")
    try:
        value = getattr(importlib.import_module(path), name, ABSENT)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        return ABSENT
    # A name that exists only so that libraries can be imported, and raises when used, counts as missing.
    return ABSENT if getattr(value, "__module__", None) == "jiffy.compat.unsupported" else value


def missing_names_section():
    missing = {module: [n for n in names if look_up("jiffy", module, n) is ABSENT] for module, names in NAMES.items()}
    total, count = sum(map(len, NAMES.values())), sum(map(len, missing.values()))
    lines = [f"jiffy has {total - count:,} of the {total:,} public names of JAX 0.10.2. These {count} are missing:", ""]
    for module, names in missing.items():
        if names:
            text = f"- `{module}`: " + ", ".join(f"`{name}`" for name in names)
            lines.append(textwrap.fill(text, 120, subsequent_indent="  "))
    return "\n".join(lines) + "\n"


def test_the_docs_list_exactly_the_missing_names():
    documented = PAGE.read_text().partition(START)[2].partition(END)[0]
    assert documented == missing_names_section(), "Run `python tests/oracle/test_public_names.py` to update it."


def functions(module):
    """The names in a module that are functions in JAX, with jiffy's and JAX's versions."""
    for name in NAMES[module]:
        ours, theirs = look_up("jiffy", module, name), look_up("jax", module, name)
        is_type = inspect.isclass(theirs) or typing.get_origin(theirs) is not None
        if ours is not ABSENT and callable(theirs) and not is_type:
            yield name, ours, theirs


@pytest.mark.parametrize("module", FOR_USERS)
def test_functions_have_docstrings(module):
    assert [name for name, ours, _ in functions(module) if not (ours.__doc__ or "").strip()] == []


def comparable(default):
    """A default value in a form that is equal across the two libraries."""
    if isinstance(default, enum.Enum):
        return default.name
    if default is EMPTY:
        return "required"
    if isinstance(default, np.dtype) or hasattr(default, "dtype") and inspect.isclass(default):
        return np.dtype(default).name
    if isinstance(default, np.generic):
        return default.item()
    if default is None or isinstance(default, (bool, int, float, str, tuple, frozenset)):
        return default
    return getattr(default, "__name__", SENTINEL)


def signature_faults(ours, theirs):
    """The ways in which a call that JAX accepts would fail, or mean something else. Optional additions are fine."""
    have, want = (list(inspect.signature(function).parameters.values()) for function in (ours, theirs))
    positional = [p for p in have if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    by_keyword = {p.name: p for p in have if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    matched = []
    for position, p in enumerate(want):
        if p.name.startswith("_"):
            continue
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            continue
        at_position = positional[position] if position < len(positional) else None
        match = at_position if p.kind is p.POSITIONAL_ONLY else by_keyword.get(p.name)
        matched.append(match)
        if match is None:
            yield f"no `{p.name}`"
        elif p.kind is p.POSITIONAL_OR_KEYWORD and match is not at_position:
            yield f"`{p.name}` is not at position {position}"
        elif comparable(p.default) == SENTINEL and match.default is not EMPTY:
            continue
        elif p.default is not EMPTY and comparable(match.default) != comparable(p.default):
            yield f"`{p.name}` defaults to {comparable(match.default)!r}, not {comparable(p.default)!r}"
    if not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in want):
        for p in (*positional, *by_keyword.values()):
            if p.default is EMPTY and p not in matched:
                yield f"`{p.name}` is required"


def has_signature(function):
    try:
        return inspect.signature(function) is not None
    except ValueError:
        return False


@pytest.mark.parametrize("module", FOR_USERS)
def test_functions_have_jaxs_signatures(module):
    faults = {
        f"{module}.{name}: {fault}"
        for name, ours, theirs in functions(module)
        if has_signature(theirs)
        for fault in signature_faults(ours, theirs)
    }
    assert not faults, "\n".join(sorted(faults))


def test_signature_check_sees_each_kind_of_fault():
    def theirs(x, /, a, b=1, *, c=None): ...

    assert not list(signature_faults(lambda y, a, b=1, c=None, extra=0: 0, theirs))
    assert list(signature_faults(lambda x, a, b=2, *, d: 0, theirs)) == [
        "`b` defaults to 2, not 1",
        "no `c`",
        "`d` is required",
    ]
    assert "`a` is not at position 1" in signature_faults(lambda x, b, a, c=None: 0, theirs)


if __name__ == "__main__":
    before, _, rest = PAGE.read_text().partition(START)
    PAGE.write_text(before + START + missing_names_section() + END + rest.partition(END)[2])
