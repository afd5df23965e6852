"""The findings as text."""

from __future__ import annotations

import itertools
import sys
from pathlib import Path

from jiffy.compat.checking.findings import Finding, survey

_HEADINGS = (
    "These stop an import:",
    "These raise if the code that uses them runs:",
    "These are guarded, so the code probably does without them:",
)


def _severity(finding: Finding) -> int:
    return 2 if finding.guard else 0 if finding.at_import else 1


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _line(finding: Finding) -> str:
    cell = f"cell {finding.cell}:" if finding.cell else ""
    guard = f" ({finding.guard})" if finding.guard else ""
    return f"  {_shown(finding.path)}:{cell}{finding.line}: {finding.name} is {finding.problem}{guard}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check(targets: list[str]) -> int:
    """Print what jiffy lacks for these paths and packages.

    The exit status is 0 if nothing unguarded is lacking, 1 if something is, and 2 if a target could not be read.
    """
    try:
        found = survey(targets)
    except (ValueError, OSError) as error:
        print(f"jiffy: {error}", file=sys.stderr)
        return 2
    for severity, findings in itertools.groupby(sorted(found.findings, key=_severity), _severity):
        print(_HEADINGS[severity], *dict.fromkeys(map(_line, findings)), "", sep="\n")
    for path, reason in found.unreadable.items():
        print(f"Could not read {_shown(path)}: {reason}")
    if found.not_installed:
        print(f"Not installed here, and so not checked: {', '.join(sorted(found.not_installed))}.")
    libraries = f", with those of {', '.join(sorted(found.libraries))}" if found.libraries else ""
    lacking = {finding.name for finding in found.findings if not finding.guard}
    verdict = f"jiffy lacks {_count(len(lacking), 'name')}" if lacking else "jiffy has every name that is needed"
    print(f"Read {_count(found.files, 'file')}{libraries}; {verdict}.")
    return 1 if lacking else 2 if found.unreadable else 0
