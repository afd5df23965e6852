"""Sparse times dense: the native loops against NumPy, and what they promise."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse
from jax.test_util import check_grads

from jiffy._engine.backends.cpu.compiling import llvm_text, schedule_text

STRAYS = [-1, -(2**31), 2**31 - 1]


def numbers(rng, shape, dtype):
    """Small integers, whose sums are exact in any order."""
    values = rng.integers(-3, 4, shape)
    return (values + 1j * rng.integers(-3, 4, shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def awkward(shape, nse, dtype, index="int32", seed=0):
    """A BCSR, a sorted BCOO, a shuffled one and the dense matrix. Rows are empty, short and long. Padding is junk."""
    rng = np.random.default_rng(seed)
    row = np.sort((shape[0] * rng.random(nse) ** 4).astype(index))
    column, data = rng.integers(shape[1], size=nse).astype(index), numbers(rng, nse, dtype)
    starts = np.searchsorted(row[: nse - 5], np.arange(shape[0] + 1)).astype(index)
    row[nse - 5 :] = [shape[0], shape[0] + 1, *STRAYS]
    column[rng.integers(nse // 2, size=4)] = [shape[1], *STRAYS]
    is_real = (0 <= row) & (row < shape[0]) & (0 <= column) & (column < shape[1])
    data[~is_real] = np.nan if np.dtype(dtype).kind in "fc" else 99
    dense = np.zeros(shape, dtype)
    np.add.at(dense, (row[is_real], column[is_real]), data[is_real])
    pairs, order = np.stack([row, column], 1), rng.permutation(nse)
    coordinates = [sparse.BCOO((data[at], pairs[at]), shape=shape) for at in (slice(None), order)]
    return [sparse.BCSR((data, column, starts), shape=shape), *coordinates], dense


def both_products(mat, x, y):
    return mat @ x, y.T @ mat


@pytest.mark.parametrize(
    "shape, nse, width, dtype, index",
    [
        ((300, 70), 1003, 1, "float32", "int32"),
        ((30, 70), 40_003, 1, "float32", "int32"),  # In chunks.
        ((30, 70), 40_003, 7, "float32", "int32"),
        ((90, 20), 700, 267, "float32", "int32"),  # In tiles.
        ((300, 70), 1003, 1, "float64", "int64"),
        ((1, 1), 130, 5, "int32", "int64"),
        ((40, 30), 200, 1, "complex64", "int32"),
        ((40, 30), 200, 2, "int8", "int32"),
    ],
)
def test_products_match_numpy(shape, nse, width, dtype, index):
    with jax.enable_x64(index == "int64"):
        mats, dense = awkward(shape, nse, dtype, index)
        x, y = (numbers(np.random.default_rng(1), (size, width), dtype) for size in shape[::-1])
        for mat in mats:
            np.testing.assert_array_equal(mat.todense(), dense)
            for run in (both_products, jax.jit(both_products)):
                for ours, expected in zip(run(mat, x, y), both_products(dense, x, y)):
                    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("shape, nse, width", [((0, 3), 2, 1), ((3, 0), 2, 2), ((3, 4), 0, 1), ((3, 4), 2, 0)])
@pytest.mark.parametrize("kind", ["bcoo", "bcsr"])
def test_empty_products(kind, shape, nse, width):
    mat, x, y = (
        sparse.empty(shape, sparse_format=kind, nse=nse),
        jnp.ones((shape[1], width)),
        jnp.ones((shape[0], width)),
    )
    for ours, expected in zip(jax.jit(both_products)(mat, x, y), both_products(np.zeros(shape), x, y)):
        np.testing.assert_array_equal(ours, expected)


def test_row_starts_that_make_no_sense_stay_inside_the_arrays():
    starts = np.int32([5, 2**31 - 1, -7, 100, 3, -(2**31), 0, 200])
    mat = sparse.BCSR((np.ones(100, "float32"), np.zeros(100, "int32"), starts), shape=(7, 4))
    for result in jax.jit(both_products)(mat, jnp.ones(4), jnp.ones(7)):
        assert ((0 <= result) & (result <= 100)).all()


@pytest.mark.parametrize("width", [1, 7])
def test_long_sums_do_not_drift(width):
    """Added up one by one in float32, these are out by a part in a thousand."""
    nse, tenth = 300_000, np.float32(0.1)
    data, zeros, shape = np.full(nse, tenth), np.zeros(nse, "int32"), (nse, nse)  # So tall that there is one chunk.
    x = jnp.ones((nse, width))
    alternating = np.stack([np.arange(nse, dtype="int32") % 2] * 2, 1)
    for mat, count in [
        (sparse.BCSR((data, zeros, np.r_[0, np.full(nse, nse)]), shape=shape), nse),
        (sparse.BCOO((data, alternating), shape=shape), nse // 2),
    ]:
        right, left = jax.jit(both_products)(mat, x, x)
        np.testing.assert_allclose([right[0], left[:, 0]], count * float(tenth), rtol=1e-6)


THREADS = """
import hashlib, numpy as np, scipy.sparse, jiffy
from jiffy.experimental import sparse
rng, digest = np.random.default_rng(0), hashlib.sha256()
places = (5000 * rng.random((2, 100_000)) ** 3).astype(int)
csr = scipy.sparse.csr_matrix((rng.normal(size=100_000), places), (5000, 5000))
mats = [kind.from_scipy_sparse(csr) for kind in (sparse.BCSR, sparse.BCOO)]
for x in rng.normal(size=5000), rng.normal(size=(5000, 7)):
    for result in jiffy.jit(lambda x: [y for mat in mats for y in (mat @ x, x.T @ mat)])(x):
        digest.update(np.asarray(result).tobytes())
print(digest.hexdigest())
"""


def test_threads_and_stored_programs_change_no_bit(tmp_path):
    def run(threads):
        given = {"JIFFY_NUM_THREADS": threads, "JIFFY_CACHE_DIR": str(tmp_path), "JAX_ENABLE_CHECKS": "0"}
        return subprocess.check_output([sys.executable, "-c", THREADS], env=os.environ | given, timeout=120)

    assert run("1") == run("7")


@pytest.mark.parametrize("kind, calls", [(0, 3), (1, 2)], ids=["BCSR", "BCOO"])
def test_a_gradient_is_native_calls_that_threads_share(kind, calls):
    mat = awkward((300, 70), 40_000, "float32")[0][kind]
    program = jax.make_jaxpr(jax.grad(lambda x, mat: ((mat @ x) ** 2).sum()))(jnp.ones(70), mat)
    assert schedule_text(program).count("sparse_routine") == calls
    code = llvm_text(program)
    assert "jiffy_call_host" not in code and code.count("call void @jiffy_parallel") >= 2


def test_mapping_the_vector_makes_one_product_with_a_matrix():
    mat = awkward((30, 70), 100, "float32")[0][0]
    program = jax.make_jaxpr(jax.vmap(mat.__matmul__))(jnp.ones((5, 70)))
    assert [eqn.invars[1].aval.shape for eqn in program.eqns if eqn.primitive.name == "sparse_product"] == [(1, 70, 5)]


@pytest.mark.parametrize("kind", [0, 2], ids=["BCSR", "BCOO"])
def test_derivatives_match_differences(kind):
    with jax.enable_x64():
        mat, rng = awkward((5, 4), 16, "float64")[0][kind], np.random.default_rng(0)
        (_, *structure), tree = jax.tree.flatten(mat)

        def loop(data, x):
            mat = tree.unflatten([data, *structure])
            return jax.lax.fori_loop(0, 2, lambda _, x: jnp.tanh(mat @ x) @ mat, x)

        check_grads(loop, (rng.normal(size=16) / 3, rng.normal(size=4)), order=2)


@pytest.mark.parametrize("axes", [(0, None), (1, 0), (None, 1), (0, 1)])
@pytest.mark.parametrize("kind", [sparse.BCOO, sparse.BCSR])
def test_batches_and_their_gradients(kind, axes):
    rng = np.random.default_rng(0)
    dense = numbers(rng, (3, 3, 4, 5), "float32") * (rng.random((3, 3, 4, 5)) < 0.5)
    x = numbers(rng, (3, 3, 5, 2)[axes[1] is None :], "float32")

    def loss(x, mat):
        return (jax.vmap(lambda a, b: a @ b, axes)(mat, x) ** 2).sum()

    ours = jax.jit(jax.value_and_grad(loss))(x, kind.fromdense(dense, n_batch=2))
    for result, expected in zip(ours, jax.value_and_grad(loss)(x, jnp.asarray(dense))):
        np.testing.assert_array_equal(result, expected)


def test_rows_that_share_a_vector_take_no_dense_memory():
    size, columns = 200_000, np.arange(200_000, dtype="int32")[::-1]
    rows = sparse.BCOO((np.full((size, 1), 2, "float32"), columns[:, None, None]), shape=(size, size))
    for times in (lambda x: rows @ x, lambda x: jax.vmap(lambda row: row @ x)(rows)):
        np.testing.assert_array_equal(jax.grad(lambda x, times=times: times(x).sum())(jnp.ones(size)), 2)


def test_a_huge_matrix_is_never_made_dense():
    rng, size = np.random.default_rng(0), 300_000
    expected = scipy.sparse.csr_matrix(
        (numbers(rng, 9000, "float32"), rng.integers(4000, size=(2, 9000)) * 75), (size,) * 2
    )
    mat, rows, x = sparse.BCOO.from_scipy_sparse(expected), np.arange(0, size, 150), numbers(rng, size, "float32")
    for function in (lambda a: a @ a + a.T, lambda a: a[rows], lambda a: a.reshape(size // 2, 2 * size)):
        ours = function(mat)
        wide = np.resize(x, ours.shape[1])
        np.testing.assert_array_equal(ours @ wide, function(expected) @ wide)
    np.testing.assert_array_equal(sparse.sparsify(lambda a: (a * a).sum(0))(mat) @ x, expected.power(2).sum(0) @ x)
    with pytest.raises(ValueError, match="pairs of entries"):
        jax.jit(lambda a: a[jnp.arange(size)])(mat)
    drawn = sparse.random_bcoo(jax.random.key(0), (size, size), nse=1000)
    assert len(np.unique(drawn.indices, axis=0)) == 1000 and drawn.indices.max() < size


def test_the_page_prints_what_it_shows(capsys):
    page = (Path(__file__).parents[3] / "docs" / "sparse.md").read_text(encoding="utf-8")
    source, shown = re.findall(r"^```\w+\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    exec(source, {})
    assert capsys.readouterr().out == shown
