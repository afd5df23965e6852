"""Sparse arrays, which are pytrees, and `sparsify`, which runs code for dense arrays on them."""

from jiffy._naming import publish_all as _publish_all
from jiffy.experimental.sparse import bcoo, bcsr, coo, csr, linalg, util
from jiffy.experimental.sparse._arithmetic import bcoo_multiply_dense, bcoo_multiply_sparse, bcoo_reduce_sum
from jiffy.experimental.sparse._conversion import (
    bcoo_extract,
    bcoo_fromdense,
    bcoo_todense,
    bcoo_update_layout,
    bcsr_extract,
    bcsr_fromdense,
    bcsr_sum_duplicates,
    bcsr_todense,
)
from jiffy.experimental.sparse._entries import bcoo_sort_indices, bcoo_sum_duplicates
from jiffy.experimental.sparse._formats import (
    BCOO,
    BCSR,
    CuSparseEfficiencyWarning,
    JAXSparse,
    SparseEfficiencyError,
    SparseEfficiencyWarning,
)
from jiffy.experimental.sparse._matrices import (
    COO,
    CSC,
    CSR,
    coo_fromdense,
    coo_matmat,
    coo_matvec,
    coo_todense,
    csr_fromdense,
    csr_matmat,
    csr_matvec,
    csr_todense,
)
from jiffy.experimental.sparse._pairs import bcoo_conv_general_dilated
from jiffy.experimental.sparse._products import bcoo_dot_general, bcoo_dot_general_sampled, bcsr_dot_general
from jiffy.experimental.sparse._selection import bcoo_dynamic_slice, bcoo_gather, bcoo_slice
from jiffy.experimental.sparse._shapes import (
    bcoo_broadcast_in_dim,
    bcoo_concatenate,
    bcoo_reshape,
    bcoo_rev,
    bcoo_squeeze,
    bcoo_transpose,
    bcsr_broadcast_in_dim,
    bcsr_concatenate,
)
from jiffy.experimental.sparse.ad import grad, jacfwd, jacobian, jacrev, value_and_grad
from jiffy.experimental.sparse.api import empty, eye, todense
from jiffy.experimental.sparse.random import random_bcoo
from jiffy.experimental.sparse.transform import SparseTracer, sparsify

__all__ = [
    "BCOO", "BCSR", "COO", "CSC", "CSR", "CuSparseEfficiencyWarning", "JAXSparse", "SparseEfficiencyError",
    "SparseEfficiencyWarning", "SparseTracer", "bcoo", "bcoo_broadcast_in_dim", "bcoo_concatenate",
    "bcoo_conv_general_dilated", "bcoo_dot_general", "bcoo_dot_general_sampled", "bcoo_dynamic_slice", "bcoo_extract",
    "bcoo_fromdense", "bcoo_gather", "bcoo_multiply_dense", "bcoo_multiply_sparse", "bcoo_reduce_sum", "bcoo_reshape",
    "bcoo_rev", "bcoo_slice", "bcoo_sort_indices", "bcoo_squeeze", "bcoo_sum_duplicates", "bcoo_todense",
    "bcoo_transpose", "bcoo_update_layout", "bcsr", "bcsr_broadcast_in_dim", "bcsr_concatenate", "bcsr_dot_general",
    "bcsr_extract", "bcsr_fromdense", "bcsr_sum_duplicates", "bcsr_todense", "coo", "coo_fromdense", "coo_matmat",
    "coo_matvec", "coo_todense", "csr", "csr_fromdense", "csr_matmat", "csr_matvec", "csr_todense", "empty", "eye",
    "grad", "jacfwd", "jacobian", "jacrev", "linalg", "random_bcoo", "sparsify", "todense", "util", "value_and_grad",
]  # fmt: skip

_publish_all(globals())
