"""Following a program's imports through its libraries, and collecting what jiffy lacks on the way."""

from __future__ import annotations

import bisect
import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jiffy.compat.checking import probing, reading, sources
from jiffy.compat.checking.sources import JAX_PACKAGES, Source

# How surely a file runs, from surest to least: as soon as the target does, once something is called, or behind a guard.
_Reach = tuple[str, bool]  # The guard or "", and whether it is later than the import.
_AT_ONCE, _LATER = ("", False), ("", True)


@dataclass(frozen=True)
class Finding:
    """One use of a name that jiffy lacks."""

    name: str
    problem: probing.Problem  # A name is "unsupported" if it can be imported, and raises when it is used.
    path: Path
    line: int
    cell: int | None  # In a notebook, counted from 1. `line` is then counted within the cell.
    package: str
    at_import: bool  # Whether importing the target fails here, unless there is a guard.
    guard: str | None  # "try", "hasattr", "version test", "TYPE_CHECKING" or "annotation".


@dataclass
class Survey:
    findings: list[Finding] = field(default_factory=list)
    files: int = 0
    libraries: set[str] = field(default_factory=set)  # The installed packages that were followed.
    unreadable: dict[Path, str] = field(default_factory=dict)
    not_installed: set[str] = field(default_factory=set)  # What the targets import, and so could not be followed.


class _Walk:
    def __init__(self, own_folders: Sequence[Path], installed: Sequence[Path]) -> None:
        self.own = {path.stem for folder in set(own_folders) - set(installed) for path in folder.iterdir()}
        self.finder = sources.Finder([*own_folders, *installed])
        self.survey = Survey()
        self.reached: dict[Source, _Reach] = {}
        self.read = functools.cache(self._read)
        self.is_followed = functools.cache(self._is_followed)
        self.meanings = functools.cache(self._meanings)

    def _read(self, source: Source) -> tuple[reading.Reading, list[int]]:
        try:
            tree, cells, broken = sources.parse(source.path)
            if broken:
                self.survey.unreadable[source.path] = f"cell {', '.join(map(str, broken))} is not Python"
            return reading.read(tree, source.package), cells
        except (SyntaxError, ValueError, OSError, LookupError, TypeError, RecursionError) as error:
            self.survey.unreadable[source.path] = f"{type(error).__name__}: {error}"
            return reading.Reading(), []

    def _is_followed(self, package: str) -> bool:
        return package not in (*JAX_PACKAGES, "jiffy") and (package in self.own or self.finder.uses_jax(package))

    def modules_in(self, name: str) -> list[Source]:
        """The files that run for a dotted name to be there."""
        if not self.is_followed(name.partition(".")[0]):
            return []
        return [source for module in sources.with_parents(name) if (source := self.finder.source(module))]

    def _meanings(self, name: str, depth: int = 0) -> list[tuple[str, str | None]]:
        """The names of JAX that this stands for, with their guards. A module may pass on what it has imported."""
        if name.partition(".")[0] in JAX_PACKAGES:
            return [(name, None)]
        if depth > 5 or not (modules := self.modules_in(name)):
            return []
        first, dot, rest = name.removeprefix(modules[-1].module).removeprefix(".").partition(".")
        return [
            (meaning, bound.guard or guard)
            for bound in self.read(modules[-1])[0].globals.get(first, ())
            for meaning, guard in self.meanings(bound.name + dot + rest, depth + 1)
        ]

    def follow(self, roots: dict[Source, _Reach]) -> None:
        pending = list(roots.items())
        while pending:
            source, reach = pending.pop()
            if source in self.reached and self.reached[source] <= reach:
                continue
            self.reached[source] = reach
            for use in self.read(source)[0].uses:
                top, onward = use.name.partition(".")[0], _through(reach, use)
                # A package may load its modules on first use, so an attribute leads on as an import does.
                pending += [(module, onward) for module in self.modules_in(use.name) if use.guard != "annotation"]
                if source in roots and onward == _AT_ONCE and not self.finder.exists(top):
                    self.survey.not_installed.add(top)

    def findings_in(self, source: Source) -> Iterator[Finding]:
        found, cells = self.read(source)
        for use in found.uses:
            guard, is_later = _through(self.reached[source], use)
            for name, its_guard in self.meanings(use.name):
                lack = probing.lack(name)
                if lack and (lack.problem == "missing" or use.role != "named"):
                    cell = bisect.bisect_right(cells, use.line)
                    line = use.line - cells[cell - 1] + 1 if cell else use.line
                    package = source.module.partition(".")[0]
                    is_importable = lack.problem != "missing" or (lack.is_deferred and package not in self.own)
                    at_import = not is_later and (not is_importable or use.role == "called")
                    yield Finding(
                        lack.name, lack.problem, source.path, line, cell or None, package, at_import, guard or its_guard
                    )


def _through(reach: _Reach, use: reading.Use) -> _Reach:
    return use.guard or reach[0], reach[1] or not use.at_import


def survey(targets: Sequence[str | Path], search_path: Sequence[str | Path] | None = None) -> Survey:
    """What jiffy lacks for some files, folders, notebooks, modules or distributions, and for the libraries they import.

    Libraries are looked for in `search_path`, by default `sys.path`.
    """
    own = [each for target in targets if Path(target).exists() for each in sources.at_path(Path(target))]
    installed = [Path(entry).absolute() for entry in (sys.path if search_path is None else search_path) if entry]
    walk = _Walk([root for _, root in own], installed)
    roots = {source: _AT_ONCE for source, _ in own}
    for target in map(str, targets):
        if Path(target).exists():
            if not sources.at_path(Path(target)):
                raise ValueError(f"There is no Python file or notebook in {target}.")
            continue
        if not (modules := walk.finder.modules_named(target)):
            raise ValueError(f"{target!r} is not a file, a folder, or a package that is installed here.")
        for module in modules:
            roots = {source: _LATER for source in walk.finder.sources_under(module)} | roots
            roots |= {source: _AT_ONCE for each in sources.with_parents(module) if (source := walk.finder.source(each))}
    walk.follow(roots)
    result = walk.survey
    result.findings = list(dict.fromkeys(each for source in sorted(walk.reached) for each in walk.findings_in(source)))
    result.files = len(walk.reached)
    result.libraries = {source.module.partition(".")[0] for source in walk.reached} - walk.own
    return result
