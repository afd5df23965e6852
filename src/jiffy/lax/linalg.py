"""Matrix factorisations and solves, close to LAPACK's. Leading axes are batch axes."""

import sys as _sys
import typing as _typing

from jiffy._naming import publish_all as _publish_all
from jiffy.lax._linalg import (
    EighImplementation,
    EigImplementation,
    SvdAlgorithm,
    cholesky,
    cholesky_update,
    eig,
    eigh,
    hessenberg,
    householder_product,
    lu,
    lu_pivots_to_permutation,
    ormqr,
    qr,
    schur,
    svd,
    symmetric_product,
    triangular_solve,
    tridiagonal,
    tridiagonal_solve,
)
from jiffy.lax._polar import qdwh
from jiffy.lax._primitives import find as _find

__all__ = [
    "EigImplementation", "EighImplementation", "SvdAlgorithm", "cholesky", "cholesky_update", "eig", "eigh",
    "hessenberg", "householder_product", "lu", "lu_pivots_to_permutation", "ormqr", "qdwh", "qr", "schur", "svd",
    "symmetric_product", "triangular_solve", "tridiagonal", "tridiagonal_solve",
]  # fmt: skip

_publish_all(globals())


def __getattr__(name: str) -> _typing.Any:
    if not name.endswith("_p"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _find(name, _sys.modules[__name__])
