"""Programs compiled by XLA's CPU client, against eager mode on the host."""

import importlib
import os

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
import jiffy.scipy.special
from jiffy import lax
from jiffy._engine.runtime.running import execution
from jiffy._engine.topology.devices import roster
from jiffy.experimental import io_callback

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
XLA = roster.opened["xla"] = roster.openers["xla"]()
RNG = np.random.default_rng(0)
EDGES = np.array([0.0, -0.0, 1.0, -1.5, 2.5, 1e-20, 3e9, -3e9, 3e38, np.inf, -np.inf, np.nan], np.float32)


@pytest.fixture(autouse=True)
def every_dtype():
    with jiffy.enable_x64(True):
        yield


def on_xla(function, *args):
    args = list(map(jnp.asarray, args))
    program = jiffy.make_jaxpr(function)(*args)
    return [np.asarray(x) for x in execution.run_at(XLA, program, args, "test", ())]


def assert_as_eager(function, *args, tolerance=0):
    for got, wanted in zip(on_xla(function, *args), jiffy.tree.leaves(function(*map(jnp.asarray, args))), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if tolerance:
            assert_allclose(got, wanted, tolerance, tolerance)
        else:
            assert_array_equal(got.astype(complex), np.asarray(wanted).astype(complex))


def matrices(shape, dtype):
    real, imaginary = RNG.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def test_constants_keep_every_bit():
    floats = [np.float16, np.float32, np.float64, np.complex64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    with np.errstate(all="ignore"):
        constants = [np.tile(EDGES, times).astype(dtype) for dtype in floats for times in (1, 2)]
    constants += [np.arange(20).reshape(2, 10) % 3 == 0, np.arange(-8, 12).astype(ml_dtypes.int4), np.zeros((0, 2))]
    constants += [np.array([2**64 - 1], np.uint64), np.array(-(2**63)), np.array([0.1, 1e300, 1e-300])]
    for got, wanted in zip(on_xla(lambda: list(map(jnp.asarray, constants))), constants, strict=True):
        assert (got.shape, got.dtype, got.tobytes()) == (wanted.shape, wanted.dtype, wanted.tobytes())


def test_edge_values_of_casts_sorts_and_integer_arithmetic():
    def edges(x, n):
        casts = [x.astype(dtype) for dtype in ("int32", "uint8", "bool")]
        a, b = n[:, None], n[None]
        integers = [f(a, b) for f in (lax.div, lax.rem, lax.shift_left, lax.shift_right_arithmetic)]
        return casts, integers, jnp.argsort(x), lax.top_k(x, 5), x.max(), jnp.argmin(x), lax.pow(x[2:4, None], b)

    assert_as_eager(edges, EDGES, np.array([0, -1, 1, 32, -(2**31)], np.int32))


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_kernels_keep_their_digits_without_fused_operations(dtype, tolerance):
    functions = lax.exp2, lax.sinh, lax.cosh, lax.asinh, lax.atan, lax.erf, lax.erfc, lax.lgamma, lax.bessel_i0e
    x = np.concatenate([np.linspace(-8.01, 8.01, 200), np.geomspace(1e-6, 80, 100), [np.inf, np.nan]]).astype(dtype)
    for got, function in zip(on_xla(lambda x: [f(x) for f in functions], x), functions):
        floor = tolerance if function is lax.lgamma else np.finfo(dtype).tiny
        assert_allclose(got, function(x), tolerance, floor, err_msg=function.__name__)


def test_indices_out_of_range_in_any_integer_type():
    def indexed(x, *indices):
        numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
        return [
            (
                x.at[i].get(mode="fill", fill_value=-1),
                x.at[i].add(1, mode="clip"),
                lax.scatter_add(x, i[:, None], jnp.ones((len(i), 3)), numbers, mode="drop"),
                lax.dynamic_slice(x, (i[0],), (2,)),
            )
            for i in indices
        ]

    indices = np.array([2**32 + 1, -(2**40), 298]), np.array([2**32 - 1, 7], np.uint32), np.array([127, -3], np.int8)
    assert_as_eager(indexed, np.arange(300.0), *indices)


@pytest.mark.parametrize("reshaped_first", [False, True])
def test_an_update_from_a_slice_of_the_same_array_reads_the_old_values(reshaped_first):
    def shifted(x, start):
        x = x * 2
        if reshaped_first:
            return lax.dynamic_update_slice(x[None], x[None, :-1], (0, start, 0))
        return lax.dynamic_update_slice(x, x[:-1], (start, 0))[None]

    assert_as_eager(shifted, np.arange(30).reshape(6, 5), 1)


def test_a_small_loop_may_update_an_array_from_itself():
    def running_sums(x):
        return lax.fori_loop(1, 4, lambda i, x: lax.dynamic_update_slice(x, (x[i - 1] + x[i])[None], (i,)), x)

    assert_as_eager(running_sums, np.arange(4))


def test_empty_arrays_keys_and_four_fourier_axes():
    def several(x, nothing, seed):
        keys = jiffy.random.split(jiffy.random.key(seed), 3)
        spectrum = lax.fft(x, "rfft", x.shape)
        empties = nothing.sum(0), nothing.T @ nothing, jnp.sort(nothing, 0), jnp.pad(nothing, 1)
        return spectrum, lax.fft(spectrum, "irfft", x.shape), empties, jiffy.random.bits(keys[seed % 3], (4,))

    assert_as_eager(several, matrices((2, 3, 2, 4), float), np.zeros((0, 3)), 5, tolerance=1e-12)


@pytest.mark.parametrize("dtype", [np.complex128] + [np.float64] * SWEEP)
def test_factorisations_are_lapacks(dtype):
    def factorised(a, b):
        square, linalg = a[:, :9], lax.linalg
        hermitian = square @ adjoint(square) + jnp.eye(9)
        reflectors, taus = jnp.linalg.qr(a, mode="raw")
        return (
            (linalg.lu(a), linalg.lu(adjoint(a)), jnp.linalg.solve(square, b[:, :9])),
            (linalg.cholesky(hermitian), linalg.cholesky(-hermitian)),
            (linalg.qr(a, pivoting=True), linalg.ormqr(reflectors.mT, taus, adjoint(b), left=False)),
            (linalg.hessenberg(square), linalg.tridiagonal(hermitian, lower=False)),
            linalg.tridiagonal_solve(a[..., 0], a[..., 1], a[..., 2], b),
        )

    assert_as_eager(factorised, matrices((2, 11, 9), dtype), matrices((2, 11, 3), dtype), tolerance=1e-10)


def hard_matrices(shape, dtype):
    """Ordinary, of rank two, huge, zero and not finite."""
    x = matrices((5, *shape), dtype)
    x[1] = x[1][:, :2] @ adjoint(x[1][: shape[1], :2]) if shape[0] >= shape[1] else x[1][:, :2] @ x[1][:2]
    x[2] *= 1e30
    x[3] = 0
    x[4, -1, 0] = np.nan
    return x


def assert_orthonormal(columns, tolerance):
    gram = adjoint(columns) @ columns
    assert_allclose(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape), atol=tolerance)


@pytest.mark.parametrize("n, dtype, tolerance", [(2, np.float64, 1e-13), (23, np.complex64, 3e-5)])
def test_eigenvectors_rebuild_their_matrix(n, dtype, tolerance):
    x = hard_matrices((n, n), dtype)
    x = x + adjoint(x)
    values, vectors = on_xla(jnp.linalg.eigh, x)
    assert np.isnan(values[4]).all() and np.isnan(vectors[4]).all()
    assert_orthonormal(vectors[:4], tolerance)
    for a, w, v in zip(x[:4], values, vectors):
        assert_allclose(w, np.linalg.eigvalsh(a), atol=tolerance * abs(w).max())
        assert_allclose(v * w @ adjoint(v), a, atol=tolerance * abs(w).max())


@pytest.mark.parametrize("shape, dtype, tolerance", [((30, 17), np.float32, 3e-5), ((6, 9), np.complex128, 1e-13)])
def test_singular_vectors_rebuild_their_matrix(shape, dtype, tolerance):
    x, rank = hard_matrices(shape, dtype), min(shape)
    lefts, values, rights = on_xla(jnp.linalg.svd, x)
    assert np.isnan(values[4]).all() and np.isnan(lefts[4]).all()
    assert_orthonormal(lefts[:4], tolerance)
    assert_orthonormal(rights[:4], tolerance)
    for a, u, s, vh in zip(x[:4], lefts, values, rights):
        assert_allclose(s, np.linalg.svdvals(a), atol=tolerance * s[0])
        assert_allclose(u[:, :rank] * s @ vh[:rank], a, atol=tolerance * s[0])


def test_the_host_runs_callbacks_in_order_from_inside_loops_and_branches():
    seen = []

    def step(total, x):
        lax.cond(x > 1, lambda: jiffy.debug.callback(lambda v: seen.append(float(v)), total), lambda: None)
        return total + io_callback(np.square, jiffy.ShapeDtypeStruct((), x.dtype), x), total

    total, before = on_xla(lambda xs: lax.scan(step, 0.0, xs + 1, reverse=True), np.arange(4.0))
    assert (total, before.tolist(), seen) == (30, [29, 25, 16, 0], [0, 16, 25])


def test_only_what_has_no_stablehlo_form_is_left_to_the_host(monkeypatch):
    client, modules = importlib.import_module("jiffy._engine.backends.xla.client").XlaBackend, []
    load = client.load
    monkeypatch.setattr(client, "load", lambda self, text, avals: modules.append(text) or load(self, text, avals))
    assert_as_eager(lambda a: abs(jnp.linalg.eigvals(a @ a)).sum(), matrices((4, 4), float), tolerance=1e-12)
    assert [("dot_general" in text, "reduce" in text) for text in modules] == [(False, True), (True, False)]
