"""Each way of tiling a matrix product, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jiffy
import jiffy.numpy as jnp

SHAPES = {
    "one tile": (5, 7, 3),
    "ragged tiles and panels": (131, 77, 203),
    "a sum that is split": (9, 4500, 70),
    "several blocks of rows": (1100, 1000, 70),
    "a streamed operand": (32, 1024, 1024),
    "a streamed operand with ragged groups": (7, 701, 1090),
    "a streamed operand with one row": (1, 600, 1500),
}


def matrices(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m, k, n", SHAPES.values(), ids=SHAPES)
def test_products_match_numpy(m, k, n, dtype, transposed):
    a, b = matrices(dtype, (m, k), (k, n))
    given = [x.T.copy() if flip else x for x, flip in zip((a, b), transposed)]
    with jiffy.enable_x64(True):
        got = jiffy.jit(lambda *xs: jnp.dot(*(x.T if flip else x for x, flip in zip(xs, transposed))))(*given)
    assert_allclose(got, a.astype(float) @ b, atol=4 * k * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [20, 2100])
def test_products_of_one_shape_keep_their_own_operands(size):
    def products(xp, a, b, c):
        return [a @ b.T, b @ c.T, a @ a.T, c @ c.T, c @ a.T, a[::-1] @ b.T, (b @ c.T) @ a, (c @ a.T) @ b]

    arrays = matrices(np.float32, *[(30, size)] * 3)
    for got, wanted in zip(jiffy.jit(lambda *xs: products(jnp, *xs))(*arrays), products(np, *arrays)):
        assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())


def test_products_with_small_constants_keep_their_own_values():
    x, a, b = matrices(np.float32, (500, 4), (4, 12), (4, 12))
    assert_allclose(jiffy.jit(lambda x: [x @ a, x @ b])(x), [x @ a, x @ b], atol=1e-5)


@pytest.mark.parametrize("batch", [(), (1,), (3,), (2, 5)])
@pytest.mark.parametrize("rows, length", [(13, 40), (128, 128), (203, 90)])
@pytest.mark.parametrize("formula", ["ij,...j->...i", "ji,...j->i...", "...j,ij->...i", "...j,ji->...i"])
def test_a_matrix_that_a_loop_reuses(formula, rows, length, batch):
    w, xs = matrices(np.float32, (length, rows) if "ji" in formula else (rows, length), (9, *batch, length))

    def product(xp, w, x):
        return xp.einsum(formula, *((x, w) if formula.startswith("...") else (w, x)))

    got = jiffy.jit(lambda w, xs: jiffy.lax.scan(lambda _, x: (None, product(jnp, w, x)), None, xs)[1])(w, xs)
    assert_allclose(got, [product(np, w.astype(float), x) for x in xs], atol=2e-5)
