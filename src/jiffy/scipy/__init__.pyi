# `__init__.py` reads these imports, and makes each when its name is first used.
# ruff: noqa: I001

from . import (
    fft as fft,
    integrate as integrate,
    linalg as linalg,
    ndimage as ndimage,
    optimize as optimize,
    signal as signal,
    sparse as sparse,
    special as special,
    stats as stats,
)
