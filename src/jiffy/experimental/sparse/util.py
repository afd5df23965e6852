"""The errors and warnings of sparse arrays."""

from jiffy.experimental.sparse._formats import CuSparseEfficiencyWarning, SparseEfficiencyError, SparseEfficiencyWarning

__all__ = [
    "CuSparseEfficiencyWarning", "SparseEfficiencyError", "SparseEfficiencyWarning",
]  # fmt: skip
