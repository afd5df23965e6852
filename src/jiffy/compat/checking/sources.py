"""Finding source files by path, module or distribution, and parsing them. Nothing is imported."""

from __future__ import annotations

import ast
import functools
import importlib.metadata
import importlib.util
import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

JAX_PACKAGES = ("jax", "jaxlib")
_IMPORT = re.compile(rb"^([ \t]*)(?:import|from) +(\w+)", re.MULTILINE)
_TESTS = re.compile(r"tests?|test_.*|.*_test|conftest")
_TIMING = re.compile(r"^([ \t]*)%time(?:it)?(?: +-[nrp] *\d+| +-[oq])* +", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)(?:(?:\w+ *= *)?[%!?].*|[\w.]+\?+)$", re.MULTILINE)
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


class Source(NamedTuple):
    path: Path
    module: str

    @property
    def package(self) -> str:
        return self.module if self.path.stem == "__init__" else self.module.rpartition(".")[0]


def _files_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "site-packages" or (path / "pyvenv.cfg").exists():
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files_under(path)
        elif path.suffix in (".py", ".ipynb"):
            yield path


def _source(path: Path, root: Path) -> Source:
    return Source(path, ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))


def _root(path: Path) -> Path:
    """The folder that must be on Python's path for this file's own imports to work."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def at_path(path: Path) -> list[tuple[Source, Path]]:
    """The files at a path, each with its root. Hidden folders and virtual environments are left out."""
    files = [each.absolute() for each in (_files_under(path) if path.is_dir() else [path])]
    return [(_source(file, _root(file)), _root(file)) for file in files]


class Finder:
    """Finds modules as `import` would, given the folders on the path."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys(folders))
        self.places = functools.cache(self._places)
        self._imports = functools.cache(self._imports_of)

    def _places(self, module: str) -> list[Path]:
        """A module's file, a package's folder, or the folders of a namespace package."""
        parent, _, name = module.rpartition(".")
        if not name.isidentifier():
            return []
        namespace = []
        for folder in self.places(parent) if parent else self.folders:
            if (folder / name / "__init__.py").is_file():
                return [folder / name]
            if (folder / f"{name}.py").is_file():
                return [folder / f"{name}.py"]
            namespace += [folder / name] if (folder / name).is_dir() else []
        if namespace or parent or name in sys.modules:
            return namespace
        # An editable install may have a finder of its own.
        specs = [finder.find_spec(name, None) for finder in sys.meta_path if finder is not PathFinder]
        return [Path(each) for spec in specs if spec for each in spec.submodule_search_locations or ()]

    def exists(self, package: str) -> bool:
        """Whether a top-level module can be imported. It may be a compiled one."""
        if package in (*JAX_PACKAGES, *sys.modules) or not package or self.places(package):
            return True
        return importlib.util.find_spec(package) is not None

    def source(self, module: str) -> Source | None:
        files = [place / "__init__.py" if place.is_dir() else place for place in self.places(module)]
        return Source(files[0], module) if files and files[0].is_file() else None

    def sources_under(self, module: str) -> list[Source]:
        """The modules of an installed package, without its tests."""
        found = []
        for place in self.places(module):
            root = place.parents[module.count(".")]
            found += [_source(path, root) for path in (_files_under(place) if place.is_dir() else [place])]
        inside = [(each, each.module.removeprefix(module).split(".")) for each in found if each.path.suffix == ".py"]
        return [each for each, parts in inside if not any(map(_TESTS.fullmatch, parts))]

    def modules_named(self, name: str) -> list[str]:
        """The module of this name, or else the packages that the distribution of this name installs."""
        if self.places(name):
            return [name]
        path = list(map(str, self.folders))
        files = [file for each in importlib.metadata.distributions(name=name, path=path) for file in each.files or ()]
        modules = [
            _source(Path(file), Path()).module for file in files if file.suffix == ".py" and file.parts[0] != ".."
        ]
        # A distribution may add to another's package, as mujoco-mjx does.
        tops = {next(top for top in with_parents(module) if top in modules) for module in modules}
        return sorted(top for top in tops if not _TESTS.fullmatch(top))

    def _imports_of(self, package: str) -> set[tuple[str, bool]]:
        """What a package imports, and whether unconditionally. Far quicker than parsing it."""
        if package in sys.stdlib_module_names or package in (*JAX_PACKAGES, "jiffy"):
            return set()
        lines = {line for each in self.sources_under(package) for line in _IMPORT.findall(each.path.read_bytes())}
        return {(name.decode(), not indent) for indent, name in lines}

    def uses_jax(self, package: str) -> bool:
        """Whether an installed package imports JAX anywhere, or cannot do without a package that needs JAX."""
        needed = [package]
        for each in needed:
            for name, is_always in self._imports(each):
                if name in JAX_PACKAGES and (is_always or each == package):
                    return True
                if is_always and name not in needed:
                    needed.append(name)
        return False


def with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


class Parsed(NamedTuple):
    tree: ast.Module
    cells: list[int]  # For a notebook, the line of the tree at which each cell starts.
    broken_cells: list[int]  # Those that are not Python, and are left out.


def parse(path: Path) -> Parsed:
    with warnings.catch_warnings(action="ignore"):  # Such as invalid escapes, which are their authors' business.
        if path.suffix != ".ipynb":
            return Parsed(ast.parse(path.read_bytes()), [], [])
        lines: list[str] = []
        starts, broken = [], []
        for number, cell in enumerate(json.loads(path.read_bytes())["cells"], 1):
            starts.append(len(lines) + 1)
            text = "".join(cell["source"])
            if cell["cell_type"] == "code" and (not text.startswith("%%") or text.startswith(_PYTHON_CELL_MAGICS)):
                # The text as it is comes first, as a line of plain Python may start with the operator `%`.
                python = next(filter(_is_python, (text, _MAGIC.sub(r"\1pass", _TIMING.sub(r"\1", text)))), None)
                lines += (python or "").split("\n")
                broken += [number] if python is None else []
        return Parsed(ast.parse("\n".join(lines)), starts, broken)


def _is_python(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True
