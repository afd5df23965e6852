"""Which names of `jiffy.numpy` the table in `numpy_extras` covers. The table in `numpy` has the rest."""

import ast
from pathlib import Path

import jiffy.numpy

_MODULES = """
    _sorting _searching _unique _sets _quantiles _histograms _covariance _polynomials _windows _padding _samples
    _editing _selecting _index_grids _index_lists _packing _mapping _files
""".split()
_STUB = ast.parse(Path(jiffy.numpy.__file__).with_suffix(".pyi").read_text())

EXTRAS = {alias.name for node in _STUB.body if getattr(node, "module", None) in _MODULES for alias in node.names}
