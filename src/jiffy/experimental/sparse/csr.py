"""`CSR`, `CSC` and their functions."""

from jiffy.experimental.sparse._matrices import CSC, CSR, csr_fromdense, csr_matmat, csr_matvec, csr_todense

__all__ = [
    "CSC", "CSR", "csr_fromdense", "csr_matmat", "csr_matvec", "csr_todense",
]  # fmt: skip
