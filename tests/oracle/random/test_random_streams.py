"""The same key gives JAX's numbers, in both streams and both widths.

A seed keeps its stream forever. `golden_streams.json` pins a few of JAX 0.10.2's values for each row: running this file
as a script adds those of new rows, and leaves the rest alone.
"""

import contextlib
import json
import os
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
from jiffy import random

SWEEP = bool(os.environ.get("JIFFY_TEST_SWEEP"))
GOLDEN = Path(__file__).with_name("golden_streams.json")
SETTINGS = {
    "default-x32": (True, False),
    "default-x64": (True, True),
    "older-x32": (False, False),
    "older-x64": (False, True),
}
ROW = np.array([0.3, 1.0, 7.5], np.float32)
GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
LOGITS = np.sin(np.arange(15, dtype=np.float32)).reshape(3, 5)
WEIGHTS = np.array([0.1, 0.0, 0.4, 0.2, 0.05, 0.25], np.float32)
COV = np.array([[2, 0.5, 0.1], [0.5, 1, -0.3], [0.1, -0.3, 3]], np.float32)


def label_of(arg):
    return str(list(arg.shape) if isinstance(arg, np.ndarray) else arg)


def row(name, *args, exact=False, tolerance=1, **options):
    label = ",".join([*(label_of(arg) for arg in args), *(f"{k}={label_of(v)}" for k, v in options.items())])
    return pytest.param(name, args, options, 0 if exact else tolerance, id=f"{name}({label})".replace(" ", ""))


ROWS = [
    *(row("split", count) for count in (2, 3, 0, 300, (2, 3), ())),
    row("fold_in", 7),
    row("fold_in", np.int32(-1)),
    row("clone"),
    row("key_data"),
    *(row("bits", shape, dtype) for shape in ((), (3, 5)) for dtype in ("uint8", "uint16", None)),
    row("bits", (0, 2), "uint8"),
    row("bits", (40_001,)),
    *(row("uniform", (5, 7), dtype, exact=True) for dtype in (None, "float16", "bfloat16")),
    row("uniform", (50, 3), "float32", -ROW, 3.3, exact=True),
    row("uniform", (50,), None, -1.7, 3.3),
    *(
        row("randint", (41,), low, high)
        for low, high in ((0, 10), (-5, 70_000), (3, 3), (9, 2), (1 - 2**31, 2**31 - 1))
    ),
    row("randint", (41,), 0, 65_536),
    row("randint", (41,), 0, 150, "uint8"),
    row("randint", (41,), -1000, 1000, "int8"),
    row("randint", (41,), 0, 2**16, "uint16"),
    row("randint", (41,), 0, np.uint32(2**31), "int32"),
    row("randint", (4, 6), GRID - 9, GRID[0] * 30_000),
    row("randint", (4, 6), -GRID, GRID * 20, "uint8"),
    row("randint", (9,), 0.0, 7.0),
    *(row("normal", (4, 9), dtype) for dtype in (None, "float16", "bfloat16", "complex64")),
    row("truncated_normal", -2, 2, (40,)),
    row("truncated_normal", -ROW, np.inf, (9, 3)),
    *(row(name, (40,)) for name in ("exponential", "gumbel", "laplace", "logistic", "maxwell", "rademacher")),
    row("cauchy", (40,), tolerance=10),
    row("gumbel", (40,), mode="high"),
    row("rademacher", (40,), "float32"),
    *(row(name, ROW, (9, 3)) for name in ("lognormal", "pareto", "rayleigh")),
    row("wald", ROW, (9, 3), tolerance=20),
    row("weibull_min", 2.0, 1.5, (40,)),
    row("double_sided_maxwell", 1.0, 2.0, (40,)),
    row("double_sided_maxwell", ROW, 2.0, (4,)),
    row("triangular", -1, ROW, 8, (9, 3)),
    row("bernoulli", 0.3, (60,)),
    row("bernoulli", WEIGHTS, (9, 6), "high"),
    row("bernoulli", WEIGHTS),
    row("geometric", WEIGHTS + 0.1, (9, 6)),
    *(row("permutation", count) for count in (0, 1, 20, 2000)),
    row("permutation", GRID, 1),
    row("permutation", GRID, 1, True),
    row("choice", 10),
    row("choice", 10, (2, 3), False),
    row("choice", GRID, (2, 2), axis=1),
    row("choice", GRID, (3,), False),
    row("choice", GRID, (30,), p=WEIGHTS, axis=1),
    row("choice", 6, (2, 2), False, WEIGHTS),
    row("choice", 6, (5,), True, WEIGHTS),
    row("choice", 6, (0,)),
    row("categorical", LOGITS),
    row("categorical", LOGITS, 0, (7, 5)),
    row("categorical", LOGITS[:1], -1, (7, 4), mode="high"),
    row("categorical", LOGITS, 1, (2, 2, 3), False),
    row("gamma", 2.5),
    *(row(name, ROW, (60, 3)) for name in ("gamma", "loggamma", "chisquare", "t")),
    row("beta", ROW, 2.0, (20, 3)),
    row("f", 3.0, 5.0, (40,)),
    row("dirichlet", ROW, (20,)),
    row("generalized_normal", 1.5, (40,)),
    row("ball", 3, 1.5, (10,)),
    row("poisson", ROW, (30, 3)),
    row("poisson", 25.0, (90,)),
    row("poisson", np.array([0, 3, 40, np.nan, -2], np.float32)),
    row("binomial", 12, WEIGHTS * 2, (9, 6), exact=True),
    row("binomial", 200.0, 0.7, (90,), exact=True),
    row("binomial", np.array([5, 500, -1, np.inf, 9], np.float32), np.array([1, 0.2, 0.5, 0.5, 2], np.float32)),
    row("multinomial", 100, WEIGHTS, exact=True),
    row("multinomial", 10, WEIGHTS, shape=(3, 6), exact=True),
    *(row("multivariate_normal", ROW, COV, (5,), method=method) for method in ("cholesky", "svd", "eigh")),
    row("multivariate_normal", ROW, np.stack([COV, 2 * COV]), (5, 2)),
    row("orthogonal", 4, (2,)),
    row("orthogonal", 2, (), "complex64", 5),
]
MAKERS_OF_KEYS = {"PRNGKey", "key", "key_dtype", "key_impl", "wrap_key_data"}  # Tested in test_random_keys.py.


@contextlib.contextmanager
def in_both(partitionable, x64):
    with jax.threefry_partitionable(partitionable), jiffy.threefry_partitionable(partitionable):
        with jax.enable_x64(x64), jiffy.enable_x64(x64):
            yield


def assert_same(ours, theirs, tolerance):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.dtype.kind in "biu" or not tolerance:
        assert_array_equal(ours, theirs)
    else:
        # With x64 on, float32 parameters may be transformed in either width.
        bound = tolerance * (2e-2 if ours.itemsize == 2 else 2e-5)
        assert_allclose(ours.astype(complex), theirs.astype(complex), rtol=bound, atol=bound / 10)


def test_every_public_name_has_a_row():
    ours = set(random.__all__) - {"Key", "random_gamma_p"}  # A type and a primitive.
    assert {case.values[0] for case in ROWS} | MAKERS_OF_KEYS == ours
    assert ours == {name for name in dir(jax.random) if not name.startswith("_") and not name.endswith("_p")}


def sampler(module, name, args, options):
    return lambda key: getattr(module, name)(key, *args, **options)


def sampled(request, one_in):
    """Whether this case runs. Compiling every row takes minutes, so a fixed sample runs unless JIFFY_TEST_SWEEP=1."""
    return SWEEP or not zlib.crc32(request.node.name.encode()) % one_in


def excerpt(values):
    flat = np.asarray(values).ravel()
    chosen = flat[sorted({0, flat.size // 2, flat.size - 1})] if flat.size else flat
    return chosen.tolist() if flat.dtype.kind in "biu" else chosen.real.astype(float).tolist()


@pytest.fixture(scope="module")
def golden():
    return json.loads(GOLDEN.read_text())


@pytest.mark.parametrize("name, args, options, tolerance", ROWS)
def test_seeds_keep_their_streams(name, args, options, tolerance, golden, request):
    for setting, expected in zip(SETTINGS.values(), golden[request.node.callspec.id], strict=True):
        with in_both(*setting), jiffy.disable_jit():
            ours = np.asarray(sampler(random, name, args, options)(random.PRNGKey(42)))
        dtype = ours.real.dtype
        assert_same(np.array(excerpt(ours), dtype), np.array(expected, dtype), tolerance)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name, args, options, tolerance", ROWS)
def test_equals_jax(name, args, options, tolerance, setting, request):
    if not sampled(request, 20):
        pytest.skip("Not in the sample.")
    with in_both(*SETTINGS[setting]):
        expected = jax.jit(sampler(jax.random, name, args, options))(jax.random.PRNGKey(42))
        draw = sampler(random, name, args, options)
        assert_same(draw(random.PRNGKey(42)), expected, tolerance)
        assert_same(jiffy.jit(draw)(random.PRNGKey(42)), expected, tolerance)


@pytest.mark.parametrize("partitionable", [True, False], ids=["default", "older"])
@pytest.mark.parametrize("name, args, options, tolerance", ROWS)
def test_compiled_map_over_keys_equals_an_eager_loop(name, args, options, tolerance, partitionable, request):
    if not sampled(request, 8):
        pytest.skip("Not in the sample.")
    draw = sampler(random, name, args, options)
    with jiffy.threefry_partitionable(partitionable):
        keys = random.split(random.PRNGKey(5), 2)
        assert_same(jiffy.jit(jiffy.vmap(draw))(keys), np.stack([draw(key) for key in keys]), tolerance)


def jax_excerpt(case, setting):
    with in_both(*setting):
        return excerpt(jax.jit(sampler(jax.random, *case.values[:3]))(jax.random.PRNGKey(42)))


if __name__ == "__main__":
    known = json.loads(GOLDEN.read_text())
    rows = {case.id: known.get(case.id) or [jax_excerpt(case, each) for each in SETTINGS.values()] for case in ROWS}
    GOLDEN.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items()) + "\n}\n")
