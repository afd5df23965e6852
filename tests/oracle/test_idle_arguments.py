"""Holds the table "Arguments with no effect" of docs/compatibility.md to the code."""

import ast
import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jiffy

PAGE = (Path(__file__).parents[2] / "docs" / "compatibility.md").read_text()
TABLE = PAGE.partition("\n## Arguments with no effect\n")[2].partition("\n## ")[0]
LISTED = {name for cell in re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)}

V, A = np.float32([3, 1, 2]), np.float32([[4, 1, 2], [1, 5, 3], [2, 3, 6]])
REPEATS, OTHERS = np.int32([5, 1, 5, 3, 2, 2]), np.int32([2, 7, 7, 1])
SPOILS_A, SPOILS_B = {"overwrite_a": True, "check_finite": False}, {"overwrite_b": True, "check_finite": False}
APPROXIMATE = {"recall_target": 0.1, "reduction_input_size_override": 1000, "aggregate_to_topk": False}


def calls(jax):
    """For each function: how to call it, its arguments, and a value other than the default for each idle one."""
    jnp, lax = jax.numpy, jax.lax
    linalg, special, experimental = (
        importlib.import_module(f"{jax.__name__}.{name}") for name in ("scipy.linalg", "scipy.special", "experimental")
    )
    a, v, info = jnp.asarray(A), jnp.asarray(V), jnp.__array_namespace_info__()
    host, rough = jax.sharding.SingleDeviceSharding(jax.devices()[0]), {"accuracy": lax.Tolerance(rtol=0.1)}
    random, key, inexact = jax.random, jax.random.key(0), {"method": "approximate"}
    options = {"compiler_options": {"xla_cpu_enable_fast_math": True}}

    def jit(x, unused, **hints):
        return jax.jit(lambda x, _: jnp.sin(x), **hints)(x, unused)

    def compile(x, **hints):
        return jax.jit(jnp.sin).lower(x).compile(**hints)(x)

    def scan(x, **hints):
        return jax.grad(lambda x: lax.scan(lambda p, y: (p * y, p), 1.0, x, **hints)[0])(x)

    def composite(x, name="sine", **hints):
        return lax.composite(jnp.sin, name, **hints)(x)

    of_a_matrix = "cholesky cho_factor lu_factor lu svd hessenberg inv det".split()
    return [
        (jit, (v, a), {"keep_unused": True, "inline": True, **options}),
        (compile, (v,), options),
        (scan, (v,), {"_split_transpose": True}),
        (composite, (v,), {"name": "cosine", "version": 3}),
        *((f, (np.sin, v, v), {"sharding": host}) for f in (jax.pure_callback, experimental.io_callback)),
        (jax.device_put, (v,), {"src": host, "donate": True}),
        *((f, (), {"device": jax.devices()[0]}) for f in (info.dtypes, info.default_dtypes)),
        (jnp.reshape, (a, -1), {"copy": True}),
        (jnp.meshgrid, (v, v), {"copy": False}),
        *((getattr(linalg, name), (a,), SPOILS_A) for name in of_a_matrix),
        (linalg.qr, (a,), {"lwork": 1, **SPOILS_A}),
        (linalg.qr_multiply, (a, v), {"overwrite_a": True, "overwrite_c": True}),
        (linalg.eigh, (a,), {"turbo": False, **SPOILS_A, **SPOILS_B}),
        (linalg.rsf2csf, linalg.schur(a), {"check_finite": False}),
        (linalg.solve, (a, v), {"debug": True, **SPOILS_A, **SPOILS_B}),
        (linalg.solve_triangular, (a, v.at[0].set(np.nan)), {"debug": True, **SPOILS_B}),
        (linalg.cho_solve, (linalg.cho_factor(a), v), SPOILS_B),
        (linalg.lu_solve, (linalg.lu_factor(a), v), SPOILS_B),
        (jax.scipy.cluster.vq.vq, (a, a[:2]), {"check_finite": False}),
        (linalg.sqrtm, (a,), {"blocksize": 2}),
        (linalg.eigh_tridiagonal, (v, v[1:]), {"tol": 0.5, "key": jax.random.key(1)}),
        *((f, (a,), {"use_magma": True}) for f in (lax.linalg.eig, lax.linalg.qr)),
        (lax.linalg.eigh, (a,), {"sort_eigenvalues": False}),
        (lax.linalg.qdwh, (a,), {"is_hermitian": True}),
        (jax.nn.scaled_dot_general, (a, a, (((1,), (0,)), ((), ()))), {"implementation": "cudnn"}),
        *((f, (REPEATS, OTHERS), {"assume_unique": True}) for f in (jnp.isin, jnp.intersect1d, jnp.setxor1d)),
        (jnp.top_k, (REPEATS, 3), {"sorted": False}),
        (lax.top_k, (REPEATS, 3), {"is_stable": False}),
        (jnp.lexsort, ([REPEATS, -REPEATS],), {"batch_size": 1}),
        *((f, (key, v), inexact) for f in (random.gamma, random.loggamma, random.chisquare, random.poisson)),
        (random.beta, (key, v, v), inexact),
        (jnp.unique, (REPEATS,), {"sorted": False}),
        *((f, (v, 2), APPROXIMATE) for f in (lax.approx_max_k, lax.approx_min_k)),
        *((f, (v,), rough) for f in (lax.sqrt, lax.rsqrt)),
        (lax.conv_general_dilated_patches, (a[None] / 7, (2,), (1,), "SAME"), {"precision": "BF16_BF16_F32"}),
        (special.sph_harm_y, (OTHERS[:3], OTHERS[:3] // 2, v, v), {"n_max": 1}),
        (jnp.histogram_bin_edges, (v,), {"weights": v}),
    ]


CASES = [(f, args, name, value) for f, args, idle in calls(jiffy) for name, value in idle.items()]


@pytest.mark.parametrize("function, args, name, value", CASES, ids=[f"{f.__name__}-{name}" for f, _, name, _ in CASES])
def test_the_result_is_the_same_and_the_operands_survive(function, args, name, value):
    got = function(*args, **{name: value})
    (got, got_tree), (want, want_tree) = map(jiffy.tree.flatten, (got, function(*args)))
    assert got_tree == want_tree and want
    for ours, usual in zip(got, want):
        assert_array_equal(ours, usual, strict=True)


def test_the_table_lists_just_the_arguments_tested_here():
    assert LISTED == {name for _, _, name, _ in CASES}


def unread_arguments(path):
    for function in ast.parse(path.read_text()).body:
        if isinstance(function, ast.FunctionDef) and not function.name.startswith("_"):
            read = {node.id for line in function.body for node in ast.walk(line) if isinstance(node, ast.Name)}
            names = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
            yield from ((function.name, name) for name in names - read - {"self", "_"})


def test_no_other_argument_is_ignored():
    libraries = [Path(jiffy.__file__).parent / name for name in "numpy lax random nn scipy image ops".split()]
    unread = {pair for library in libraries for path in library.rglob("*.py") for pair in unread_arguments(path)}
    assert unread and unread - {(f.__name__, name) for f, _, name, _ in CASES} == set()


def test_assume_unique_keeps_the_order_in_setdiff1d():
    x = np.int32([5, 1, 3, 4])
    for assume_unique in (False, True):
        assert_array_equal(jiffy.numpy.setdiff1d(x, OTHERS, assume_unique), np.setdiff1d(x, OTHERS, assume_unique))
