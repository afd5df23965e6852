"""A factorisation, a sort or a loop that a program asks for twice is done once, unless it has an effect."""

import numpy as np
from test_structure import Built, f32

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.compiler.loops.schedule import Loop


def loops(built):
    return sum(type(step) is Loop for step in built.steps)


def repeated(x, by=2.0, each=lambda: None):
    return lax.fori_loop(0, 5, lambda _, x: (each(), x * by)[1], x)


def test_a_solve_and_a_determinant_share_their_factors():
    assert Built(lambda a: (jnp.linalg.solve(a, a[0]), jnp.linalg.slogdet(a)), f32(50, 50)).calls.count("getrf") == 1


def test_quantiles_share_their_sort():
    one, three = (Built(lambda x, n=n: [jnp.quantile(x, q / 4) for q in range(n)], f32(50_000)) for n in (1, 3))
    assert loops(three) == loops(one) > 0


def test_only_loops_that_compute_the_same_are_merged():
    assert loops(Built(lambda x: (repeated(x), repeated(x)), f32(3))) == 1
    assert jiffy.jit(lambda x: [repeated(x, by) for by in (2.0, 3.0, 2.0)])(1.0) == [32, 243, 32]
    assert [np.signbit(y) for y in jiffy.jit(lambda x: (repeated(x, 0.0), repeated(x, -0.0)))(1.0)] == [False, True]


def test_loops_with_effects_all_run():
    seen = []
    note = lambda: jiffy.debug.callback(seen.append, 0)  # noqa: E731
    twice = jiffy.jit(lambda x: repeated(x, each=note))
    jiffy.jit(lambda x: twice(x) + twice(x))(1.0)
    assert len(seen) == 10


def test_what_one_branch_did_is_not_there_for_the_other():
    def f(p, x):
        return lax.cond(p, lambda: repeated(x), lambda: -repeated(x)) + repeated(x)

    assert [jiffy.jit(f)(p, 1.0) for p in (True, False)] == [64, 0]


def test_a_checkpoint_still_does_its_loop_again():
    def total(wrap):
        return loops(Built(jiffy.value_and_grad(wrap(lambda x: jnp.sin(repeated(x)).sum())), f32(3)))

    assert total(jiffy.checkpoint) == total(lambda f: f) + 1
