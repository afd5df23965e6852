"""Operations on sparse arrays give what they give on dense ones, in every layout."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from jax.experimental import sparse
from jax.experimental.sparse.linalg import lobpcg_standard, spsolve
from jax.test_util import check_grads

SHAPE = (3, 4, 2)
LAYOUTS = [(n_batch, n_dense) for n_batch in range(4) for n_dense in range(4 - n_batch)]
DENSE = np.arange(1.0, 25, dtype="float32").reshape(SHAPE)


def untidy(n_batch, n_dense, seed=0):
    """With duplicates, padding that holds NaN, and a first batch axis that the indices share. Also the dense array."""
    rng, sizes, nse = np.random.default_rng(seed), SHAPE[n_batch : 3 - n_dense], 7
    data = rng.integers(-3, 4, (*SHAPE[:n_batch], nse, *SHAPE[3 - n_dense :])).astype("float32")
    indices = rng.integers(0, sizes, (*(1, *SHAPE[1:])[:n_batch], nse, len(sizes))).astype("int8")
    if sizes:
        indices[..., 1, 0], indices[..., 4, -1] = -1, sizes[-1]
        data[(slice(None),) * n_batch + ([1, 4],)] = np.nan
    dense = np.zeros(SHAPE, "float32")
    for at in np.ndindex(data.shape[: n_batch + 1]):
        if not np.isnan(data[at]).any():
            dense[(*at[:-1], *indices[(0, *at[1:]) if n_batch else at])] += data[at]
    return sparse.BCOO((data, indices), shape=SHAPE), dense


def as_dense(tree):
    return jax.tree.map(sparse.todense, tree, is_leaf=lambda x: isinstance(x, sparse.JAXSparse))


OPERATIONS = {
    "unary": lambda a, b: (jnp.tanh(a), -a, abs(a) ** 1.5, jnp.maximum(a, 0), a > 1, a.astype(int)),
    "sums": lambda a, b: (a + b, a - b[:1], sum([a, a]), DENSE - a, a.sum(), a.sum(0), a.sum((1, 2)), a.mean(2)),
    "multiples": lambda a, b: (a * b, a[:, :1] * b, 2 * a, a * DENSE[0], a[:1] * DENSE, a / DENSE[:, :1], a / 4),
    "shapes": lambda a, b: (a.T, a.swapaxes(0, 1), a[None], a[:, :, None], jnp.broadcast_to(a[:, :1], (2, 3, 5, 2))),
    "joins": lambda a, b: (jnp.stack([a, b]), [jnp.concatenate([a, b], n) for n in range(3)], jnp.split(a, 2, 1)),
    "slices": lambda a, b: (a[1], a[::-1, 1::2], a[:, :0], a[2, 3, 1], lax.dynamic_slice(a, (-1, 9, 0), (2, 2, 1))),
    "gathers": lambda a, b: (
        a[np.array([2, 0, 2])],
        a[1:, np.array([[3], [1]])],
        a[np.array([0, 1]), :, np.array([1, 1])],
        a.at[np.array([1, 7])].get(mode="fill", fill_value=0),
        jnp.take_along_axis(a, np.ones((3, 1, 2), int), 1, mode="clip"),
    ),
    "products": lambda a, b: (
        a @ DENSE[0].T,
        DENSE.mT @ a,
        jnp.einsum("ijk,ijl->jlk", a, DENSE),
        jnp.einsum("ijk,ijk", a, DENSE),
        a @ b.mT,
        jnp.tensordot(a, b, (1, 1)),
    ),
    "convolution": lambda a, b: lax.conv_general_dilated(a, b, (2,), [(3, 2)], (2,), (3,)),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_operations_match_dense_ones(name, layout):
    (a, dense_a), (b, dense_b) = untidy(*layout), untidy(*LAYOUTS[LAYOUTS.index(layout) - 4], seed=1)
    function = OPERATIONS[name]
    ours, expected = (
        as_dense(sparse.sparsify(function, use_tracer=sum(layout) % 2)(a, b)),
        function(*map(jnp.asarray, (dense_a, dense_b))),
    )
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-6, atol=1e-6, strict=True), ours, expected)


@pytest.mark.parametrize("name", ["multiples", "gathers", "joins"])
def test_compiled_gradients_match_dense_ones(name):
    a, b = untidy(1, 0)[0], untidy(0, 1)[0]

    def loss(data, prepare):
        results = sparse.sparsify(OPERATIONS[name])(*prepare((sparse.BCOO((data, a.indices), shape=SHAPE), b)))
        return sum((x**2).sum() for x in jax.tree.leaves(as_dense(results)))

    data = jnp.nan_to_num(a.data)
    ours = jax.jit(jax.grad(loss), static_argnums=1)(data, tuple)
    np.testing.assert_allclose(ours, jax.grad(loss)(data, as_dense), rtol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_conversions_keep_the_array(layout):
    mat, dense = jax.device_get(untidy(*layout))  # It now holds NumPy's arrays.
    tidy = mat.sum_duplicates()
    others = [mat.update_layout(n_batch=b, n_dense=d, on_inefficient=None) for b, d in LAYOUTS]
    others += [tidy, mat.sort_indices(), sparse.bcoo_extract(mat, dense), pickle.loads(pickle.dumps(mat))]
    others += [sparse.BCOO.fromdense(dense, nse=nse, n_batch=layout[0], n_dense=layout[1]) for nse in (None, 30)]
    others += [sparse.bcoo_extract(others[-1], dense)]
    if mat.n_sparse == 2:
        rows = sparse.BCSR.from_bcoo(mat)
        others += [rows, rows.to_bcoo(), rows.sum_duplicates(), (rows + rows) / 2, abs(rows) * np.sign(dense)]
    for other in others:
        np.testing.assert_array_equal(other.todense(), dense)
    assert tidy.indices.dtype == "int8" and tidy.nse <= np.prod(SHAPE[layout[0] : 3 - layout[1]])
    sampled = sparse.bcoo_dot_general_sampled(
        DENSE, DENSE[0, :2], tidy.indices, dimension_numbers=(((2,), (0,)), ((), ()))
    )
    np.testing.assert_array_equal(sampled, sparse.bcoo_extract(tidy, DENSE @ DENSE[0, :2]).data)


def test_scaling_compressed_rows_keeps_their_structure():
    rows = sparse.BCSR.fromdense(DENSE[0])
    for scaled, expected in [(rows * DENSE[1, :1], DENSE[0] * DENSE[1, :1]), (rows / 2, DENSE[0] / 2)]:
        assert scaled.indices is rows.indices and scaled.indptr is rows.indptr
        np.testing.assert_array_equal(scaled.todense(), expected)


def test_narrow_indices_widen_when_the_array_grows():
    mat = sparse.BCOO.fromdense(np.arange(100.0), index_dtype="int8")
    np.testing.assert_array_equal(sparse.bcoo_concatenate([mat, mat], dimension=0).todense(), np.arange(200) % 100)


@pytest.mark.parametrize("use_tracer", [False, True])
def test_control_flow(use_tracer):
    def function(a, flag):
        doubled = lax.while_loop(lambda x: abs(x).sum() < 100, lambda x: x + x, a)
        total, rows = lax.scan(lambda total, row: (total + row, 3 * row), jnp.zeros(SHAPE[1:]), a)
        return doubled, total, rows, lax.cond(flag, jnp.negative, jax.checkpoint(jax.jit(lambda x: 2 * x)), a)

    mat, dense = untidy(1, 0)
    ours = as_dense(jax.jit(sparse.sparsify(function, use_tracer))(mat, False))
    jax.tree.map(np.testing.assert_array_equal, ours, function(jnp.asarray(dense), False))


def test_a_custom_derivative_is_not_passed_over():
    double = jax.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda primals, tangents: (double(*primals), 5 * tangents[0]))
    total, (mat, dense) = sparse.sparsify(lambda x: double(x).sum()), untidy(0, 0)
    assert total(mat) == 2 * dense.sum()
    with pytest.raises(NotImplementedError, match="custom derivative"):
        sparse.grad(total)(mat)


MATRIX = sparse.BCOO.fromdense(np.eye(3, dtype="float32"))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: MATRIX + 1, NotImplementedError, "larger than the dense one"),
        (lambda: jnp.asarray(MATRIX), TypeError, "todense"),
        (lambda: sparse.sparsify(lambda a: lax.cond(a.sum() > 0, abs, sparse.todense, a))(MATRIX), TypeError, "BCOO"),
        (lambda: 1 / MATRIX, NotImplementedError, "divides by its zeros"),
        (lambda: sparse.sparsify(jnp.exp)(MATRIX), NotImplementedError, "might not be zero"),
        (lambda: sparse.sparsify(jnp.sort)(MATRIX), NotImplementedError, "no rule"),
        (lambda: MATRIX @ np.ones(4), TypeError, r"\(4,\)"),
        (lambda: jax.vmap(lambda row: row)(MATRIX), ValueError, "batch axes"),
        (lambda: MATRIX[None].reshape(9)[:, None].update_layout(n_batch=1), sparse.SparseEfficiencyError, "9 elements"),
        (lambda: jax.jit(sparse.BCOO.fromdense)(np.eye(3)), jax.errors.ConcretizationTypeError, "static nse"),
        (lambda: sparse.BCOO((np.ones(2), np.ones((3, 2), int)), shape=(3, 3)), ValueError, "do not make a BCOO"),
        (lambda: sparse.BCOO((np.ones(2), np.ones((2, 2))), shape=(3, 3)), TypeError, "must be integers"),
        (lambda: sparse.CSR((np.ones(2), [0, 1], [0, 2]), shape=(3, 3)), ValueError, "do not make a CSR"),
        (lambda: jax.tree.map(lambda x: x[..., :1], MATRIX) @ np.ones(3), ValueError, "do not make a BCOO"),
        (lambda: sparse.BCOO.fromdense(np.ones(200), index_dtype="int8"), ValueError, "cannot count to 200"),
        (lambda: sparse.eye(100_000).reshape(-1), ValueError, "64-bit indices"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_spsolve(dtype):
    rng = np.random.default_rng(0)
    pattern = scipy.sparse.csr_matrix(scipy.sparse.random(6, 6, 0.4, random_state=0) + 3 * scipy.sparse.eye(6))
    pattern = pattern * (1 + 0.5j) if dtype == "complex128" else pattern
    sides = rng.normal(size=(3, 6)).astype(dtype)
    with jax.enable_x64():

        def solve(data, b):
            return spsolve(data, pattern.indices, pattern.indptr, b)

        expected = np.linalg.solve(pattern.toarray(), sides.T).T
        np.testing.assert_allclose(jax.jit(jax.vmap(solve, (None, 0)))(pattern.data, sides), expected, rtol=1e-12)
        scaled = jax.vmap(jax.vmap(solve, (0, None)), (None, 0))(np.outer([1, 2], pattern.data), sides)
        np.testing.assert_allclose(scaled, np.stack([expected, expected / 2], 1), rtol=1e-12)
        check_grads(solve, (pattern.data, sides[0]), order=2)
        with pytest.warns(scipy.sparse.linalg.MatrixRankWarning):
            assert np.isnan(solve(0 * pattern.data, sides[0])).all()


@pytest.mark.parametrize("size", [60, 200, 20_000])
def test_lobpcg_finds_the_largest_eigenvalues(size):
    rng = np.random.default_rng(0)
    spectrum = rng.permutation(np.r_[4, 3, 3, 2 * rng.random(size - 3)]).astype("float32")
    mat = sparse.BCSR.from_scipy_sparse(scipy.sparse.diags(spectrum))
    operator = np.diag(spectrum) if size < 100 else mat if size > 1000 else lambda x: spectrum[:, None] * x
    values, vectors, steps = lobpcg_standard(operator, rng.normal(size=(size, 3)).astype("float32"))
    np.testing.assert_allclose(values, [4, 3, 3], rtol=1e-5)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-5)
    assert abs(mat @ vectors - vectors * values).max() < 2e-3 and 0 < steps < 40
