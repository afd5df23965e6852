"""Symbolic shapes as users write them. The text is parsed with Python's grammar, and never run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from typing import Any

from jiffy._engine.base import here
from jiffy._engine.base.sizes import as_size, is_symbolic, max_size, min_size
from jiffy._engine.base.symbolic.scope import Scope
from jiffy._engine.base.symbolic.size import HIGHEST_DEGREE, size_of
from jiffy._engine.core.types_of import ShapeDtypeStruct, typeof
from jiffy._engine.trees.flattening import broadcast_prefix, is_none, tree_flatten

_FUNCTIONS: dict[str, Any] = {"floordiv": operator.floordiv, "mod": operator.mod, "max": max_size, "min": min_size}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_SIGNS: dict[type, tuple[int, ...]] = {ast.GtE: (1,), ast.LtE: (-1,), ast.Eq: (1, -1)}


def _bad(text: str, problem: str) -> ValueError:
    return ValueError(f"{here()}: the symbolic shape or constraint {text!r} {problem}.")


def _parsed(text: str) -> ast.expr:
    if not isinstance(text, str):
        raise _bad(text, "must be a string")
    try:
        return ast.parse(" ".join(text.replace("^", "**").split()) or "()", mode="eval").body
    except SyntaxError as error:
        raise _bad(text, f"cannot be read: {error.msg}") from None


def _size(node: ast.expr, scope: Scope, text: str) -> Any:
    match node:
        case ast.Constant(int(value)) if type(value) is int:
            return value
        case ast.Name(name) if name != "_":
            return size_of(scope, scope.variable(name))
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _size(operand, scope, text) * (-1 if type(sign) is ast.USub else 1)
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(exponent))) if exponent <= HIGHEST_DEGREE:
            return _size(left, scope, text) ** exponent
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_size(left, scope, text), _size(right, scope, text))
        case ast.Call(ast.Name(name), [left, right], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_size(left, scope, text), _size(right, scope, text))
    raise _bad(text, f"holds {ast.unparse(node)!r}. Use names, integers, +, -, *, ^, floordiv, mod, max and min")


class SymbolicScope(Scope):
    """Size variables that belong together, with constraints such as `"a >= 2*b"`, `"a <= 64"` or `"mod(a, 8) == 0"`."""

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        super().__init__()
        if isinstance(constraints_str, str):
            raise _bad(constraints_str, "must be in a list or a tuple of constraints")
        for text in constraints_str:
            match _parsed(text):
                case ast.Compare(left, [relation], [right]) if type(relation) in _SIGNS:
                    excess = _size(left, self, text) - _size(right, self, text)
                    for side in [excess * sign for sign in _SIGNS[type(relation)]]:
                        self._require(side, text)
                case _:
                    raise _bad(text, "must be two sizes with >=, <= or == between them")

    def _require(self, not_negative: Any, text: str) -> None:
        if (not_negative.high if is_symbolic(not_negative) else not_negative) < 0:
            raise _bad(text, "can never hold")
        if is_symbolic(not_negative):
            self.constrain(not_negative.terms)

    def __repr__(self) -> str:
        return f"SymbolicScope({[f'{self.text(fact)} >= 0' for fact in self.constraints]})"


def _scope_for(constraints: Sequence[str], scope: SymbolicScope | None) -> SymbolicScope:
    if scope is not None and constraints:
        raise ValueError(
            f"{here()}: a scope keeps the constraints that it was made with. Give `scope` or `constraints`."
        )
    return SymbolicScope(constraints) if scope is None else scope


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Any, ...]:
    """The sizes in a text such as `"batch, 2*n + 1, 3"`. Each name stands for any integer from 1.

    `_` is the size that `like` has in that place, and a final `...`, or None for the text, is all its other sizes.
    """
    text, scope = "..." if shape_spec is None else shape_spec, _scope_for(constraints, scope)
    whole = _parsed(text)
    nodes = list(whole.elts) if isinstance(whole, ast.Tuple) else [whole]
    if nodes and isinstance(nodes[-1], ast.Constant) and nodes[-1].value is ...:
        nodes[-1:] = [ast.Name("_")] * (1 if like is None else len(like) - len(nodes) + 1)
    if like is not None and len(like) != len(nodes):
        raise _bad(text, f"has {len(nodes)} sizes, but is for an array of shape {tuple(like)}")
    sizes: list[Any] = []
    for node, given in zip(nodes, [None] * len(nodes) if like is None else like):
        is_placeholder = isinstance(node, ast.Name) and node.id == "_"
        if is_placeholder and given is None:
            raise _bad(text, f"leaves axis {len(sizes)} to `like`, which has no size for it")
        size = as_size(given) if is_placeholder else _size(node, scope, text)
        if given is not None and not is_symbolic(size) and size != given:
            raise _bad(text, f"has {size} for axis {len(sizes)}, where the array has {given}")
        sizes.append(size)
    return tuple(sizes)


def symbolic_args_specs(
    args: Any, shapes_specs: Any, constraints: Sequence[str] = (), scope: SymbolicScope | None = None
) -> Any:
    """A `ShapeDtypeStruct` for each array in `args`, shaped by the text for it in `shapes_specs`, a tree prefix."""
    scope = _scope_for(constraints, scope)
    leaves, tree = tree_flatten(args)
    if type(args) is tuple and type(shapes_specs) is list:
        shapes_specs = tuple(shapes_specs)

    def spec(leaf: Any, text: str | None) -> ShapeDtypeStruct:
        given = leaf if isinstance(leaf, ShapeDtypeStruct) else typeof(leaf)
        return ShapeDtypeStruct(symbolic_shape(text, scope=scope, like=given.shape), given.dtype)

    return tree.unflatten(map(spec, leaves, broadcast_prefix(shapes_specs, args, is_none)))


def is_symbolic_dim(p: Any) -> bool:
    """Whether a size is symbolic, and not an integer."""
    return is_symbolic(p)
