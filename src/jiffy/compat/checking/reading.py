"""The imported names that one file uses, each spelled in full, with when it is used and what guards it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

_CATCH_A_MISSING_NAME = {"AttributeError", "BaseException", "Exception", "ImportError", "ModuleNotFoundError"}
_CATCH_A_MISSING_NAME |= {"NotImplementedError"}
_IMPORTERS = ("importlib.import_module", "pytest.importorskip")
_SETTERS = ("jax.config.update", "jax.config.read")
# Each guard, by what the names in the test of an `if` look like.
_TESTS = {
    "TYPE_CHECKING": re.compile(r"\bTYPE_CHECKING\b"),
    "hasattr": re.compile(r"\b(hasattr|getattr|dir|find_spec|values config)\b"),
    "version test": re.compile(r"version", re.IGNORECASE),
}


# A name that only raises does no harm where it is merely imported, or serves as a type.
Role = Literal["called", "passed", "named"]


class Use(NamedTuple):
    name: str
    line: int
    role: Role
    at_import: bool
    guard: str | None


class _Binding(NamedTuple):
    name: str
    guard: str | None = None


@dataclass
class Reading:
    uses: list[Use] = field(default_factory=list)
    globals: dict[str, list[_Binding]] = field(default_factory=dict)


def _words(nodes: Iterable[ast.AST]) -> list[str]:
    parts = (part for node in nodes for part in ast.walk(node))
    return [word for part in parts if (word := getattr(part, "id", None) or getattr(part, "attr", None))]


def _guard_of(test: ast.expr) -> str | None:
    words = " ".join(_words([test]))
    return next((guard for guard, pattern in _TESTS.items() if pattern.search(words)), None)


def _text(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class _Reader(ast.NodeVisitor):
    """Functions are read last, as they run last: by then, the names around them are all bound."""

    def __init__(self, package: str) -> None:
        self.package, self.reading = package, Reading()
        self.scopes = [self.reading.globals]
        self.at_import, self.evaluates_annotations = True, True
        self.guard: str | None = None
        self.role: Role = "passed"
        self.branches = 0
        self.functions: list[tuple[Any, list[dict[str, list[_Binding]]], str | None]] = []

    def read(self, tree: ast.Module) -> Reading:
        self.block(tree.body)
        self.at_import = False
        for function, around, guard in self.functions:
            self.guard = guard
            parameters = [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]
            self.scopes = [*around, {name: [] for name in parameters}]
            self.block(function.body if isinstance(function.body, list) else [function.body])
        return self.reading

    @contextmanager
    def branch(self, guard: str | None) -> Iterator[None]:
        before = self.guard
        self.guard, self.branches = before or guard, self.branches + 1
        yield
        self.guard, self.branches = before, self.branches - 1

    def block(self, nodes: Iterable[ast.AST]) -> None:
        before = self.guard
        for node in nodes:
            self.visit(node)
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return | ast.Continue):
                self.guard = self.guard or _guard_of(node.test)  # The rest of the block is its `else`.
        self.guard = before

    def bind(self, local: str, found: list[_Binding]) -> None:
        """In a branch, the name may also keep what it had."""
        kept = self.scopes[-1].get(local, []) if self.branches else []
        self.scopes[-1][local] = list(
            dict.fromkeys([*kept, *[each._replace(guard=each.guard or self.guard) for each in found]])
        )

    def use(self, found: Iterable[_Binding], line: int, role: Role | None = None) -> None:
        for name, guard in found:
            self.reading.uses.append(Use(name, line, role or self.role, self.at_import, self.guard or guard))

    def resolve(self, node: ast.expr) -> list[_Binding]:
        """The imported things that an expression may stand for."""
        if isinstance(node, ast.Name):
            return next((scope[node.id] for scope in reversed(self.scopes) if node.id in scope), [])
        if isinstance(node, ast.Attribute):
            return [each._replace(name=f"{each.name}.{node.attr}") for each in self.resolve(node.value)]
        if isinstance(node, ast.Call) and node.args and (text := _text(node.args[-1])):
            if getattr(node.func, "id", None) == "getattr" and len(node.args) == 2:
                return self.resolve(ast.Attribute(node.args[0], text))
            if len(node.args) == 1 and text[0] != "." and any(f.name in _IMPORTERS for f in self.resolve(node.func)):
                return [_Binding(text)]
        return []

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            whole = _Binding(alias.name)
            self.use([whole], alias.lineno, "named")
            top = alias.name.partition(".")[0]
            self.bind(alias.asname or top, [whole if alias.asname else _Binding(top)])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        parents = self.package.split(".")[: self.package.count(".") + 2 - node.level] if node.level else []
        # A relative import outside any package leads nowhere, and keeps its dot so that it matches nothing.
        module = ".".join([*parents, *filter(None, [node.module])])
        for alias in node.names:
            name = module if alias.name == "*" else f"{module}.{alias.name}"
            found = [_Binding(name)]
            self.use(found, alias.lineno, "named")
            self.bind(alias.asname or alias.name, found)
            self.evaluates_annotations &= name != "__future__.annotations"

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self.bind(node.id, [])
        else:
            self.use(self.resolve(node), node.lineno)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.visit(node.value)
        is_generic = any(each.name.startswith("typing.") for each in self.resolve(node.value))
        (self.types if is_generic else self.block)([node.slice])

    def visit_BinOp(self, node: ast.BinOp) -> None:
        (self.types if isinstance(node.op, ast.BitOr) else self.block)([node.left, node.right])

    def visit_Constant(self, node: ast.Constant) -> None:
        """The inherited method is slow, and there is nothing inside."""

    def visit_Attribute(self, node: ast.Attribute) -> None:
        # To set an attribute, only its owner must exist.
        if found := self.resolve(node if isinstance(node.ctx, ast.Load) else node.value):
            self.use(found, node.lineno)
        else:
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        self.use(self.resolve(node), node.lineno)
        self.called(node.func)
        if node.args and (setting := _text(node.args[0])):
            setters = [each for each in self.resolve(node.func) if each.name in _SETTERS]
            self.use([each._replace(name=f"jax.config.{setting}") for each in setters], node.lineno)
        if getattr(node.func, "id", None) in ("isinstance", "issubclass"):
            self.block(node.args[:1])
            self.types(node.args[1:])
        else:
            self.block([*node.args, *node.keywords])

    def types(self, nodes: Iterable[ast.AST]) -> None:
        before, self.role = self.role, "named"
        self.block(nodes)
        self.role = before

    def called(self, function: ast.expr) -> None:
        if found := self.resolve(function):
            self.use(found, function.lineno, "called")
        else:
            self.visit(function)

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        found = self.resolve(node.value) if node.value else []
        (self.types if found else self.block)([node.value] if node.value else [])
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Name):
                self.bind(target.id, found)
            else:
                self.visit(target)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.annotations([node.annotation], self.at_import)
        self.visit_Assign(node)

    def annotations(self, nodes: list[ast.expr | None], is_evaluated: bool = True) -> None:
        with self.branch(None if is_evaluated and self.evaluates_annotations else "annotation"):
            self.types(filter(None, nodes))

    def visit_Lambda(self, node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.block(filter(None, [*node.args.defaults, *node.args.kw_defaults]))
        self.functions.append(
            (node, [scope for scope in self.scopes if not isinstance(scope, _ClassScope)], self.guard)
        )

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        for decorator in node.decorator_list:
            self.called(decorator)
        self.annotations(
            [node.returns, *[each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]]
        )
        self.visit_Lambda(node)
        self.bind(node.name, [])

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        for decorator in node.decorator_list:
            self.called(decorator)
        self.block([*node.bases, *node.keywords])
        self.inside(node.body, _ClassScope())
        self.bind(node.name, [])

    def visit_ListComp(self, node: Any) -> None:
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self.inside([*[part for each in node.generators for part in (each.iter, each.target, *each.ifs)], *results], {})

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def inside(self, nodes: Iterable[ast.AST], scope: dict[str, list[_Binding]]) -> None:
        self.scopes.append(scope)
        self.block(nodes)
        self.scopes.pop()

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        self.visit(node.test)
        guard, is_negated = _guard_of(node.test), isinstance(node.test, ast.UnaryOp)
        for part, is_for_checkers in ((node.body, not is_negated), (node.orelse, is_negated)):
            with self.branch(None if guard == "TYPE_CHECKING" and not is_for_checkers else guard):
                self.block(part if isinstance(part, list) else [part])

    visit_IfExp = visit_If

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        guard = None
        for value in node.values:
            with self.branch(guard):
                self.visit(value)
            guard = guard or _guard_of(value)

    def visit_Try(self, node: ast.Try) -> None:
        recovering = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
        caught = _words(each.type or ast.Name("BaseException") for each in recovering)
        with self.branch(None if _CATCH_A_MISSING_NAME.isdisjoint(caught) else "try"):
            self.block([*node.body, *node.handlers, *node.orelse])
        self.block(node.finalbody)

    def visit_With(self, node: ast.With) -> None:
        self.block(node.items)
        words = _words(node.items)
        with self.branch("try" if "suppress" in words and _CATCH_A_MISSING_NAME.intersection(words) else None):
            self.block(node.body)


class _ClassScope(dict[str, list[_Binding]]):
    """The names of a class's body, which its methods do not see."""


def read(tree: ast.Module, package: str) -> Reading:
    """`package` is where the file's relative imports start."""
    return _Reader(package).read(tree)
