"""`BCOO` and its functions."""

from jiffy.experimental.sparse._arithmetic import bcoo_multiply_dense, bcoo_multiply_sparse, bcoo_reduce_sum
from jiffy.experimental.sparse._conversion import bcoo_extract, bcoo_fromdense, bcoo_todense, bcoo_update_layout
from jiffy.experimental.sparse._entries import bcoo_sort_indices, bcoo_sum_duplicates
from jiffy.experimental.sparse._formats import BCOO
from jiffy.experimental.sparse._pairs import bcoo_conv_general_dilated
from jiffy.experimental.sparse._products import bcoo_dot_general, bcoo_dot_general_sampled
from jiffy.experimental.sparse._selection import bcoo_dynamic_slice, bcoo_gather, bcoo_slice
from jiffy.experimental.sparse._shapes import (
    bcoo_broadcast_in_dim,
    bcoo_concatenate,
    bcoo_reshape,
    bcoo_rev,
    bcoo_squeeze,
    bcoo_transpose,
)

__all__ = [
    "BCOO", "bcoo_broadcast_in_dim", "bcoo_concatenate", "bcoo_conv_general_dilated", "bcoo_dot_general",
    "bcoo_dot_general_sampled", "bcoo_dynamic_slice", "bcoo_extract", "bcoo_fromdense", "bcoo_gather",
    "bcoo_multiply_dense", "bcoo_multiply_sparse", "bcoo_reduce_sum", "bcoo_reshape", "bcoo_rev", "bcoo_slice",
    "bcoo_sort_indices", "bcoo_squeeze", "bcoo_sum_duplicates", "bcoo_todense", "bcoo_transpose", "bcoo_update_layout",
]  # fmt: skip
