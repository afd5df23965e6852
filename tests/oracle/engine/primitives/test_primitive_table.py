"""Drives every primitive through eager mode, jit, vmap and second derivatives.

CI gives each row one of its dtypes, and compares a share of the rows with JAX. JIFFY_TEST_SWEEP=1 runs everything.
"""

import functools
import importlib
import itertools
import os
import pkgutil
import zlib

import jax
import jax.ad_checkpoint
import jax.experimental
import jax.scipy.linalg
import ml_dtypes
import numpy as np
import pytest
from primitive_rows import ROWS, Fixed

import jiffy
import jiffy.random._streams
from jiffy._engine.base import dtypes
from jiffy._engine.core.jaxpr import subprograms
from jiffy._engine.core.tracing import builtin_primitives
from jiffy.test_util import check_grads

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
DTYPES = {
    "b": ["bool"],
    "i": ["int8", "int16", "int32", "int64"],
    "u": ["uint8", "uint16", "uint32", "uint64"],
    "f": ["float32", "float64", "float16", "bfloat16"],
    "c": ["complex64", "complex128"],
}
TOLERANCES = {
    "bfloat16": 4e-2,
    "float16": 6e-3,
    "float32": 3e-5,
    "complex64": 3e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}
LABELS = [f"{row.primitive}.{[r.primitive for r in ROWS[:n]].count(row.primitive)}" for n, row in enumerate(ROWS)]


@pytest.fixture(autouse=True)
def every_dtype():
    with jiffy.enable_x64(True), jax.enable_x64(True):
        yield


def cases(purpose, wanted=lambda row, dtype: True, share=1):
    chosen = []
    for label, row in zip(LABELS, ROWS):
        names = [name for kind in row.kinds for name in DTYPES[kind] if row.narrow or "float16" not in name]
        names = ["int32"] if all(isinstance(spec, Fixed) for spec in row.arguments) else names
        names = [name for name in names if wanted(row, name)]
        draw = zlib.crc32(f"{purpose} {label}".encode())
        if names and not SWEEP:
            names = [names[draw // share % len(names)]] * (draw % share == 0)
        chosen += [pytest.param(row, name, id=f"{label}-{name}") for name in names]
    return chosen


def arguments(row, name, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(getattr(ml_dtypes, name, name))

    def draw(spec):
        if isinstance(spec, Fixed):
            return np.asarray(rng.integers(spec.low, spec.high + 1, spec.shape)).astype(spec.dtype)
        if dtype.kind in "biu":
            low = -9 if dtype.kind == "i" and row.domain[0] < 0 else 0
            return np.asarray(rng.integers(low, 2 if dtype.kind == "b" else 40, spec)).astype(dtype)
        real, imaginary = rng.uniform(*row.domain, (2, *spec))
        return np.asarray(real + 0.5j * imaginary if dtype.kind == "c" else real).astype(dtype)

    return [draw(spec) for spec in row.arguments]


def run(function, values):
    return function(*map(jiffy.numpy.asarray, values))


def assert_agree(actual, expected, name):
    actual, expected = jiffy.tree.leaves(actual), jiffy.tree.leaves(expected)
    for a, b in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:
            a, b, tolerance = a.astype(complex), b.astype(complex), TOLERANCES.get(name, 1e-11)
            np.testing.assert_allclose(a, b, tolerance, tolerance * np.abs(b[np.isfinite(b)]).max(initial=0))


def primitives_in(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        for inner in subprograms(eqn.params):
            yield from primitives_in(inner)


def test_every_primitive_has_a_row():
    for module in pkgutil.walk_packages(jiffy.__path__, "jiffy."):
        needs_an_extra = module.name.endswith(("cupy_runtime", "simulated_nccl"))
        if not module.name.startswith(("jiffy.compat", "jiffy.__main__")) and not needs_an_extra:
            importlib.import_module(module.name)
    never_traced = {"rounded", "unpadded_convolution"}
    tested_apart = {
        "after_all",
        "dce_sink",
        "ffi_call",
        "inspect_sharding",
        "pallas_call",
        "platform_index",
        "read_ref",
        "rng_bit_generator",
        "write_ref",
    }
    assert {row.primitive for row in ROWS} == set(builtin_primitives) - never_traced - tested_apart


@pytest.mark.parametrize("row", ROWS, ids=LABELS)
def test_row_reaches_its_primitive(row):
    function = row.inner or functools.partial(row.function, jiffy)
    traced = jiffy.make_jaxpr(function, axis_env=[("i", 3)])(*arguments(row, DTYPES[row.kinds[-1]][0]))
    assert row.primitive in set(primitives_in(traced.jaxpr))


@pytest.mark.parametrize("row, dtype", cases("jax", lambda row, dtype: row.in_jax, share=3))
def test_eager_matches_jax(row, dtype):
    values = arguments(row, dtype)
    expected = jax.jit(functools.partial(row.function, jax))(*values)
    assert_agree(run(functools.partial(row.function, jiffy), values), jax.tree.leaves(expected), dtype)


@pytest.mark.parametrize("row, dtype", cases("jit"))
def test_jit_matches_eager(row, dtype):
    function, values = functools.partial(row.function, jiffy), arguments(row, dtype)
    assert_agree(run(jiffy.jit(function), values), run(function, values), dtype)


@pytest.mark.parametrize("row, dtype", cases("vmap"))
def test_vmap_matches_a_loop(row, dtype):
    function, examples = functools.partial(row.function, jiffy), [arguments(row, dtype, seed) for seed in range(3)]
    rng = np.random.default_rng(0)
    for mapped in list(itertools.product((True, False), repeat=len(row.arguments)))[:-1]:
        axes = [int(rng.integers(x.ndim + 1)) if on else None for x, on in zip(examples[0], mapped)]
        stacked = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*examples), axes)]
        looped = [
            run(function, [x if on else first for x, first, on in zip(xs, examples[0], mapped)]) for xs in examples
        ]
        expected, batched = jiffy.tree.map(lambda *ys: np.stack(ys), *looped), jiffy.vmap(function, tuple(axes))
        assert_agree(run(batched, stacked), expected, dtype)
        if SWEEP and dtype in ("float32", "int32"):
            assert_agree(run(jiffy.jit(batched), stacked), expected, dtype)


def of_inexact_arguments(row, dtype):
    values = [jiffy.numpy.asarray(x) for x in arguments(row, dtype)]
    free = [n for n, x in enumerate(values) if dtypes.is_inexact(x.dtype)]

    def function(*changed):
        given = dict(zip(free, changed))
        results = jiffy.tree.leaves(row.function(jiffy, *[given.get(n, x) for n, x in enumerate(values)]))
        return [y for y in results if dtypes.is_inexact(y.dtype)]

    return function, [values[n] for n in free]


def differentiable(*names):
    return lambda row, dtype: row.order and dtype in names


@pytest.mark.parametrize("row, dtype", cases("grad", differentiable("float64", "complex128")))
def test_derivatives_match_differences(row, dtype):
    function, values = of_inexact_arguments(row, dtype)
    # Eager loops would compile once for each derivative of each order.
    with jiffy.disable_jit(row.primitive in ("scan", "while") and not SWEEP):
        check_grads(function, values, row.order, eps=1e-6, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("row, dtype", cases("jit of grad", differentiable("float32", "complex64"), share=3))
def test_compiled_gradient_matches_eager(row, dtype):
    function, values = of_inexact_arguments(row, dtype)

    def pull_back(*xs):
        results, transposed = jiffy.vjp(function, *xs)
        return transposed(results)

    assert_agree(jiffy.jit(pull_back)(*values), pull_back(*values), dtype)
