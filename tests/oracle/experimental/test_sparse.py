"""The arrays inside a sparse result, and its layout, are JAX's."""

import os

import jax
import jax.experimental.sparse
import numpy as np
import pytest
import scipy.sparse

import jiffy
import jiffy.experimental.sparse

DENSE = np.float32([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 5]])
STACK, X = np.stack([DENSE, DENSE[::-1] > 2]), np.arange(8, dtype="float32").reshape(4, 2)
FORMATS = ["bcoo", "bcsr", "coo", "csr", "csc"]

CASES = {
    "fromdense": lambda m, s: [getattr(s, name.upper()).fromdense(DENSE) for name in FORMATS],
    "batches": lambda m, s: [kind.fromdense(STACK, n_batch=1) for kind in (s.BCOO, s.BCSR)],
    "blocks": lambda m, s: s.BCOO.fromdense(STACK, n_dense=1, nse=6),
    "scipy": lambda m, s: [kind.from_scipy_sparse(scipy.sparse.csc_matrix(DENSE)) for kind in (s.BCOO, s.BCSR)],
    "eye": lambda m, s: [s.eye(3, 5, k, sparse_format=name) for name in ("bcoo", "coo", "csr", "csc") for k in (-1, 3)],
    "empty": lambda m, s: [s.empty((3, 4), "int32", sparse_format=name) for name in FORMATS],
    "random": lambda m, s: [
        s.random_bcoo(m.random.key(1), (2, 4, 5), dtype="float32", n_batch=1, sorted_indices=True),
        s.random_bcoo(m.random.key(2), (4, 5, 2), dtype="float32", nse=7, n_dense=1, unique_indices=False, maxval=3),
    ],
    "arithmetic": lambda m, s: [(a := s.BCOO.fromdense(DENSE)).T, a[None], a.sum(0), a + a[::-1], (a @ a.T).nse],
    "duplicates": lambda m, s: s.BCOO.fromdense(STACK).sum(0).sum_duplicates(nse=9),
    "plain products": lambda m, s: [
        s.coo_matvec(coo := s.coo_fromdense(DENSE), X[:, 0]),
        s.coo_matmat(coo, X[:3], transpose=True),
        s.csr_matvec(csr := s.csr_fromdense(DENSE), X[:3, 0], transpose=True),
        s.csr_matmat(csr, X),
        csr.T @ X[:3],
        s.CSC.fromdense(DENSE) @ X,
        s.csr_todense(csr) + s.coo_todense(coo) + s.todense(coo.T).T,
        s.bcsr_extract(csr.indices, csr.indptr, DENSE + 1),
    ],
    "gradients": lambda m, s: s.value_and_grad(lambda a, x: ((a @ x) ** 2).sum(), (0, 1))(s.BCOO.fromdense(DENSE), X),
    "jacobians": lambda m, s: [f(lambda a: a @ X)(s.BCOO.fromdense(DENSE)) for f in (s.jacfwd, s.jacrev)],
    "vmap": lambda m, s: m.vmap(lambda x: s.BCOO.fromdense(x, nse=5))(STACK),
}
QUICK = ["batches", "scipy", "eye", "empty", "random", "plain products", "jacobians", "vmap"]  # JAX is slow to compile.


def contents(m, result):
    items = m.tree.leaves(result, is_leaf=lambda x: isinstance(x, m.experimental.sparse.JAXSparse))
    return [getattr(x, "shape", ()) for x in items], [np.asarray(x) for x in m.tree.leaves(result)]


@pytest.mark.parametrize("name", CASES if os.environ.get("JIFFY_TEST_SWEEP") == "1" else QUICK)
def test_the_same_as_jax(name):
    ours, theirs = (contents(m, CASES[name](m, m.experimental.sparse)) for m in (jiffy, jax))
    assert ours[0] == theirs[0]
    for mine, expected in zip(ours[1], theirs[1], strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-6, strict=True)
