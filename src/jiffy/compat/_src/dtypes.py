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
