"""One or more rows for each public linear-algebra function.

A row's `call` gets the function and its array arguments, so the same row drives jiffy and the reference. Where a
factor is unique only up to signs or phases, `call` reduces it to something that is unique.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

# Below and above the sizes at which solves are unrolled.
SMALL, LARGE = 3, 10


class Row(NamedTuple):
    module: str
    name: str
    arguments: str  # Per argument, a kind and its sizes in terms of n: see `make_argument`.
    call: Callable = lambda f, *args: f(*args)
    reference: Callable | str = "same name"  # In NumPy or SciPy; "jax" where only JAX has the function.
    real_only: bool = False
    differentiable: bool = True
    batched: bool = False  # Whether it takes leading batch axes itself.


def make_argument(spec, n, dtype, rng):
    kind, _, sizes = spec.partition(":")
    shape = [eval(size, {"n": n}) for size in sizes.split(",")] if sizes else [n, n]
    x = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else 0)
    if kind == "regular":  # Well conditioned, with the large entries off the diagonal so that rows are exchanged.
        x = x + 2 * n * np.eye(*shape)[rng.permutation(shape[0])]
    elif kind == "dominant":
        x = x + 2 * n * np.eye(*shape)
    elif kind == "definite":
        x = x @ x.conj().T / n + np.eye(n)
    elif kind == "spread":  # Hermitian, with eigenvalues apart and of both signs.
        x = (x + x.conj().T) / 8 + np.diag(2.0 * np.arange(n) - n + 0.4)
    elif kind == "distinct":
        x = x / (2 * n) + np.eye(*shape) * (1 + np.arange(shape[1]))
    elif kind == "large":
        x = x + 8
    elif kind == "small":
        x = x / 4
    return x.astype(dtype)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def spectrum(values, vectors):
    return values, (vectors * (values * values)[..., None, :]) @ adjoint(vectors), abs(vectors) ** 2


def singular(u, s, vh):
    rank = s.shape[-1]
    return s, u[..., :rank] @ vh[..., :rank, :], abs(u[..., :rank]) ** 2, abs(vh[..., :rank, :]) ** 2


def power_sums(values):
    return values.sum(-1), (values * values).sum(-1)


def eigenpairs(values, *vectors):
    return power_sums(values), [(v * values[..., None, :]) @ adjoint(v) for v in vectors]


def similar(form, vectors):
    return vectors @ form @ adjoint(vectors), abs(form * np.tri(form.shape[-1], k=-2, dtype=form.dtype)).sum()


def keywords(**options):
    return lambda f, *args: f(*args, **options)


def nl(name, arguments, *args, **options):
    return Row("numpy.linalg", name, arguments, *args, **options)


def sl(name, arguments, *args, **options):
    return Row("scipy.linalg", name, arguments, *args, **options)


def ll(name, arguments, call=lambda f, *args: f(*args), **options):
    return Row("lax.linalg", name, arguments, call, "jax", **{"batched": True, **options})


def sized(name, *args, **options):
    return sl(name, "", lambda f: f(*args, **options), differentiable=False, real_only=True)


TALL, WIDE, VECTOR, COLUMNS = "distinct:n+2,n", "distinct:n,n+2", "any:n", "any:n,2"
TRIANGULAR_OPTIONS = [
    dict(zip(("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"), map(int, bits)))
    for bits in ("11000", "10101", "01110", "00011", "11110", "00100")
]


def low_rank(a):
    return a[..., :2] @ a[..., :2, :]


ROWS = [
    nl("cholesky", "definite", batched=True),
    nl("cholesky", "definite", keywords(upper=True), batched=True),
    *[nl("cond", "distinct", keywords(p=p), batched=True) for p in (None, -2, 1, "fro")],
    nl("cross", "any:n,3 any:n,3"),
    nl("det", "regular", lambda f, a: f(a / a.shape[-1] / 2), batched=True),
    nl("diagonal", TALL, keywords(offset=-1), batched=True),
    nl("eig", "distinct", lambda f, a: eigenpairs(*f(a)), batched=True),
    nl("eigvals", "any", lambda f, a: power_sums(f(a)), batched=True),
    nl("eigh", "spread", lambda f, a: spectrum(*f(a)), batched=True),
    nl("eigvalsh", "spread", keywords(UPLO="U"), batched=True),
    nl("inv", "regular", batched=True),
    nl("lstsq", f"{TALL} any:n+2"),
    nl("lstsq", f"{WIDE} {COLUMNS}", lambda f, a, b: f(a, b)[::3]),
    nl("lstsq", f"distinct {COLUMNS}", lambda f, a, b: f(low_rank(a), b, 1e-3)[::2]),
    nl("matmul", f"any {COLUMNS}", batched=True),
    nl("matrix_norm", TALL, keywords(ord="nuc", keepdims=True), batched=True),
    *[nl("matrix_power", "distinct", lambda f, a, k=k: f(a / 3, k), batched=True) for k in (0, 5, -2)],
    nl("matrix_rank", "distinct", lambda f, a: (f(low_rank(a)), f(a, tol=2.5), f(a, rtol=0.55)), differentiable=False),
    nl("matrix_transpose", TALL, batched=True),
    nl("multi_dot", "any:n any:n,7 any:7,2 any:2,5 any:5", lambda f, *chain: f(chain)),
    nl("norm", "any:2,n,4"),
    *[nl("norm", "any:n,4", keywords(ord=p, axis=0, keepdims=True)) for p in (0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)],
    *[nl("norm", "any:n,2,4", keywords(ord=p, axis=(2, 0))) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
    nl("outer", "any:n any:4"),
    *[nl("pinv", shape, batched=True) for shape in (TALL, WIDE)],
    nl("pinv", TALL, lambda f, a: f(low_rank(a), rtol=1e-3), batched=True),
    nl("pinv", "spread", keywords(hermitian=True), batched=True),
    *[nl("qr", shape, batched=True) for shape in (TALL, WIDE)],
    nl("qr", TALL, keywords(mode="r")),
    *[nl("qr", TALL, keywords(mode=mode), differentiable=False) for mode in ("complete", "raw")],
    nl("slogdet", "regular", batched=True),
    nl("slogdet", "regular", keywords(method="qr"), lambda a, method: np.linalg.slogdet(a)),
    nl("solve", f"regular {VECTOR}"),
    nl("solve", f"regular {COLUMNS}", batched=True),
    nl("solve", "regular any:4,n,5"),
    *[nl("svd", shape, lambda f, a: singular(*f(a, full_matrices=False)), batched=True) for shape in (TALL, WIDE)],
    nl("svd", TALL, lambda f, a: singular(*f(a)), differentiable=False),
    nl("svd", "spread", lambda f, a: singular(*f(a, hermitian=True)), batched=True),
    nl("svdvals", WIDE, batched=True),
    nl("tensordot", "any:2,n,4 any:n,4,2"),
    nl("tensorinv", "regular:2*n,2*n", lambda f, a: f(a.reshape(2, -1, a.shape[-1]))),
    nl("tensorsolve", "regular:2*n,2*n any:2*n", lambda f, a, b: f(a.reshape(2, -1, len(b)), b, axes=(0, 1))),
    nl("trace", TALL, keywords(offset=1), batched=True),
    nl("vecdot", f"any {VECTOR}"),
    nl("vector_norm", "any:2,n,4", keywords(axis=(0, 2), ord=3, keepdims=True)),
    ll("cholesky", "definite"),
    ll(
        "cholesky",
        "dominant",
        lambda f, a: f(a + 9 * np.eye(a.shape[-1], dtype=a.dtype), symmetrize_input=False),
        real_only=True,
    ),
    ll(
        "cholesky_update",
        f"dominant {VECTOR}",
        lambda f, r, w: f(r * np.tri(len(w), dtype=r.dtype).T, w),
        real_only=True,
        batched=False,
    ),
    ll("eig", "distinct", lambda f, a: eigenpairs(*f(a, enable_eigvec_derivs=True))),
    ll("eigh", "spread", lambda f, a: spectrum(*f(a, lower=False, symmetrize_input=False)[::-1])),
    ll("hessenberg", "any", differentiable=False),
    ll("householder_product", "small:n+2,n small:n-1"),
    *[ll("lu", shape) for shape in ("regular", "regular:n+2,n", "regular:n,n+2")],
    ll(
        "lu_pivots_to_permutation",
        "any:n",
        lambda f, x: f(((x > 0) * 2 + np.arange(x.shape[-1])).astype("int32"), x.shape[-1] + 2),
        real_only=True,
        differentiable=False,
    ),
    *[ll("ormqr", "small:n+2,n small:n any:n+2,2", keywords(transpose=t)) for t in (False, True)],
    *[ll("ormqr", "small:n+2,n small:n any:2,n+2", keywords(left=False, transpose=t)) for t in (False, True)],
    ll("qdwh", TALL, lambda f, a: (*f(a)[:2], f(a)[3]), batched=False),
    ll("qr", TALL, keywords(pivoting=True, full_matrices=False)),
    ll("schur", "any", lambda f, a: similar(*f(a)), differentiable=False),
    ll("svd", "distinct", lambda f, a: singular(*f(a))),
    ll(
        "symmetric_product",
        f"{COLUMNS} any",
        keywords(alpha=2.0, beta=0.5, symmetrize_output=True),
        real_only=True,
        batched=False,
    ),
    *[
        ll(
            "triangular_solve",
            "dominant " + ("any:n,2" if o["left_side"] else "any:2,n"),
            lambda f, a, b, o=o: f(a / 4, b, **{k: bool(v) for k, v in o.items()}),
        )
        for o in TRIANGULAR_OPTIONS
    ],
    ll("triangular_solve", "dominant any:n,20", keywords(left_side=True)),
    *[ll("tridiagonal", "spread", keywords(lower=lower), differentiable=False) for lower in (True, False)],
    ll("tridiagonal_solve", f"any:n large:n any:n {COLUMNS}"),
    sl("block_diag", f"{COLUMNS} {VECTOR} any:2,2"),
    sl("cho_factor", "definite", lambda f, a: f(a, True)[0] * np.tri(len(a), dtype=a.dtype)),
    *[
        sl("cho_solve", f"definite {b}", lambda f, c, b, t=t: f((c, t), b))
        for t, b in ((True, VECTOR), (False, COLUMNS))
    ],
    *[sl("cholesky", "definite", keywords(lower=lower), batched=True) for lower in (True, False)],
    sl("circulant", VECTOR, batched=True),
    sl("companion", "large:n", batched=True),
    *[sl("convolution_matrix", "any:n", keywords(n=6, mode=mode), batched=True) for mode in ("full", "same", "valid")],
    sl("det", "regular", lambda f, a: f(a / a.shape[-1] / 2)),
    sl("eigh", "spread", lambda f, a: spectrum(*f(a + np.tri(len(a), k=-1, dtype=a.dtype), lower=False))),
    *[sl("eigh", "spread definite", lambda f, a, b, t=t: spectrum(*f(a / 8, b, type=t))) for t in (1, 2, 3)],
    sl("eigh", "spread", keywords(eigvals=(1, 2), eigvals_only=True), lambda a, **_: np.linalg.eigvalsh(a)[1:3]),
    sl("eigh_tridiagonal", "any:n large:n-1", lambda f, d, e: spectrum(*f(d, e / 8)), real_only=True),
    sl(
        "eigh_tridiagonal",
        "any:n large:n-1",
        keywords(eigvals_only=True, select="i", select_range=(0, 1)),
        real_only=True,
    ),
    sl("expm", "small", batched=True),
    sl("expm", "any", lambda f, a: f(4 * (a - adjoint(a))), batched=True),
    sl("expm_frechet", "small small"),
    sl("fiedler", VECTOR, batched=True),
    *[sl("fiedler_companion", f"large:{size}", batched=True) for size in ("n", "n+1", "2")],
    sl("funm", "distinct", lambda f, a: f(a, lambda x: 1 / (x + 1)), differentiable=False),
    sl("hankel", f"{VECTOR} any:4"),
    sl("hankel", VECTOR),
    sl("hessenberg", "any", keywords(calc_q=True), differentiable=False, batched=True),
    sl("inv", "regular"),
    sl("leslie", "any:n any:n-1", batched=True),
    sl("lu", "regular:n+2,n", batched=True),
    sl("lu", "regular:n,n+2", keywords(permute_l=True)),
    sl("lu_factor", "regular", batched=True),
    *[
        sl(
            "lu_solve",
            f"dominant {COLUMNS}",
            lambda f, a, b, t=t: f((a / 4, np.full(len(b), len(b) - 1, "int32")), b, t),
        )
        for t in (0, 1, 2)
    ],
    sl("polar", TALL),
    sl("polar", WIDE, keywords(side="left"), batched=True),
    sl("polar", "distinct", keywords(method="svd"), lambda a, method: scipy.linalg.polar(a)),
    sl("qr", TALL, differentiable=False),
    sl("qr", TALL, keywords(mode="r", pivoting=True)),
    sl("qr", TALL, keywords(mode="economic")),
    sl("qr_multiply", f"{TALL} any:2,n+2"),
    sl("qr_multiply", f"{TALL} {VECTOR}", keywords(mode="left", conjugate=True, pivoting=True)),
    sl(
        "rsf2csf",
        "any any",
        lambda f, t, z: f(t * np.tri(len(t), dtype=t.dtype).T + rotation_block(t), z),
        real_only=True,
        differentiable=False,
    ),
    *[sl("schur", "any", lambda f, a, o=o: similar(*f(a, o)), differentiable=False) for o in ("real", "complex")],
    sl("solve", f"regular {VECTOR}"),
    *[
        sl(
            "solve",
            f"definite {COLUMNS}",
            lambda f, a, b, k=k: f(a + np.tri(len(a), k=-1, dtype=a.dtype), b, assume_a=k),
        )
        for k in ("pos", "her")
    ],
    sl("solve", f"dominant {COLUMNS}", keywords(assume_a="sym", lower=True)),
    sl("solve_sylvester", "dominant any:2,2 any:n,2", batched=True),
    sl(
        "solve_sylvester",
        "dominant any:2,2 any:n,2",
        keywords(method="eigen"),
        lambda a, b, c, method: scipy.linalg.solve_sylvester(a, b, c),
    ),
    *[sl("solve_triangular", f"dominant {VECTOR}", keywords(trans=t, lower=t == "T")) for t in (0, "T", 2)],
    sl("sqrtm", "dominant"),
    sl("svd", WIDE, lambda f, a: singular(*f(a, full_matrices=False, lapack_driver="gesvd"))),
    sl("toeplitz", f"{VECTOR} any:4", batched=True),
    sl("toeplitz", VECTOR),
    sized("dft", 7, "sqrtn"),
    sized("hadamard", 8),
    *[sized("helmert", 5, full) for full in (False, True)],
    sized("hilbert", 5),
    sized("invhilbert", 9),
    *[sized(name, 9, kind) for name in ("pascal", "invpascal") for kind in ("symmetric", "lower", "upper")],
]


def rotation_block(t):
    """Makes the leading 2 x 2 block of a triangular matrix one with complex eigenvalues."""
    block = np.zeros(t.shape, t.dtype)
    block[0, 1], block[1, 0] = 9, -7
    return block
