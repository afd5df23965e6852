"""Every row of `extras_rows`, eagerly and under each transformation.

Whatever has to compile is a seeded sample of the rows, unless JIFFY_TEST_SWEEP=1.
"""

import importlib
import os
import random
import warnings

import jax
import ml_dtypes
import numpy as np
import pytest
from extras_rows import ROWS
from numpy_parts import EXTRAS

import jiffy

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
TESTED_WITH_FILES = {"save", "savez", "load"}
# On empty input these lose an axis, return uninitialised memory, or (SciPy's convolve2d) kill the process.
NO_REFERENCE_WHEN_EMPTY = ("nanquantile", "nanpercentile", "unpackbits", "fft.irfft", "scipy.ndimage", "scipy.signal")
TRACEABLE = [row for row in ROWS if row.traceable]


def over(rows, sample=None):
    rows = rows if SWEEP or sample is None else random.Random(0).sample(rows, sample)
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.id)


def bound(package, row):
    function = getattr(importlib.import_module(f"{package}.{row.module}".lstrip(".")), row.name)
    return lambda *arrays: row.call(function, *arrays)


def ours(row):
    return lambda *arrays: bound("jiffy", row)(*map(jiffy.numpy.asarray, arrays))


def reference(row, *arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if row.expected:
            return row.expected(*arrays)
        if not row.like_jax:
            return bound("", row)(*arrays)
        return (jax.jit if row.traceable else lambda f: f)(bound("jax", row))(*arrays)


def leaves(result):
    return [leaf for each in result for leaf in leaves(each)] if isinstance(result, (tuple, list)) else [result]


def assert_close(got, want, tolerance=2e-5):
    assert len(leaves(got)) == len(leaves(want))
    for a, b in zip(leaves(got), leaves(want)):
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape
        a, b = (x.astype(complex if "c" in (a.dtype.kind, b.dtype.kind) else float) for x in (a, b))
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)


def test_every_public_name_has_a_row():
    public = {("numpy", name) for name in EXTRAS - TESTED_WITH_FILES - {"top_k"}}  # `remaining_rows` has that.
    for module in {row.module for row in ROWS} - {"numpy"}:
        public |= {(module, name) for name in importlib.import_module(f"jiffy.{module}").__all__}
    assert public == {(row.module, row.name) for row in ROWS}


@over(ROWS)
def test_eager(row):
    assert_close(ours(row)(*row.arrays), reference(row, *row.arrays))


@over(TRACEABLE, sample=60)
def test_jit(row):
    assert_close(jiffy.jit(ours(row))(*row.arrays), ours(row)(*row.arrays))


@over([row for row in TRACEABLE if row.arrays])
def test_vmap(row):
    others = [array * 0.5 if array.dtype == np.float32 else array for array in row.arrays]
    with jiffy.disable_jit():
        mapped = jiffy.vmap(ours(row))(*map(np.stack, zip(row.arrays, others)))
    for lane, arrays in enumerate((row.arrays, others)):
        assert_close([leaf[lane] for leaf in leaves(mapped)], ours(row)(*arrays))


@over([row for row in ROWS if row.smooth and any(array.dtype.kind in "fc" for array in row.arrays)])
def test_derivatives_match_differences(row):
    rng = np.random.default_rng(1)
    arrays = [x.astype(np.result_type(x, np.float64)) if x.dtype.kind in "fc" else x for x in row.arrays]
    directions = [rng.normal(size=x.shape) * (1 - 2j if x.dtype.kind == "c" else 1) for x in arrays]

    def along_a_line(t):
        moved = [x + t * d if x.dtype.kind in "fc" else x for x, d in zip(arrays, directions)]
        total = 0 * t
        for leaf in map(jiffy.numpy.asarray, leaves(ours(row)(*moved))):
            if leaf.dtype.kind in "fc":
                total += (leaf * np.cos(np.arange(leaf.size)).reshape(leaf.shape) * (1 + 0.5j)).real.sum()
        return total

    with jiffy.enable_x64(True), jiffy.disable_jit():
        slope = float(along_a_line(1e-6) - along_a_line(-1e-6)) / 2e-6
        assert float(jiffy.jvp(along_a_line, (0.0,), (1.0,))[1]) == pytest.approx(slope, rel=1e-5, abs=1e-6)
        assert float(jiffy.grad(along_a_line)(0.0)) == pytest.approx(slope, rel=1e-5, abs=1e-6)


@over([row for row in ROWS if row.call.__name__ == "plain_call" and len({x.dtype for x in row.arrays}) < 2])
def test_needs_no_implicit_promotion(row):
    with jiffy.numpy_dtype_promotion("strict"), jiffy.numpy_rank_promotion("raise"):
        got = ours(row)(*row.arrays)
    assert_close(got, ours(row)(*row.arrays), tolerance=0)


def recast(row, dtype):
    with np.errstate(invalid="ignore"):
        return [x.astype(dtype) if x.dtype == np.float32 else x for x in row.arrays]


@over(TRACEABLE, sample=40)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16, np.int8, np.complex64])
def test_result_types_are_jaxs(row, dtype):
    if dtype is np.complex64 and row.name.startswith(("histogram", "digitize")):
        pytest.skip("bins are real")
    arrays = recast(row, dtype)
    with jax.enable_x64(dtype is np.float64), jiffy.enable_x64(dtype is np.float64), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = jax.eval_shape(bound("jax", row), *arrays)
        except (TypeError, ValueError, NotImplementedError):
            pytest.skip("JAX does not take these arguments")
        got = jiffy.eval_shape(ours(row), *arrays)
    assert [(x.dtype, x.weak_type) for x in leaves(got)] == [(x.dtype, x.weak_type) for x in leaves(want)]


@over([row for row in ROWS if row.smooth and not row.like_jax and any(x.dtype == np.float32 for x in row.arrays)])
def test_float16_is_close_to_float32(row):
    halves = recast(row, np.float16)
    rounded = [half.astype(x.dtype) for half, x in zip(halves, row.arrays)]
    assert_close(ours(row)(*halves), ours(row)(*rounded), tolerance=3e-3)


def emptied(row):
    return [x[:0] if x.shape[:1] == row.arrays[0].shape[:1] else x for x in row.arrays]


def reference_takes_empty_input(row):
    if row.like_jax or row.id.startswith(NO_REFERENCE_WHEN_EMPTY) or not row.arrays or not row.arrays[0].ndim:
        return False
    if row.expected and row.name in ("argpartition", "unique"):  # Their stand-ins ignore `kth` and `size`.
        return False
    try:
        reference(row, *emptied(row))
    except (ValueError, IndexError, TypeError, ZeroDivisionError, RuntimeError):
        return False
    return True


@over(list(filter(reference_takes_empty_input, ROWS)))
def test_empty_input_gives_what_numpy_gives(row):
    assert_close(ours(row)(*emptied(row)), reference(row, *emptied(row)))
