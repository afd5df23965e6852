"""Loops, branches and custom rules nested in each other, under stacks of transformations.

Each wrapper turns a function of (state, weight) into another, once with jiffy's construct and once in plain Python.
The plain version, run in NumPy and differenced, is the reference.
"""

import itertools
import os
import random

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

STEPS = np.array([0.9, 1.1])
X, W = np.array([0.4, -0.7]), 0.8


@pytest.fixture(autouse=True)
def x64():
    with jiffy.enable_x64(True):
        yield


def plain_scan(f):
    def run(x, w):
        total = 0
        for step in STEPS[::-1]:
            total, x = total + x, f(x * step, w)
        return x + 0.1 * total

    return run


def scan(f):
    def run(x, w):
        x, xs = lax.scan(lambda x, step: (f(x * step, w), x), x, STEPS, reverse=True)
        return x + 0.1 * xs.sum(0)

    return run


def plain_loop(f):
    def run(x, w):
        for i in range(1 + int(w > 1)):
            x = f(x, w) + 0.1 * i
        return x

    return run


def while_loop(f):
    def run(x, w):
        return lax.while_loop(lambda s: s[0] < w, lambda s: (s[0] + 1, f(s[1], w) + 0.1 * s[0]), (0, x))[1]

    return run


def fori_loop(f):
    return lambda x, w: lax.fori_loop(0, 1 + jnp.int32(w > 1), lambda i, x: f(x, w) + 0.1 * i, x)


def plain_branch(f):
    return lambda x, w: f(x, w) if w < 1 else x * x * w


def cond(f):
    return lambda x, w: lax.cond(w < 1, f, lambda x, w: x * x * w, x, w)


def switch(f):
    return lambda x, w: lax.switch(jnp.int32(w > 1) + 1, [lambda: x, lambda: f(x, w), lambda: x * x * w])


def custom_jvp(f):
    # The function itself has no derivative, so any stack that loses the rule gives a wrong answer.
    wrapped = jiffy.custom_jvp(lambda x, w: lax.stop_gradient(f(x, w)))
    wrapped.defjvp(lambda primals, tangents: (wrapped(*primals), jiffy.jvp(f, primals, tangents)[1]))
    return wrapped


def custom_vjp(f):
    wrapped = jiffy.custom_vjp(lambda x, w: lax.stop_gradient(f(x, w)))
    wrapped.defvjp(lambda *args: (wrapped(*args), args), lambda args, ct: jiffy.vjp(f, *args)[1](ct))
    return wrapped


def saving_everything(f):
    return jiffy.checkpoint(f, policy=jiffy.checkpoint_policies.everything_saveable)


WRAPPERS = {
    "scan": (scan, plain_scan),
    "while": (while_loop, plain_loop),
    "fori": (fori_loop, plain_loop),
    "cond": (cond, plain_branch),
    "switch": (switch, plain_branch),
    "jit": (jiffy.jit, lambda f: f),
    "remat": (jiffy.checkpoint, lambda f: f),
    "saving": (saving_everything, lambda f: f),
    "custom_jvp": (custom_jvp, lambda f: f),
    "custom_vjp": (custom_vjp, lambda f: f),
    "vmap": (
        lambda f: lambda x, w: jiffy.vmap(f, (0, None))(jnp.stack([x, -0.5 * x]), w).sum(0),
        lambda f: lambda x, w: f(x, w) + f(-0.5 * x, w),
    ),
}


def nested(names):
    ours, plain = (lambda x, w: jnp.sin(x * w + x[::-1])), (lambda x, w: np.sin(x * w + x[::-1]))
    for name in reversed(names):
        ours, plain = WRAPPERS[name][0](ours), WRAPPERS[name][1](plain)
    return (lambda w: jnp.sum(ours(X * w, w) ** 2)), (lambda w: np.sum(plain(X * w, w) ** 2))


def difference(f, h=1e-4):
    return lambda w: (f(w + h) - f(w - h)) / (2 * h)


def forward(f):
    return lambda w: jiffy.jvp(f, (w,), (jnp.ones_like(w),))[1]


def each(f):
    return lambda ws: np.array([f(w) for w in ws])


def grad_of_vmap(f):
    return jiffy.grad(lambda ws: jiffy.vmap(f)(ws).sum())


# name: (the transformation of a function of a batch, the order of the derivative that it gives)
STACKS = {
    "vmap": (jiffy.vmap, 0),
    "grad": (lambda f: each(jiffy.grad(f)), 1),
    "vmap grad": (lambda f: jiffy.jit(jiffy.vmap(jiffy.grad(f))), 1),
    "grad vmap": (lambda f: jiffy.jit(grad_of_vmap(f)), 1),
    "grad grad": (lambda f: each(jiffy.jit(jiffy.grad(jiffy.grad(f)))), 2),
    "grad vmap grad": (lambda f: jiffy.jit(grad_of_vmap(jiffy.grad(f))), 2),
    "jvp": (lambda f: jiffy.jit(jiffy.vmap(forward(f))), 1),
    "grad jvp": (lambda f: each(jiffy.jit(jiffy.grad(forward(f)))), 2),
    "jvp grad": (lambda f: each(jiffy.jit(forward(jiffy.grad(f)))), 2),
    "linearize": (lambda f: each(jiffy.jit(lambda w: jiffy.linearize(f, w)[1](1.0))), 1),
}


def cases():
    """Every pair of wrappers under a stack drawn for it, and some triples. The sweep has every stack."""
    rng, sweep = random.Random(0), os.environ.get("JIFFY_TEST_SWEEP")
    pairs = list(itertools.product(WRAPPERS, repeat=2))
    triples = [tuple(rng.choices(list(WRAPPERS), k=3)) for _ in range(100 if sweep else 6)]
    for names in (pairs if sweep else rng.sample(pairs, 40)) + triples:
        stacks = [s for s in STACKS if "custom_vjp" not in names or ("jvp" not in s and s != "linearize")]
        for stack in stacks if sweep else [rng.choice(stacks)]:
            if names[:-1].count("custom_jvp") and "custom_vjp" in names[names.index("custom_jvp") :]:
                continue  # The outer rule would need forward mode through the inner function.
            yield pytest.param(names, stack, id=f"{stack} of {' of '.join(names)}")
    for outer, inner in itertools.product(["scan", "while", "cond", "remat"], ["custom_jvp", "custom_vjp"]):
        yield pytest.param((outer, inner), "grad grad", id=f"the rule of {inner} survives in {outer}")


@pytest.mark.parametrize(("names", "stack"), list(cases()))
def test_stack_matches_differences(names, stack):
    (ours, reference), (transform, order) = nested(names), STACKS[stack]
    for _ in range(order):
        reference = difference(reference)
    weights = np.array([W, 1.3])
    np.testing.assert_allclose(transform(ours)(weights), each(reference)(weights), rtol=1e-4, atol=1e-5)
