"""Arithmetic on symbolic sizes, against the same arithmetic on integers."""

import itertools
import operator
import random

import jax
import numpy as np
import pytest
from jax import core, export
from jax.errors import InconclusiveDimensionOperation

from jiffy._engine.base.symbolic.substitution import Substitution

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, core.max_dim, core.min_dim]


@pytest.mark.parametrize("constraints", [[], ["a >= b + 2", "b <= 5"], ["mod(a, 3) == 0", "a * b >= 6"]])
def test_every_answer_holds_for_all_values(constraints):
    rng, (a, b) = random.Random(0), export.symbolic_shape("a, b", constraints=constraints)
    holds = [lambda a, b, text=text: eval(text, {"mod": operator.mod, "a": a, "b": b}) for text in constraints]
    points = [pair for pair in itertools.product([1, 2, 3, 6, 7, 30], repeat=2) if all(h(*pair) for h in holds)]
    numbers = [min(a.scope.variables(size.terms)) for size in (a, b)]
    substitutions = [Substitution(a.scope, dict(zip(numbers, point))) for point in points]

    def draw(depth):
        """A size, and its value at each point."""
        if not depth or rng.random() < 0.2:
            number = rng.randint(-4, 6)
            return rng.choice([*zip((a, b), zip(*points)), (number, [number] * len(points))])
        apply, (x, xs), (y, ys) = rng.choice(ARITHMETIC), draw(depth - 1), draw(depth - 1)
        return (x, xs) if 0 in ys else (apply(x, y), list(map(apply, xs, ys)))

    answered = 0
    for _ in range(200):
        (x, xs), (y, ys) = draw(3), draw(1)
        assert [substitute(x) for substitute in substitutions] == list(xs)
        assert x != y or list(xs) == list(ys)
        for compare in (operator.ge, operator.gt):
            try:
                answer = compare(x, y)
            except InconclusiveDimensionOperation:
                continue
            answered += 1
            assert set(map(compare, xs, ys)) == {answer}, (x, y)
    assert answered > 150


def test_what_is_proved():
    a, b, c = export.symbolic_shape("a, b, c", constraints=["a >= b", "b >= 8", "c == 2 * b"])
    assert (a + b) * (a - b) // (a + b) == a - b and (4 * a + 3) % 2 == 1 and a // 2 * 2 + a % 2 == a
    assert a >= 8 and a * b >= b and a % b < b and core.min_dim(a, 16) <= a and c // 2 == b and c % 2 == 0
    assert np.prod((a, 4)) == np.int32(4) * a == a * np.array(4) and len({c, 2 * b}) == 1
    assert a != b and a != 8 and str((2 * a * a - b + 1, a // 2)) == "(2*a^2 + 1 - b, floordiv(a, 2))"


def test_placeholders():
    assert str(export.symbolic_shape("(n, _, 3, ...)", like=(1, 2, 3, 4, 5))) == "(n, 2, 3, 4, 5)"
    specs = export.symbolic_args_specs((np.ones((2, 3)), {"k": np.ones(2, "i")}, 1.0), ["n, ...", "n", None])
    assert str(jax.tree.map(lambda spec: spec.shape, specs)) == "((n, 3), {'k': (n,)}, ())"
    assert specs[0].shape[0] == specs[1]["k"].shape[0] and export.symbolic_shape("") == ()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a b", {}, "cannot be read"),
        ("a / 2", {}, "holds 'a / 2'"),
        ("print(1, 2)", {}, "holds 'print"),
        ("_", {}, "no size for it"),
        ("a, 3", {"like": (1, 2)}, "where the array has 2"),
        ("a", {"like": (1, 2)}, "has 1 sizes"),
        ("a", {"constraints": ["a > 2"]}, ">=, <= or =="),
        ("a", {"constraints": ["a <= 0"]}, "can never hold"),
        ("a", {"constraints": ["a >= 2"], "scope": export.SymbolicScope()}, "`scope` or `constraints`"),
    ],
)
def test_bad_shapes(text, options, message):
    with pytest.raises(ValueError, match=message):
        export.symbolic_shape(text, **options)
