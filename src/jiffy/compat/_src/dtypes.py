from typing import Any

import numpy as np
from numpy import dtype as DType

from jiffy._engine.base.dtypes import (
    ExtendedDType,
    canonicalize_dtype,
    extended,
    finfo,
    float0,
    iinfo,
    issubdtype,
    prng_key,
    promote_types,
    result_type,
    to_complex as to_complex_dtype,
    to_inexact as to_inexact_dtype,
)
from jiffy._engine.base.errors import TypePromotionError


def dtype(x: Any) -> Any:
    """The dtype that a value has as an array."""
    return result_type(x)


def supports_inf(dtype: Any) -> bool:
    """Whether a dtype has an infinity. Integers and most 8-bit floats do not."""
    return issubdtype(dtype, np.inexact) and bool(np.isinf(np.array(np.inf).astype(dtype)))
