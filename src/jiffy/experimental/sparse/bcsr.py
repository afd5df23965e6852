"""`BCSR` and its functions."""

from jiffy.experimental.sparse._conversion import bcsr_extract, bcsr_fromdense, bcsr_sum_duplicates, bcsr_todense
from jiffy.experimental.sparse._formats import BCSR
from jiffy.experimental.sparse._products import bcsr_dot_general
from jiffy.experimental.sparse._shapes import bcsr_broadcast_in_dim, bcsr_concatenate

__all__ = [
    "BCSR", "bcsr_broadcast_in_dim", "bcsr_concatenate", "bcsr_dot_general", "bcsr_extract", "bcsr_fromdense",
    "bcsr_sum_duplicates", "bcsr_todense",
]  # fmt: skip
