"""`COO` and its functions."""

from jiffy.experimental.sparse._matrices import COO, coo_fromdense, coo_matmat, coo_matvec, coo_todense

__all__ = [
    "COO", "coo_fromdense", "coo_matmat", "coo_matvec", "coo_todense",
]  # fmt: skip
