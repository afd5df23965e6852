"""Every row eagerly against its reference, and a seeded sample (all with JIFFY_TEST_SWEEP=1) under transformations."""

import importlib
import inspect
import itertools
import os
import random

import jax
import numpy as np
import pytest
from linalg_rows import LARGE, ROWS, SMALL, make_argument

import jiffy
import jiffy.numpy as jnp
from jiffy.test_util import check_grads
from jiffy.tree_util import tree_leaves

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
DTYPES = ("float32", "float64", "complex64", "complex128")


def cases(dtypes, per_row, rows=ROWS, share=1.0):
    chooser, chosen = random.Random(0), []
    for row in rows:
        choices = list(itertools.product((SMALL, LARGE), [d for d in dtypes if d[0] == "f" or not row.real_only]))
        if not SWEEP:
            count = 1 if row.reference == "jax" else per_row
            choices = chooser.sample(choices, min(count, len(choices))) if chooser.random() < share else []
        for n, dtype in choices:
            chosen.append(pytest.param(row, n, dtype, id=f"{row.module}.{row.name}-{ROWS.index(row)}-{n}-{dtype}"))
    return chosen


def ours(row):
    function = getattr(importlib.import_module(f"jiffy.{row.module}"), row.name)
    return lambda *args: tree_leaves(row.call(function, *map(jnp.asarray, args)))


def arguments(row, n, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return [make_argument(spec, n, dtype, rng) for spec in row.arguments.split()]


def assert_close(got, wanted, dtype):
    tolerance = 2000 * np.finfo(dtype).eps
    assert len(got) == len(wanted)
    for x, y in zip(map(np.asarray, got), map(np.asarray, wanted)):
        assert x.shape == y.shape
        np.testing.assert_allclose(x, y, 0, tolerance * max(np.abs(y).max(initial=0), 0.1), equal_nan=False)


@pytest.fixture(autouse=True)
def precision(request):
    is_double = request.node.callspec.params.get("dtype") in ("float64", "complex128")
    with jiffy.enable_x64(is_double), jax.enable_x64(is_double):
        yield


@pytest.mark.parametrize("module", ["numpy.linalg", "scipy.linalg", "lax.linalg"])
def test_every_function_has_a_row_and_jaxs_signature(module):
    mine, theirs = (importlib.import_module(f"{package}.{module}") for package in ("jiffy", "jax"))
    functions = {name for name in mine.__all__ if name.islower()}
    assert functions == {row.name for row in ROWS if row.module == module}
    for name in functions:
        found, wanted = (inspect.signature(getattr(m, name)).parameters.values() for m in (mine, theirs))
        assert [(p.name, p.kind, p.default) for p in found] == [(p.name, p.kind, p.default) for p in wanted]


@pytest.mark.parametrize("row, n, dtype", cases(DTYPES, 4))
def test_values(row, n, dtype):
    args, reference = arguments(row, n, dtype), row.reference
    if isinstance(reference, str):
        reference = getattr(importlib.import_module("jax." * (reference == "jax") + row.module), row.name)
    run = jax.jit if row.reference == "jax" else lambda function: function
    assert_close(ours(row)(*args), tree_leaves(run(lambda *xs: row.call(reference, *xs))(*args)), dtype)


# JAX's pascal is float32 even with 64-bit types on.
@pytest.mark.parametrize("row, n, dtype", cases(DTYPES, 1, [row for row in ROWS if row.name != "pascal"]))
def test_result_types_are_jaxs(row, n, dtype):
    args, function = arguments(row, n, dtype), getattr(importlib.import_module(f"jax.{row.module}"), row.name)
    try:
        wanted = tree_leaves(jax.eval_shape(lambda *xs: row.call(function, *xs), *args))
    except NotImplementedError:
        pytest.skip("JAX does not implement this case.")
    got = jiffy.eval_shape(ours(row), *args)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]


@pytest.mark.parametrize("row, n, dtype", cases(DTYPES, 1, share=0.5))
def test_compiled(row, n, dtype):
    args = arguments(row, n, dtype)
    assert_close(jiffy.jit(ours(row))(*args), ours(row)(*args), dtype)


@pytest.mark.parametrize("row, n, dtype", cases(("float64", "complex64"), 1, [row for row in ROWS if row.arguments]))
def test_batched(row, n, dtype):
    function, examples = ours(row), [arguments(row, n, dtype, seed) for seed in range(3)]
    stacks = [np.stack(parts) for parts in zip(*examples)]
    wanted = [np.stack(parts) for parts in zip(*[function(*example) for example in examples])]
    assert_close(jiffy.vmap(function, -1)(*[np.moveaxis(x, 0, -1) for x in stacks]), wanted, dtype)
    if row.batched:
        assert_close(function(*stacks)[:1], wanted[:1], dtype)
    if len(stacks) > 1:
        shared = examples[0][:-1]
        wanted = [np.stack(parts) for parts in zip(*[function(*shared, example[-1]) for example in examples])]
        assert_close(jiffy.vmap(lambda last: function(*shared, last))(stacks[-1]), wanted, dtype)


@pytest.mark.parametrize("row, n, dtype", cases(("float64", "complex128"), 1, [r for r in ROWS if r.differentiable]))
def test_derivatives(row, n, dtype):
    def inexact_results(*args):
        return [x for x in ours(row)(*args) if x.dtype.kind in "fc"]

    # These compile a loop for every derivative.
    order = 1 if row.name in ("qdwh", "polar", "sqrtm", "solve_sylvester") and not SWEEP else 2
    check_grads(inexact_results, arguments(row, n, dtype), order, eps=1e-6)
