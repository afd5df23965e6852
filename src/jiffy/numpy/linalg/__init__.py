"""NumPy's linear algebra. Leading axes are batch axes, and a singular input gives NaN or inf instead of an error."""

from jiffy._naming import publish_all as _publish_all
from jiffy.numpy.linalg._decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from jiffy.numpy.linalg._determinants import det, slogdet
from jiffy.numpy.linalg._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from jiffy.numpy.linalg._products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from jiffy.numpy.linalg._solves import inv, lstsq, pinv, solve, tensorinv, tensorsolve

__all__ = [
    "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr",
    "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip

_publish_all(globals())
